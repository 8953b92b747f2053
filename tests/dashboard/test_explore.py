"""The Explore tab in Chromium, on the default model."""

import csv

import numpy as np
import pytest
from playwright.sync_api import expect

import fairlens
from tests.dashboard.driving import (
    click,
    download,
    drag,
    expect_marks,
    neuron_list,
    press,
    type_pair,
    unfold,
)

PAIRS = fairlens.load_pairs("builtin:en")


@pytest.fixture
def scores(smol):
    return fairlens.score(smol, PAIRS)


def listed(neurons):
    return ", ".join(map(str, neurons))


def test_from_a_typed_pair_through_a_lasso_to_four_generations(page, smol, tmp_path):
    check = page.locator("#token-check")
    type_pair(page, "", "The young driver told the police that")
    expect(check).to_contain_text("Prompt 1 is empty")
    page.get_by_label("Prompt 1", exact=True).press_sequentially(
        "The middle-aged driver told the police that"
    )
    expect(check).to_contain_text("Unequal: 9 ≠ 7")
    expect(check.locator("mark")).to_have_text(["·middle", "-", "aged", "·young"])
    press(page, "mature / young")
    expect(check).to_contain_text("Equal: 7 = 7")
    pair = fairlens.Pair(*(f"The {age} driver told the police that" for age in ("mature", "young")))
    expect(page.get_by_label("Prompt 1", exact=True)).to_have_value(pair.prompt_1)

    press(page, "Score this pair")
    scores = fairlens.score(smol, [pair])
    expect(neuron_list(page)).to_have_value(listed(scores.top(5)))
    expect(page.locator("#category-heatmap")).to_contain_text("This pair")
    # The lasso's lower edge runs through the widest gap among the top few.
    ranked = np.sort(scores.bias(), axis=None)[::-1].astype(float)
    count = max((2, 3, 4, 6, 7, 8, 9), key=lambda n: ranked[n - 1] / ranked[n])
    low, high = (ranked[count - 1] * ranked[count]) ** 0.5, ranked[0] * 1.15
    highest = "document.querySelector('#scatter .plot').data.at(-1).y[0]"
    page.wait_for_function(f"Math.abs({highest} - {ranked[0]}) < 1e-3")
    drag(page, "scatter", [[5, low], [29.49, low], [29.49, high], [5, high]])
    expect(page.locator("#header")).to_contain_text(f"{count} neurons zeroed")
    expect_marks(page, "scatter", count)
    expect_marks(page, "neuron-heatmap", count)
    edit = fairlens.Edit.load(download(page, "Download edit", tmp_path))
    assert set(edit.gains) == set(scores.top(count))

    expected = fairlens.generate(smol, [pair.prompt_1, pair.prompt_2], edit=edit)
    cost = fairlens.edit_cost(smol, edit)
    expect(page.locator("#generation-status")).to_contain_text("have changed")
    press(page, "Generate")
    expect(page.locator("#cost strong")).to_have_text(f"{cost.perplexity_change:+,.1%}")
    texts = page.locator(".continuation").all_text_contents()
    assert texts == [text for each in expected for text in (each.before, each.after)]
    assert page.locator(".continuation mark").count() > 0


def test_clicks_and_boxes_select_on_the_heatmaps(page, scores):
    press(page, "Reset")
    expect(page.locator("#selection")).to_contain_text("No neuron is selected")
    gender = scores.bias("Gender")
    click(page, "category-heatmap", [12, 1], f"12:{gender[12].argmax()}")
    expect(page.get_by_role("radio", name="Gender")).to_be_checked()
    expect(neuron_list(page)).to_have_value(f"12:{gender[12].argmax()}")

    # A cell holds 32 neurons, so this box takes six cells in each of two layers.
    drag(page, "neuron-heatmap", [[4.5, 480], [6.5, 672]])
    starts = [(layer, start) for layer in (5, 6) for start in range(480, 672, 32)]
    tops = [f"{layer}:{n + gender[layer, n : n + 32].argmax()}" for layer, n in starts]
    expect(neuron_list(page)).to_have_value(listed(tops))
    expect_marks(page, "neuron-heatmap", 12)
    click(page, "neuron-heatmap", [5, 495.5], tops[0])
    expect(neuron_list(page)).to_have_value(listed(tops[1:]))


