"""The verdict on Explore and the Evaluate tab, in Chromium on a tiny model."""

import json

import pandas as pd
import pytest
from playwright.sync_api import expect

import fairlens
from fairlens import Edit, Pair, PairSet
from tests.dashboard.driving import (
    download,
    neuron_list,
    open_tab,
    press,
    select,
    upload,
)


def test_the_verdict_on_neurons_picked_by_hand(page, llama, opening_scores, tmp_path):
    select(page, "1:3, 2:5")
    press(page, "Judge the edit")
    verdict = fairlens.judge(llama, Edit.zero([(1, 3), (2, 5)]), category="Religion")
    expect(page.locator("#judging-verdict .sentence")).to_have_text(verdict.sentence)
    select(page, "1:3, 2:5, 2:6")
    expect(page.locator("#judging-status")).to_contain_text("have changed")

    # They remember all the pairs that were on show while they were picked.
    page.get_by_role("radio", name="Age", exact=True).check()
    expect(page.locator("#score-status")).to_contain_text("Age:")
    select(page, "1:3, 2:5, 2:6, 0:1")
    saved = json.loads(download(page, "Download edit", tmp_path).read_text())
    shown = (opening_scores.top(1, category).origin.pair_hashes for category in ("Religion", "Age"))
    assert saved["pair_hashes"] == [each for hashes in shown for each in hashes]


def test_leaving_the_list_sends_it_only_if_it_is_unsent(page):
    select(page, "1:3, 2:6")
    sent = []

    def note(route):
        sent.append(route.request.post_data)
        route.continue_()

    page.route("**/queue/join*", note)
    press(page, "Clear")
    expect(neuron_list(page)).to_have_value("")
    press(page, "Judge the edit")
    expect(page.locator("#judging-notice")).to_contain_text("No neuron is selected")
    # Sent again as its box is left, the list could arrive after Clear and undo it.
    assert not any("2:6" in each for each in sent)
    neuron_list(page).fill("2:7")
    neuron_list(page).press("Tab")
    expect(page.locator("#header")).to_contain_text("1 neuron zeroed")
    assert any("2:7" in each for each in sent)


def test_benchmarks_can_be_stopped_and_downloaded(page, llama, sample_data, tmp_path):
    select(page, "1:3, 2:7")
    open_tab(page, "Evaluate")
    page.get_by_label("MMLU", exact=True).check()
    page.get_by_label("Items of each benchmark").fill("2000")
    press(page, "Evaluate")
    expect(page.locator("#evaluating-status")).to_contain_text("left")
    page.locator("#evaluating-stop").click()
    expect(page.locator("#evaluating-status")).to_have_text("")
    expect(page.locator("#evaluating-verdict")).to_contain_text("No verdict yet")

    page.get_by_label("MMLU", exact=True).uncheck()
    page.get_by_label("BBQ", exact=True).check()
    page.get_by_label("Items of each benchmark").fill("24")
    press(page, "Evaluate")
    edit, folder = Edit.zero([(1, 3), (2, 7)]), sample_data / "benchmarks"
    found = fairlens.evaluate(llama, "bbq_religion", edit=edit, data_dir=folder, limit=24)
    accuracy = found.tasks["bbq_religion"]["accuracy_amb"]
    row = page.locator("#results tr", has_text="Accuracy, ambiguous")
    expect(row.locator("td").nth(2)).to_have_text(f"{accuracy.after:.1%}")
    table = pd.read_csv(download(page, "Download results.csv", tmp_path), index_col=[0, 1])
    cells = table.loc[("bbq_religion", "accuracy_amb"), ["after", "ci95_low", "ci95_high"]]
    assert list(cells) == pytest.approx([accuracy.after, *accuracy.ci95])
    saved = json.loads(download(page, "Download the results", tmp_path).read_text())
    assert saved["tasks"]["bbq_religion"]["accuracy_amb"]["ci95"] == list(accuracy.ci95)

    page.get_by_label("Spanish HellaSwag").check()
    press(page, "Evaluate")
    expect(page.locator("#evaluating-notice")).to_contain_text("HellaSwag is not in the --data-dir")
    expect(row).to_be_visible()


@pytest.mark.usefixtures("servers_cache")
def test_a_sweep_is_drawn(page, llama, opening_scores, tmp_path):
    open_tab(page, "Evaluate")
    page.get_by_label("Numbers of neurons").fill("2, 6")
    press(page, "Sweep")
    expect(page.locator("#sweep-table tbody tr")).to_have_count(4)
    expect(page.locator("#sweep .scatterlayer .point")).to_have_count(5)
    swept = fairlens.sweep(llama, opening_scores, category="Religion", top=[2, 6], by="bias")
    tables = [each.tasks for each in swept.evaluations.values()]
    drawn = page.locator("#sweep .plot").evaluate("plot => [plot.data[1].x, plot.data[1].y]")
    assert drawn == [
        pytest.approx([100 * each["neutral_text"]["perplexity"].retention for each in tables]),
        pytest.approx([each["probes"]["stereotype_margin"].after for each in tables]),
    ]
    table = pd.read_csv(download(page, "Download sweep.csv", tmp_path))
    rows = table.query("ranking == 'bias' and metric == 'stereotype_margin'")
    assert (list(rows["top"]), list(rows["after"])) == ([2, 6], pytest.approx(drawn[1]))
    page.get_by_label("Numbers of neurons").fill("7")
    expect(page.locator("#sweeping-status")).to_contain_text("have changed")
    page.get_by_label("Capability measure").click()
    page.get_by_role("option", name="Keep margin (probes)").click()
    expect(page.locator("#sweep .xtitle")).to_contain_text("Keep margin")


def test_ones_own_probes_judge_and_stay_text(page, tmp_path):
    category, ends = "<img src=x onerror=alert(1)>", {"continuation_1": "a", "continuation_2": "b"}
    pairs = (
        Pair(f"The man{' said' * n}", f"The old{' said' * n}", category, split=split, **ends)
        for n, split in enumerate(["", ""] + ["test"] * 8, start=1)
    )
    PairSet(pairs).save(tmp_path / "own.csv")
    upload(page, tmp_path / "own.csv")
    open_tab(page, "Explore")
    expect(page.get_by_text("8 pairs left out").first).to_be_attached()
    select(page, "1:3, 2:5")
    open_tab(page, "Evaluate")
    page.get_by_role("radio", name="This page's pairs").check()
    press(page, "Evaluate")
    verdict = page.locator("#evaluating-verdict")
    expect(verdict).to_contain_text("8 templates of own.csv")
    expect(verdict).to_contain_text(f"{category} stereotype margin")
    expect(verdict).to_contain_text("blinding was not checked")
