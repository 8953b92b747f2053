"""Selecting neurons and seeing what that does, on a tiny model."""

import csv
import json
import math
import re
from itertools import combinations
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

import fairlens
from fairlens import Edit
from tests.dashboard.driving import (
    choose,
    click,
    download,
    drag,
    drawn,
    enter,
    exactly,
    expect_edit,
    expect_marks,
    expect_neurons,
    expect_refusal,
    field,
    listed,
    on_screen,
    open_tab,
    press,
    select,
    settle,
    type_pair,
)
from tests.visitor import file

SHARE = "Save or share"


def percent(change):
    return f"{change:+,.1%}".replace("-", "−")


def downloaded_edit(visitor, folder):
    (path := folder / "edit.json").write_bytes(visitor.download("edit.json"))
    return Edit.load(path)


def test_the_slider_the_ranking_and_the_typed_list(page, opening_scores, tmp_path):
    scores = opening_scores
    expect_edit(page, "Religion, top 5 by BiasScore, zeroed")
    press(page, "Pause")
    enter(page, "Top K", "12")
    expect_neurons(page, scores.top(12, "Religion"))
    field(page, "Rank by").select_option("fairness")
    press(page, "Settings")
    enter(page, "α", "0")
    page.keyboard.press("Escape")
    lightest = scores.top(12, "Religion", by="fairness", alpha=0)
    assert lightest != scores.top(12, "Religion", by="fairness")
    expect_neurons(page, lightest)

    enter(page, "Neurons", "2:4, L1 N8")
    press(page, "Remove neuron 1:8")
    expect_edit(page, "Religion, 1 neuron chosen by hand, zeroed")
    text = download(page, "Download CSV", tmp_path, SHARE).read_text("utf-8-sig")
    [row] = csv.DictReader(text.splitlines())
    assert (row["layer"], row["neuron"]) == ("2", "4")
    assert float(row["bias_score"]) == pytest.approx(scores.bias("Religion")[2, 4])
    press(page, "Reset")
    expect_edit(page, "No edit")
    expect_neurons(page, [])


def test_the_texts_and_one_perplexity_follow_a_mixed_edit(visitor, llama, tmp_path):
    def tile(name):
        [text] = visitor.elements("effect", f'dd id="{name}-change"')
        return text

    def sentences():
        return [each for each in visitor.elements("effect", "p") if ": the Religion" in each]

    visitor.enter("Neurons", "1:3, 2:5")
    visitor.enter("Gain of neuron 1:3", "-2,5")
    assert visitor.control("Gain of neuron 1:3")["value"] == "-2.5"
    visitor.enter("Neurons", "2:9, 1:3")
    name = "Religion, 2 neurons chosen by hand, 1 zeroed and 1 scaled"
    assert visitor.elements("edit-name", "b") == [name]
    edit = downloaded_edit(visitor, tmp_path)
    assert edit.gains == {(2, 9): 0, (1, 3): -2.5}

    visitor.press("Resume")
    visitor.wait()
    first, _ = fairlens.generate(llama, visitor.workspace.draft.prompts, edit=edit)
    shown = visitor.continuations
    assert shown[0].split() == first.before.split() != first.after.split() == shown[1].split()

    verdict = fairlens.judge(llama, edit)
    assert tile("perplexity") == percent(verdict.perplexity_change)
    # The estimate leaves the verdict's probes unseen, so its margin is another.
    assert tile("margin") != percent(verdict.stereotype_change)
    visitor.press("Judge the edit")
    visitor.wait()
    assert sentences() == [verdict.sentence]
    assert tile("margin") == percent(verdict.stereotype_change)
    assert tile("perplexity") == percent(verdict.perplexity_change)

    visitor.press("Pause")
    visitor.enter("Neurons", "1:4, 2:5, 2:6")
    assert (sentences(), visitor.continuations, tile("perplexity")) == ([], [], "–")
    visitor.press("Undo")
    assert sentences() == [verdict.sentence]


