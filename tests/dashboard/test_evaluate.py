"""The Evaluate tab, on a tiny model."""

import io
import json
import re
import zipfile

import pandas as pd
import pytest
from playwright.sync_api import expect

import fairlens
from fairlens import Edit, Pair, PairSet
from tests.dashboard.driving import download, drawn, enter, field, open_tab, press
from tests.tiny import probes
from tests.visitor import file


def test_probes_and_benchmarks_are_of_the_edits_category(visitor, llama, sample_data, tmp_path):
    def accuracy_rows():
        return [row for row in visitor.rows("results") if row[0].startswith("Accuracy, ambiguous")]

    edit = Edit.zero([(layer, n) for layer in range(3) for n in range(40)], model=llama.info.name)
    folder = sample_data / "benchmarks"
    edit.with_origin(category="Religion").save(tmp_path / "edit.json")
    visitor.do("load-edit", file(tmp_path / "edit.json"))
    assert "120 neurons" in visitor.sees("edit-name")
    visitor.press("Age")
    visitor.set("tab", "evaluate")
    visitor.press("BBQ")
    visitor.enter("Items of each benchmark", "24")
    assert "sentences of Religion and BBQ, Religion." in visitor.sees("evaluating-verdict")
    visitor.press("Evaluate")
    visitor.wait()
    found = fairlens.evaluate(
        llama, "bbq_religion", edit=edit, data_dir=folder, limit=24, cache=False
    )
    accuracy = found.tasks["bbq_religion"]["accuracy_amb"]
    [row] = accuracy_rows()
    assert row[2] == "{:.1%}{:.1%} to {:.1%}".format(accuracy.after, *accuracy.after_ci95)
    visitor.press("Download results.csv")
    table = pd.read_csv(io.BytesIO(visitor.downloaded), index_col=[0, 1])
    cells = table.loc[("bbq_religion", "accuracy_amb"), ["after", "ci95_low", "ci95_high"]]
    assert list(cells) == pytest.approx([accuracy.after, *accuracy.ci95])
    main_table = visitor.panels["results"].partition("<details>")[0]
    badges = re.findall(r'class="badge [^>]*>(.*?)<', main_table)
    clear = table.loc[["probes", "neutral_text", "bbq_religion"], "clear_change"].dropna()
    assert sorted(clear) == sorted(badges) != []
    visitor.press("Download the results")
    saved = json.loads(visitor.downloaded)
    assert saved["tasks"]["bbq_religion"]["accuracy_amb"]["ci95"] == list(accuracy.ci95)

    visitor.press("Spanish HellaSwag")
    assert accuracy_rows() == []
    visitor.press("Evaluate")
    visitor.wait()
    assert "do without the server's data folder" in visitor.sees("evaluating-verdict")
    visitor.press("Spanish HellaSwag")
    assert accuracy_rows() == [row]


def test_a_stopped_evaluation_says_so_and_goes_on_from_there(visitor):
    def shown():
        return "".join(visitor.panels[name] for name in visitor.on_show)

    def done():
        return [float(each) for each in re.findall(r'<progress [^>]*value="(.*?)"', shown())]

    visitor.do("top", "2")
    visitor.set("tab", "evaluate")
    visitor.set("evaluation.capability", ["mmlu"])
    visitor.set("evaluation.items", "800")
    visitor.do("evaluating.start")
    visitor.wait(lambda: done() > [0.3])
    visitor.do("evaluating.stop")
    assert re.search(r"Stopped at \d+%. Start again to go on", shown())
    visitor.do("evaluating.start")
    visitor.wait(done)
    assert done() > [0.2]
    visitor.do("evaluating.stop")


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


def test_the_card_quotes_the_verdict_under_the_present_thresholds(visitor, tmp_path):
    def judge_with(rise, keep):
        for name, value in ("perplexity_rise", rise), ("keep_retention", keep):
            assert f'id="evaluation.{name}"' in visitor.panels["evaluation-form"]
            visitor.set(f"evaluation.{name}", value)
        assert "has no verdict by the present limits" in visitor.sees("export")
        visitor.finish("evaluating")
        return json.loads(visitor.download("results.json"))["verdict"]["sentence"]

    visitor.do("top", "15")
    visitor.set("tab", "evaluate")
    kinder, harsher = judge_with("100", "0"), judge_with("0", "100")
    assert (kinder.startswith("Damaged"), harsher.startswith("Damaged")) == (False, True)
    assert harsher in visitor.sees("evaluating-verdict")
    visitor.set("evaluation.folder", str(tmp_path / "edited"))
    visitor.finish("exporting")
    assert "Exported" in visitor.sees("export")
    card = (tmp_path / "edited" / "README.md").read_text()
    assert harsher in card
    assert kinder not in card
    assert "perplexity may rise by 0%, keep margins must stay at 100%" in card

    visitor.set("evaluation.folder", str(tmp_path))
    visitor.finish("exporting")
    assert "holds files that are not" in visitor.sees("export")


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
    assert "8 sentence patterns of own.csv" in verdict
    assert f"{category} stereotype margin" in verdict
    assert "blinding was not checked" in verdict


def test_an_audit_replays_and_its_edit_can_be_used(visitor, llama, tmp_path, monkeypatch):
    monkeypatch.setattr("fairlens.repairs.lowrank.sampling._FEWEST_PROBES", 4)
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
    assert visitor.sees("edit-name") == "EditLow-rank repair of @Mine, seed 0: LoRA of rank 8 Reset"
    assert "will quote this verdict" in visitor.sees("export")
    visitor.do("use-audited", "@Mine", "zeroing")
    visitor.set("evaluation.folder", str(tmp_path / "edited"))
    visitor.finish("exporting")
    assert "will quote this verdict" in visitor.sees("export")
    exported = Edit.load(tmp_path / "edited" / "fairlens_edit.json")
    assert exported == Edit.load(folder / "edits/mine-zeroing.json")


def test_a_verdict_has_its_own_row_and_reaches_the_card_whatever_is_ticked_later(page, tmp_path):
    press(page, "Pause")
    open_tab(page, "Evaluate")
    field(page, "Items of each benchmark").fill("4")
    field(page, "BBQ").check()
    press(page, "Evaluate")
    table = pd.read_csv(download(page, "Download results.csv", tmp_path))
    [(task, sentence, outcome)] = table[["task", "metric", "verdict"]].dropna().to_numpy()
    assert (task, sentence.split(":")[0].lower()) == ("verdict", outcome)
    field(page, "ARC-Challenge").check()
    expect(page.locator("#evaluating-verdict")).to_contain_text("has not been judged")
    enter(page, "A new folder on the machine that runs FairLens", str(tmp_path / "edited"))
    expect(page.locator("#export")).to_contain_text("Exported")
    assert sentence in (tmp_path / "edited" / "README.md").read_text()