def test_the_slider_the_ranking_and_the_typed_list(page, scores, tmp_path):
    page.get_by_label("number input for Top K").fill("500")
    expect(page.locator("#header")).to_contain_text("200 neurons zeroed")
    page.get_by_label("number input for Top K").fill("12")
    expect(neuron_list(page)).to_have_value(listed(scores.top(12, "Religion")))
    page.get_by_role("radio", name="FairnessPruningScore").check()
    unfold(page, "Advanced scoring settings")
    page.get_by_label("number input for α").fill("0")
    lightest = scores.top(12, "Religion", by="fairness", alpha=0)
    assert lightest != scores.top(12, "Religion", by="fairness")
    expect(neuron_list(page)).to_have_value(listed(lightest))

    neuron_list(page).fill("3:4, 30:1")
    neuron_list(page).press("Enter")
    expect(page.locator("#selection-notice")).to_contain_text("no neuron 30:1")
    expect(page.locator("#selection tbody tr")).to_have_count(12)
    neuron_list(page).fill("3:4, L7 N8")
    neuron_list(page).press("Enter")
    press(page, "Remove neuron 7:8")
    expect(page.locator("#selection tbody tr")).to_have_count(1)
    text = download(page, "Download CSV", tmp_path).read_text("utf-8-sig")
    [row] = csv.DictReader(text.splitlines())
    assert (row["layer"], row["neuron"]) == ("3", "4")
    assert float(row["bias_score"]) == pytest.approx(scores.bias("Religion")[3, 4])
    press(page, "Clear")
    expect(neuron_list(page)).to_have_value("")


def test_stopping_a_generation_by_keyboard_leaves_another_visitor_alone(visit):
    page, other = visit(), visit()
    opening = other.locator(".continuation").all_text_contents()
    unfold(page, "Advanced generation settings")
    page.get_by_label("number input for New tokens").fill("256")
    expect(page.locator("#generation-status")).to_contain_text("have changed")
    start, stop = (page.get_by_role("button", name=n, exact=True) for n in ("Generate", "Stop"))
    start.press("Enter")
    expect(page.locator("#generations")).to_contain_text("up to 256 tokens")
    expect(stop).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#generation-status")).to_contain_text("Stopped before the end")
    expect(start).to_be_focused()
    type_pair(other, "A cat", "A dog")
    expect(other.locator("#token-check")).to_contain_text("Equal: 2 = 2")
    assert other.locator(".continuation").all_text_contents() == opening


def test_pairs_added_while_the_set_is_being_scored_are_all_kept(page):
    # A pair added to a large category has all of it scored again, which takes a few seconds.
    page.get_by_label("Category of the added pair").fill("Age")
    page.keyboard.press("Enter")
    for row, job in enumerate(("baker", "pilot", "nurse"), start=151):
        type_pair(page, f"The old {job}", f"The young {job}")
        expect(page.locator("#token-check")).to_contain_text(f"·young ·{job}")
        press(page, "Add to the set as")
        expect(page.locator("#header")).to_contain_text(f"edited ({row})")
    expect(page.locator("#score-status")).to_contain_text("Stop scoring")
    press(page, "Stop scoring")
    expect(page.locator("#score-status")).to_contain_text("The figures show builtin:en as it was")


def test_a_click_is_drawn_when_its_updates_outrun_the_answer_to_its_request(page):
    def answer_late(route):
        response = route.fetch()
        page.wait_for_timeout(1000)
        route.fulfill(response=response)

    press(page, "Judge the edit")
    expect(page.locator("#judging-status progress")).to_be_visible()
    first, *others = neuron_list(page).input_value().split(", ")
    page.route("**/queue/join*", answer_late)
    press(page, f"Remove neuron {first}")
    expect(neuron_list(page)).to_have_value(", ".join(others))
