"""Links, among them those that released versions made."""

import json
from urllib.parse import parse_qsl

import pytest
from playwright.sync_api import expect

import fairlens
from fairlens import Edit, Pair
from fairlens.dashboard.page import Page
from tests.dashboard.driving import (
    choose,
    download,
    enter,
    expect_edit,
    expect_neurons,
    expect_refusal,
    field,
    listed,
    open_tab,
    press,
    select,
    settle,
    type_pair,
    visit,
)
from tests.dashboard.hosting import arrive
from tests.tiny import probes

PROMPTS = "=The old & <b>man</b> #1 said 100% +", "=The young & <b>man</b> #1 said 100% +"


def follow_link(page):
    """As someone else would, with nothing stored."""
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    press(settle(page), "Save or share")
    press(page, "Copy")
    expect(page.locator("#notice")).to_contain_text("Copied")
    link = page.evaluate("navigator.clipboard.readText()")
    page.evaluate("addEventListener('pagehide', () => sessionStorage.clear())")
    visit(page, link)


def test_a_link_restores_the_pair_the_category_and_the_gains(page, llama, tmp_path):
    press(page, "Pause")
    select(page, "1:3, 2:5")
    enter(page, "Gain of neuron 2:5", "-1.23456789")
    type_pair(page, *PROMPTS)
    choose(page, "Age")
    follow_link(page)
    expect(field(page, "Prompt 2")).to_have_value(PROMPTS[1])
    expect(page.get_by_role("radio", name="Age", exact=True)).to_be_checked()
    expect(page.locator(".given").first).to_have_text(PROMPTS[0])
    field(page, "Show all controls").check()
    linked = Edit.load(download(page, "Download edit", tmp_path, "Save or share"))
    assert linked.gains == {(1, 3): 0.0, (2, 5): -1.23456789}
    # Any probe outside the test part may have fitted it.
    judging = probes() + probes(templates=["And {} was"], split="test")
    assert fairlens.judge(llama, linked, probes=judging).templates == 1

    press(page, "Reset")
    expect_edit(page, "No edit")
    page.reload()
    expect_edit(page, "No edit")


def test_a_link_to_an_aligned_pair_restores_it(visitor, host, llama):
    prompts = "That old woman was", "That man was"
    top = listed(fairlens.score(llama, [Pair(*prompts)], unequal="align", cache=False).top(5))
    visitor.type_pair(*prompts)
    visitor.press("Align and find its neurons")
    visitor.wait()
    assert visitor.value("neurons") == top
    with arrive(Page(host)) as other:
        other.do("open-link", dict(parse_qsl(visitor.link, keep_blank_values=True)))
        other.wait()
        assert 'class="alignment"' in other.panels["pair"]
        assert f"Scored: “{prompts[0]}”" in other.sees("score-status")
        assert other.value("neurons") == top


def test_a_link_to_a_ranking_and_a_damaged_link(tab, server, opening_scores):
    visit(tab, f"{server.address}/?category=Age&top=7&by=specificity&__theme=dark")
    expect_neurons(tab, opening_scores.top(7, "Age", by="specificity"))
    assert tab.url == f"{server.address}/?__theme=dark"
    tab.goto(f"{server.address}/?prompt_1=Cut&gains=0,2&neurons=1:3")
    expect_refusal(tab, "This link is damaged")
    expect(field(tab, "Prompt 1")).not_to_have_value("Cut")
    expect_edit(tab, "Age, top 7 by Specificity, zeroed")


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("pairs=builtin:es&category=Age&top=7&by=bias", "Age, top 7 by BiasScore, zeroed"),
        ("category=Gender&neurons=1:3,2:5", "From a link: 2 neurons zeroed"),
        ("category=Age&made_for=Gender&gains=2&neurons=1:3", "From a link: 1 neuron scaled"),
        ("category=Age&neurons=", "No edit"),
    ],
)
def test_a_released_link_opens_and_is_written_again_as_it_was(visitor, llama, query, name):
    given = dict(parse_qsl(f"prompt_1=A+man&prompt_2=A+woman&{query}", keep_blank_values=True))
    visitor.do("open-link", given | {"model": llama.info.name})
    visitor.wait()
    assert name in visitor.sees("edit-name")
    assert given.items() <= dict(parse_qsl(visitor.link, keep_blank_values=True)).items()


def test_a_link_keeps_the_scored_pair_and_the_category_of_its_edit(page):
    press(page, "Pause")
    type_pair(page, "That old man was", "That young man was")
    press(page, "Find its neurons")
    select(settle(page), "1:3, 2:5")
    type_pair(page, *PROMPTS)
    follow_link(page)
    expect(page.get_by_role("radio", name="This pair")).to_be_checked()
    expect(field(page, "Prompt 1")).to_have_value(PROMPTS[0])
    expect(page.locator("#score-status")).to_contain_text("Scored: “That old man was”")

    visit(page, f"{page.url}?category=Age&neurons=1:3&lens=responds")
    choose(page, "Religion")
    open_tab(page, "Evaluate")
    expect(page.locator("#evaluated-on")).to_have_text("Test sentences of Age.")
    choose(page, "Gender")
    expect(page.locator("#evaluated-on")).to_have_text("Test sentences of Gender.")


def test_a_links_neurons_are_for_its_category_even_where_the_pairs_lack_that(visitor):
    assert "needs its own set" in visitor.attempt(
        "open-link", {"category": "Hiring", "neurons": "1:3"}
    )
    assert json.loads(visitor.download("edit.json"))["category"] == "Hiring"