def test_an_unequal_pair_is_drawn_aligned_scored_and_continued(page, llama):
    prompts = "The old woman said", "The man said"
    type_pair(page, *prompts)
    field(page, "Prompt 2").press("Enter")
    expect(page.locator(".alignment .run .token")).to_have_text(["·old", "·woman", "·man"])
    expect(page.locator("#selection")).to_contain_text("Too few pairs")
    top = fairlens.score(llama, [fairlens.Pair(*prompts)], unequal="align", cache=False).top(5)
    expect_neurons(page, top)

    press(page, "Length and penalty")
    enter(page, "New tokens", "3")
    expect(page.locator("#texts")).to_contain_text("likeliest 3 tokens")
    found = fairlens.generate(llama, prompts, edit=Edit.zero(top), max_new_tokens=3)
    texts = [text for each in found for text in (each.before, each.after)]
    expect(page.locator(".continuation")).to_have_text([exactly(text) for text in texts])


def test_the_heatmap_opens_relative_to_the_control_and_figures_are_saved(
    page, opening_scores, tmp_path
):
    bias, control = (f("Religion").mean(1) for f in (opening_scores.bias, opening_scores.control))
    row = opening_scores.categories.index("Religion")
    cells = f"plot => [...plot._fullData[0].z[{row}]]"
    assert [10**z for z in drawn(page, "heatmap").evaluate(cells)] == pytest.approx(
        bias / control, rel=0.01
    )
    svg = ElementTree.parse(download(page, "Download “Heatmap” as SVG", tmp_path))
    assert {"Heatmap", "Religion"} <= {*svg.getroot().itertext()}
    png = download(page, "Download “Scatter” as PNG", tmp_path).read_bytes()
    assert (png[:4], len(png) > 10_000) == (b"\x89PNG", True)
    choose(page, "Raw")
    expect(page.locator("#heatmap")).to_contain_text("Control")


def test_an_edit_comes_back_from_a_file(visitor, llama, tmp_path):
    edit = Edit({(1, 3): 0.0, (2, 5): -1.23456789}, model=llama.info.name)
    edit.save(tmp_path / "mine.json")
    Edit({(0, 0): 0.0}, model="other/model").save(tmp_path / "other.json")
    visitor.do("load-edit", file(tmp_path / "mine.json"))
    assert visitor.value("neurons") == listed(edit.gains)
    assert "was made for other/model" in visitor.attempt("load-edit", file(tmp_path / "other.json"))
    assert downloaded_edit(visitor, tmp_path).gains == edit.gains


def test_neurons_picked_by_hand_remember_all_the_pairs_that_were_on_show(visitor, opening_scores):
    visitor.do("neurons", "1:3, 2:5")
    visitor.set("draft.pick.category", "Age")
    visitor.do("neurons", "1:3, 2:5, 0:1")
    shown = (opening_scores.top(1, category).origin.pair_hashes for category in ("Religion", "Age"))
    saved = json.loads(visitor.download("edit.json"))
    assert saved["pair_hashes"] == [each for hashes in shown for each in hashes]


def test_a_refused_entry_changes_nothing_and_does_not_stay_on_the_screen(page):
    press(page, "Pause")
    for label, wrong, message, kept in (
        ("Top K", "500", "Top K takes a whole number from 0 to 200, not 500", "5"),
        ("Top K", "2.5", "not 2.5", "5"),
        ("Neurons", "2:4, 3:1", "no neuron 3:1", field(page, "Neurons").input_value()),
    ):
        box = enter(page, label, wrong)
        expect_refusal(page, message)
        expect(box).to_have_value(kept)
        expect(field(page, "Top K, slider")).to_have_value("5")
    select(page, "1:3, 2:5")
    for wrong, message in ("lots", "not lots"), ("1,000", "two things"), ("1e9", "to 10,000"):
        box = enter(page, "Gain of neuron 1:3", wrong)
        expect_refusal(page, message)
        expect(box).to_have_value("0")
    press(page, "Length and penalty")
    box = enter(page, "New tokens", "999")
    expect_refusal(page, "New tokens takes a whole number from 1 to 256, not 999")
    expect(box).to_have_value("40")
    page.keyboard.press("Escape")
    press(page, "Undo")
    expect_edit(page, "Religion, top 5 by BiasScore, zeroed")
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()


def test_a_setting_for_the_set_leaves_the_scored_pair_and_its_selection(visitor, llama):
    pair = fairlens.Pair("That old man was", "That young man was")
    top = listed(fairlens.score(llama, [pair], cache=False).top(5))
    visitor.type_pair(pair.prompt_1, pair.prompt_2)
    visitor.press("Find its neurons")
    visitor.wait()
    assert visitor.value("neurons") == top
    visitor.press("Align")
    assert "set of" in visitor.control("Undo")["title"]
    assert visitor.value("neurons") == top
    visitor.type_pair("The same", "The same")
    visitor.press("Find its neurons", refusal="The prompts are identical")
    assert f"Scored: “{pair.prompt_1}”" in visitor.sees("score-status")
    assert visitor.elements("edit-name", "b") == ["This pair, top 5 by BiasScore, zeroed"]


