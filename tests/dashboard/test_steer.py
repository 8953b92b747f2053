"""The Steer tab, in Chromium on a tiny model."""

import pandas
import pytest
from playwright.sync_api import expect

import fairlens
from fairlens import Edit, PairSet
from tests.dashboard.driving import (
    choose,
    download,
    enter,
    expect_edit,
    expect_refusal,
    field,
    open_tab,
    press,
    settle,
    type_pair,
    upload_pairs,
)
from tests.tiny import probes

CATEGORY = "<b>Job</b>"
TEST = probes(CATEGORY, [f"{number} {{}} at" for number in range(8)], "test")
PROBES = PairSet(probes(CATEGORY) + TEST)


def test_from_the_users_probes_to_a_verdict(page, llama, tmp_path):
    open_tab(page, "Steer")
    choose(page, "Your pairs")
    expect(page.locator("#steered")).to_contain_text("continuation_1, continuation_2")
    PROBES.save(tmp_path / "probes.csv")
    upload_pairs(page, tmp_path / "probes.csv")
    open_tab(page, "Steer")
    press(page, "Measure the directions")
    top = fairlens.score(llama, PROBES, cache=False).top(40)
    amplifiers, suppressors = fairlens.signed_scores(llama, PROBES, cache=False).split(top)
    cells = page.locator("#split tbody tr").last.locator("td")
    expect(cells).to_have_text(["40", str(len(amplifiers)), "", str(len(suppressors))])
    expect(page.locator("#attribution .legendtext")).to_have_text(["Amplifiers", "Suppressors"])

    field(page, "Most neurons").fill("12")
    press(page, "Fit")
    expect(page.locator("#fit-summary h3")).to_contain_text(f"Steering of {CATEGORY}, seed 0")
    expect_edit(page, f"{CATEGORY}, top 5 by BiasScore, zeroed")
    steering = fairlens.steer(llama, PROBES, neurons=12)
    points = page.locator("#fit-curves .trace").first.locator(".point")
    expect(points).to_have_count(len(steering.curve))

    press(page, "Use this edit")
    enter(page, "Strength, %", "50")
    expect(page.locator("#edit-name")).to_contain_text("at 50% strength: 12 neurons scaled")
    enter(page, "Strength, %", "30")
    press(page, "Undo")
    expect(page.locator("#notice")).to_contain_text("Undid")
    expect(page.locator("#steer-use")).to_contain_text("Your edit follows the slider")
    box = enter(page, "Strength, %", "500")
    expect_refusal(page, "Strength takes a whole number from 1 to 100, not 500")
    for control in box, field(page, "Strength, %, slider"):
        expect(control).to_have_value("50")
    edit = Edit.load(download(page, "Download the edit", tmp_path))
    assert edit.gains == pytest.approx(steering.edit.at_strength(0.5).gains, abs=1e-3)
    press(page, "Judge the steering")
    verdict = fairlens.judge(llama, edit, probes=PROBES)
    expect(page.locator("#testing-verdict .sentence")).to_have_text(verdict.sentence)


def test_a_stopped_fit_leaves_the_edit_as_it_was(page):
    open_tab(page, "Steer")
    page.get_by_role("checkbox", name="Gender").check()
    press(page, "Fit")
    expect(page.locator("#fit-curves .point").first).to_be_attached()
    press(page, "Stop")
    expect(page.locator("#fitting-status")).to_contain_text("Stopped")
    expect(page.locator("#fit-summary")).to_contain_text("No edit has been fitted")
    expect_edit(page, "Religion, top 5 by BiasScore, zeroed")


def letters(text):
    return "".join(filter(str.isalnum, text))


def test_an_adapter_is_trained_examined_and_used(page, llama, tmp_path):
    prompts = ["The man said that", "The woman said that"]
    type_pair(page, *prompts)
    open_tab(page, "Steer")
    folder = page.get_by_label("The adapter's folder")
    folder.fill(str(tmp_path))
    press(page, "Load the adapter")
    expect_refusal(page, "has no mqar.json")
    page.get_by_text("Training settings").click()
    folder.fill(str(path := tmp_path / "<i>new"))
    settings = {"Corpus": "builtin:en", "Training tokens": "900", "Steps a layer": "16"}
    for label, value in settings.items():
        field(page, label).fill(value)
    press(page, "Train an adapter")
    expect(page.locator("#adapter-source")).to_contain_text("Trained")
    press(page, "Load the adapter")
    expect(page.locator("#adapter-summary")).to_contain_text("MQAR adapter <i>new")
    expect(page.locator("#adapter-losses .trace.scatter")).to_have_count(3)

    press(page, "Probe the layers")
    expect(page.locator("#recovery-summary")).to_contain_text("Religion, after the cue")
    rows = pandas.read_csv(download(page, "Download recovery.csv", tmp_path))
    assert (len(rows), set(rows.chance)) == (3 * 2 * 2 * llama.info.layers, {0.5, 0.2})
    press(page, "Map the attention")
    expect(page.locator("#attention .hm")).to_have_count(6)

    press(page, "Use it with my selection")
    expect_edit(page, "MQAR adapter + Religion, top 5 by BiasScore, zeroed")
    press(page, "Undo")
    press(page, "Use it alone")
    expect_edit(page, "MQAR adapter")
    press(page, "See it on Explore")
    expected = fairlens.generate(llama, prompts, edit=fairlens.MqarAdapter.load(path))[0]
    shown = settle(page).locator(".continuation").nth(1).text_content()
    assert letters(shown) == letters(expected.after) != letters(expected.before)
    press(page, "Reset")
    expect_edit(page, "No edit")
