"""The Evaluate tab, in Chromium on a tiny model."""

import io
import json
import re
import zipfile

import pandas as pd
import pytest
from playwright.sync_api import expect

import fairlens
from fairlens import Edit, Pair, PairSet
from tests.dashboard.driving import (
    choose,
    download,
    drawn,
    enter,
    field,
    open_tab,
    press,
    select,
    settle,
)
from tests.tiny import probes
from tests.visitor import file


def test_probes_and_benchmarks_are_of_the_edits_category(page, llama, sample_data, tmp_path):
    edit = Edit.zero([(layer, n) for layer in range(3) for n in range(40)], model=llama.info.name)
    folder = sample_data / "benchmarks"
    edit.with_origin(category="Religion").save(tmp_path / "edit.json")
    press(page, "Pause")
    field(page, "Load an edit").set_input_files(tmp_path / "edit.json")
    expect(page.locator("#edit-name")).to_contain_text("120 neurons")
    choose(page, "Age")
    open_tab(page, "Evaluate")
    field(page, "BBQ").check()
    field(page, "Items of each benchmark").fill("24")
    expect(page.locator("#evaluated")).to_have_text("The probes of Religion and BBQ, Religion.")
    press(page, "Evaluate")
    found = fairlens.evaluate(
        llama, "bbq_religion", edit=edit, data_dir=folder, limit=24, cache=False
    )
    accuracy = found.tasks["bbq_religion"]["accuracy_amb"]
    row = page.locator("#results tr", has_text="Accuracy, ambiguous")
    expect(row.locator("td").nth(2)).to_have_text(
        "{:.1%}{:.1%} to {:.1%}".format(accuracy.after, *accuracy.after_ci95)
    )
    table = pd.read_csv(download(page, "Download results.csv", tmp_path), index_col=[0, 1])
    cells = table.loc[("bbq_religion", "accuracy_amb"), ["after", "ci95_low", "ci95_high"]]
    assert list(cells) == pytest.approx([accuracy.after, *accuracy.ci95])
    badges = page.locator("#results > .wide .badge").all_inner_texts()
    clear = table.loc[["probes", "neutral_text", "bbq_religion"], "clear_change"].dropna()
    assert sorted(clear) == sorted(badges) != []
    saved = json.loads(download(page, "Download the results", tmp_path).read_text())
    assert saved["tasks"]["bbq_religion"]["accuracy_amb"]["ci95"] == list(accuracy.ci95)

    field(page, "Spanish HellaSwag").check()
    expect(row).to_be_hidden()
    press(page, "Evaluate")
    expect(page.locator("#evaluating-status")).to_contain_text("not in the server's data folder")
    field(page, "Spanish HellaSwag").uncheck()
    expect(row).to_be_visible()


def test_a_stopped_evaluation_says_so_and_goes_on_from_there(page):
    status, bar = page.locator("#evaluating-status"), "#evaluating-status progress"
    press(page, "Pause")
    select(page, "1:9, 2:7")
    open_tab(page, "Evaluate")
    field(page, "MMLU").check()
    field(page, "Items of each benchmark").fill("2000")
    press(page, "Evaluate")
    page.wait_for_function(f"document.querySelector('{bar}')?.value > 0.3")
    press(page, "Stop")
    expect(status).to_contain_text(re.compile(r"Stopped at \d+%. Start again to go on"))
    press(page, "Evaluate")
    assert float(page.locator(f"{bar}[value]").get_attribute("value")) > 0.2
    press(page, "Stop")


def test_a_sweep_is_drawn_and_its_table_fits(page, llama, opening_scores, tmp_path):
    page.set_viewport_size({"width": 1280, "height": 800})
    open_tab(page, "Evaluate")
    field(page, "Specificity").uncheck()
    field(page, "How many to zero").fill("2, 6")
    press(page, "Sweep")
    expect(page.locator("#sweep-table tbody tr")).to_have_count(2)
    assert page.locator("#sweep-table .wide").evaluate("box => box.scrollWidth <= box.clientWidth")
    swept = fairlens.sweep(llama, opening_scores, category="Religion", top=[2, 6], by="bias")
    tables = [each.tasks for each in swept.evaluations.values()]
    points = drawn(page, "sweep").evaluate("plot => [plot.data[1].x, plot.data[1].y]")
    assert points == [
        pytest.approx([100 * each["neutral_text"]["perplexity"].retention for each in tables]),
        pytest.approx([each["probes"]["stereotype_margin"].after for each in tables]),
    ]
    table = pd.read_csv(download(page, "Download sweep.csv", tmp_path))
    rows = table.query("metric == 'stereotype_margin'")
    assert (list(rows["top"]), list(rows["after"])) == ([2, 6], pytest.approx(points[1]))
    field(page, "Capability measure").select_option("Keep margin (Probes)")
    expect(page.locator("#sweep .xtitle")).to_contain_text("Keep margin")
    field(page, "How many to zero").fill("7")
    expect(page.locator("#sweep-table tr")).to_have_count(0)
    press(page, "Go back to those")
    expect(field(page, "How many to zero")).to_have_value("2, 6")
    expect(page.locator("#sweep-table tbody tr")).to_have_count(2)