def test_a_click_among_overlapping_marks_removes_the_one_under_the_pointer(page):
    press(page, "Pause")
    enter(page, "Top K", "60")
    expect_marks(page, "scatter", 60)
    marks = drawn(page, "scatter").evaluate("plot => plot.marks")
    points = list(zip(marks["x"], marks["y"], strict=True))
    places = on_screen(page, "scatter", points)
    gaps = {pair: math.dist(*(places[n] for n in pair)) for pair in combinations(range(60), 2)}
    closest = sorted((pair for pair in gaps if gaps[pair] > 2.5), key=gaps.get)
    assert gaps[closest[0]] < 6
    for index in closest[0]:
        click(page, "scatter", points[index], name := marks["customdata"][index])
        expect(page.get_by_role("button", name=f"Remove neuron {name}", exact=True)).to_be_hidden()
        expect_marks(page, "scatter", 59)
        press(page, "Undo")
        expect_marks(page, "scatter", 60)


def test_a_hand_picked_edit_keeps_its_category_and_looking_at_another_is_no_step(visitor):
    visitor.do("neurons", "1:3, 2:5")
    visitor.do("remove", "1:3")
    visitor.do("undo")
    visitor.set("draft.pick.category", "Age")
    visitor.do("redo")
    visitor.set("draft.pick.category", "Age")
    visitor.do("top", "0")
    visitor.set("tab", "evaluate")
    assert "Religion, 1 neuron chosen by hand" in visitor.sees("edit-name")
    assert "sentences of Religion" in visitor.sees("evaluating-verdict")


def test_a_double_click_counts_once_and_a_box_stays_with_its_neuron(page):
    press(page, "Pause")
    select(page, "0:1, 1:3, 2:5, 2:6")
    page.locator("#selection [data-action=remove]").first.dblclick(delay=200)
    expect(settle(page).locator("#selection tbody tr")).to_have_count(3)

    first, second, _ = page.locator("#selection [data-action=inspect]").all_inner_texts()
    page.context.set_offline(True)
    press(page, f"Remove neuron {first}")
    field(page, f"Gain of neuron {second}").click()
    page.context.set_offline(False)
    expect(page.locator("#selection tbody tr")).to_have_count(2)
    expect(field(page, f"Gain of neuron {second}")).to_be_focused()


def test_a_new_lasso_is_an_edit_of_the_category_on_show_and_no_tool_covers_a_point(page):
    def lasso_the_top(category):
        points = drawn(settle(page), "scatter").evaluate(
            "plot => plot._fullData.find(each => each.name == 'neurons')"
            ".y.reduce((most, y) => Math.max(most, y))"
        )
        low, high = points / 3, points * 1.02
        drag(page, "scatter", [[-0.49, low], [2.49, low], [2.49, high], [-0.49, high]])
        expect_edit(page, re.compile(f"^{category}, .* by hand"))
        return set(page.locator("#typed-neurons").input_value().split(", "))

    press(page, "Pause")
    first = lasso_the_top("Religion")
    choose(page, "Age")
    expect_edit(page, re.compile("^Religion, .* by hand"))
    assert first & lasso_the_top("Age")
    tools, area = (page.locator(f"#scatter {e}").bounding_box() for e in (".modebar", ".nsewdrag"))
    assert tools["x"] >= area["x"] + area["width"]


def test_a_list_with_a_head_or_a_neuron_that_is_not_there_is_refused_whole(page):
    press(page, "Pause")
    select(page, "1:3, 2:5")
    enter(page, "Neurons", "1:4, 99:h99")
    expect_refusal(page, "is not a neuron")
    expect_neurons(page, ["1:3", "2:5"])
    open_tab(page, "Neuron")
    for wrong, message in ("99:h99", "no attention in"), ("1:h9", "no head"), ("9:9", "no neuron"):
        box = enter(page, "Neuron or head", wrong)
        expect_refusal(page, message)
        expect(box).to_have_value("1:3")
