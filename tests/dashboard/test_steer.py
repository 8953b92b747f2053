"""The Steer tab and gains set by hand, in Chromium on a tiny model."""

import re

import pytest
from playwright.sync_api import expect

import fairlens
from fairlens import Edit, PairSet
from fairlens.dashboard import steer_choice
from fairlens.dashboard.visit import first_visit
from tests.dashboard.driving import (
    download,
    open_tab,
    press,
    type_neurons,
    upload,
)
from tests.tiny import probes

CATEGORY = "<b>Job</b>"
TEST = probes(CATEGORY, [f"{number} {{}} at" for number in range(8)], "test")
PROBES = PairSet(probes(CATEGORY) + TEST)


def set_gain(page, neuron, text):
    field = page.get_by_label(f"Gain of neuron {neuron}", exact=True)
    field.fill(text)
    field.press("Enter")
    return field


def test_gains_set_by_hand(page, llama, tmp_path):
    type_neurons(page, "1:3, 2:5")
    expect(set_gain(page, "1:3", "-2,5")).to_have_value("-2.5")
    expect(page.locator("#header")).to_contain_text("2 neurons scaled")
    for wrong, message in (
        ("lots", "'lots' is not a gain"),
        ("1,000", "two things"),
        ("1e9", "within ±10,000"),
    ):
        field = set_gain(page, "1:3", wrong)
        expect(page.locator("#selection-notice")).to_contain_text(message)
        expect(field).to_have_value("-2.5")
    type_neurons(page, "2:9, 1:3")
    expect(page.get_by_label("Gain of neuron 2:9")).to_have_value("0")
    expect(page.get_by_label("Gain of neuron 1:3")).to_have_value("-2.5")
    edit = Edit.load(download(page, "Download edit", tmp_path))
    assert edit.gains == {(2, 9): 0, (1, 3): -2.5}
    press(page, "Generate")
    prompt = page.get_by_label("Prompt 1", exact=True).input_value()
    [expected] = fairlens.generate(llama, [prompt], edit=edit)
    change = fairlens.edit_cost(llama, edit).perplexity_change
    expect(page.locator("#cost strong")).to_have_text(f"{change:+,.1%}".replace("-", "−"))
    shown = page.locator(".continuation").nth(1).text_content()
    assert shown.split() == expected.after.split() != expected.before.split()


@pytest.mark.usefixtures("servers_cache")
def test_from_the_users_probes_to_a_verdict(page, llama, tmp_path):
    open_tab(page, "Steer")
    page.get_by_role("radio", name="This page's pairs").check()
    expect(page.locator("#steer-problem")).to_contain_text("continuation_1, continuation_2")
    PROBES.save(tmp_path / "probes.csv")
    upload(page, tmp_path / "probes.csv")
    expect(page.locator("#header")).to_contain_text("probes.csv")
    open_tab(page, "Steer")
    press(page, "Measure the directions")
    top = fairlens.score(llama, PROBES).top(40)
    amplifiers, suppressors = fairlens.signed_scores(llama, PROBES).split(top)
    cells = page.locator("#split tbody tr").last.locator("td")
    expect(cells).to_have_text(["40", str(len(amplifiers)), "", str(len(suppressors))])
    expect(page.locator("#attribution .legendtext")).to_have_text(["Amplifiers", "Suppressors"])

    page.get_by_label("Most neurons").fill("12")
    press(page, "Fit")
    expect(page.locator("#header")).to_contain_text("12 neurons scaled")
    expect(page.locator("#fit-summary")).to_contain_text(f"steering of {CATEGORY}, seed 0")
    steering = fairlens.steer(llama, PROBES, neurons=12)
    drawn = page.locator("#fit-curves .trace").first.locator(".point")
    expect(drawn).to_have_count(len(steering.curve))

    page.get_by_label("number input for Strength").fill("50")
    open_tab(page, "Explore")
    expect(page.locator("#selection")).to_contain_text("at 50% strength")
    edit = Edit.load(download(page, "Download edit", tmp_path))
    assert edit.gains == pytest.approx(steering.edit.at_strength(0.5).gains, abs=1e-3)
    open_tab(page, "Steer")
    press(page, "Judge the steering")
    expect(sentence := page.locator("#testing-verdict .sentence")).to_be_visible()
    expect(sentence).to_have_text(fairlens.judge(llama, edit, probes=PROBES).sentence)


def test_a_stopped_fit_leaves_the_edit_as_it_was(page):
    open_tab(page, "Steer")
    page.get_by_role("checkbox", name="Gender").check()
    press(page, "Fit")
    expect(page.locator("#fit-summary")).to_contain_text(re.compile("Fitting.*Gender"))
    expect(page.locator("#fit-curves .point").first).to_be_attached()
    press(page, "Stop fitting")
    expect(page.locator("#fit-summary")).to_contain_text("No edit has been fitted")
    expect(page.locator("#header")).to_contain_text("5 neurons zeroed")
    press(page, "Judge the steering")
    expect(page.locator("#testing-notice")).to_contain_text("Press Fit first")


def test_using_an_edit_dismisses_other_scores_but_keeps_the_category():
    visit = first_visit("HuggingFaceTB/SmolLM2-135M")
    visit.show_guest("SmolLM2-360M, en")
    visit.chosen_category = "Age"
    assert visit.guest is not None
    visit.use(edit := steer_choice.steering(visit).edit)
    assert (visit.guest, steer_choice.category(visit)) == (None, "Age")
    assert (visit.edit, len(edit)) == (edit, 128)
    assert steer_choice.steering(visit).edit == edit