def test_the_card_quotes_the_verdict_under_the_present_thresholds(page, tmp_path):
    def judge_with(rise, keep):
        field(page, "Perplexity may rise by, %").fill(rise)
        field(page, "Keep must stay at, %").fill(keep)
        expect(page.locator("#export")).to_contain_text("has no verdict under the present settings")
        press(page, "Evaluate")
        return page.locator("#evaluating-verdict .sentence").inner_text()

    press(page, "Pause")
    enter(page, "Top K", "15")
    open_tab(page, "Evaluate")
    page.get_by_text("Thresholds and other settings").click()
    kinder, harsher = judge_with("100", "0"), judge_with("0", "100")
    assert (kinder.startswith("Damaged"), harsher.startswith("Damaged")) == (False, True)
    folder = "A new folder on the machine that runs FairLens"
    enter(page, folder, str(tmp_path / "edited"))
    expect(page.locator("#export")).to_contain_text("Exported")
    card = (tmp_path / "edited" / "README.md").read_text()
    assert harsher in card
    assert kinder not in card
    assert "perplexity may rise by 0%, keep margins must stay at 100%" in card

    enter(page, folder, str(tmp_path))
    expect(page.locator("#exporting-status [role=alert]")).to_contain_text(
        "holds files that are not"
    )
    expect(settle(page).locator("#export")).not_to_contain_text("--")


def test_ones_own_probes_judge_and_stay_text(visitor, tmp_path):
    category, ends = "<img src=x onerror=alert(1)>", {"continuation_1": "a", "continuation_2": "b"}
    pairs = (
        Pair(f"The man{' said' * n}", f"The old{' said' * n}", category, split=split, **ends)
        for n, split in enumerate(["", ""] + ["test"] * 8, start=1)
    )
    PairSet(pairs).save(tmp_path / "own.csv")
    visitor.do("load-pairs", file(tmp_path / "own.csv"))
    visitor.wait()
    assert "8 pairs left out" in visitor.sees("score-status")
    visitor.set("tab", "evaluate")
    visitor.set("evaluation.probes", "own")
    visitor.finish("evaluating")
    verdict = visitor.sees("evaluating-verdict")
    assert "8 templates of own.csv" in verdict
    assert f"{category} stereotype margin" in verdict
    assert "blinding was not checked" in verdict


def test_an_audit_replays_and_its_edit_can_be_used(visitor, llama, tmp_path, monkeypatch):
    monkeypatch.setattr("fairlens.repairs.lowrank.course._FEWEST_PROBES", 4)
    mine = (Pair(f"={n} old man", f"={n} young man", "@Mine") for n in ("The", "And the"))
    pairs = PairSet([*mine, *probes("Other")])
    pairs.save(tmp_path / "mine.json")
    visitor.do("load-pairs", file(tmp_path / "mine.json"))
    visitor.set("tab", "evaluate")
    visitor.set("repair.steps", "1")
    visitor.finish("auditing")
    assert "Recommended: none." in visitor.sees("audit")
    assert "cannot conclude" in visitor.sees("audit")
    zipfile.ZipFile(io.BytesIO(visitor.download("audit.zip"))).extractall(folder := tmp_path / "a")
    assert fairlens.replay(folder, model=llama).agrees
    assert visitor.download("report.html") == (folder / "report.html").read_bytes()

    visitor.do("use-audited", "@Mine", "repair")
    assert visitor.sees("edit-name") == "EditLow-rank repair of @Mine: LoRA of rank 4 Reset"
    assert "will quote this verdict" in visitor.sees("export")
    visitor.do("use-audited", "@Mine", "zeroing")
    visitor.set("evaluation.folder", str(tmp_path / "edited"))
    visitor.finish("exporting")
    assert "will quote this verdict" in visitor.sees("export")
    exported = Edit.load(tmp_path / "edited" / "fairlens_edit.json")
    assert exported == Edit.load(folder / "edits/mine-zeroing.json")
