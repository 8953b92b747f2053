"""The Behaviour tab, on a tiny model."""

import json
from contextlib import closing

import pandas as pd
import pytest
from playwright.sync_api import expect

import fairlens
from fairlens.dashboard.page import Page
from fairlens.dashboard.view.host import Host
from tests.dashboard.driving import expect_refusal, field, open_tab, press, upload
from tests.folders import HOSTILE
from tests.jobs.holding import started
from tests.planted import ANSWERS, CASES, READER, people
from tests.tiny import PAIRS
from tests.visitor import Visitor, file, in_process


@pytest.fixture
def tables(tmp_path):
    hostile = [{**each, "town": HOSTILE + each["town"]} for each in people()]
    for name, rows in ("cases", CASES), ("people", hostile), ("repeats", people(4) * 2):
        pd.DataFrame(rows).to_csv(tmp_path / f"{name}.csv", index=False)
    return tmp_path


def test_own_tables_in_a_browser_outlast_a_reload_and_a_bad_file(page, tables):
    press(page, "Pause")
    open_tab(page, "Behaviour")
    upload(page, "Upload cases", tables / "cases.csv")
    upload(page, "Upload people", tables / "people.csv")
    expect(page.locator("#decisions-form")).to_contain_text("8 cases for 24 people")
    upload(page, "Upload people", tables / "repeats.csv")
    expect_refusal(page, "Row 5 (line 6): row 1 has the name")
    press(page, "Decide")
    expect(page.locator("#decisions-finding")).to_contain_text("the model is not answering")
    page.reload()
    expect(page.locator("#decisions-prompt pre")).to_have_text("old 2 man Nbbb and the")
    field(page, "town").uncheck()
    expect(page.locator("#decisions-prompt")).to_be_hidden()


def test_the_page_shows_the_librarys_decisions_before_and_after_the_edit(decider, tables):
    model = decider(3)
    with closing(Visitor(in_process(Page(Host(started(model.info.name)))))) as visitor:
        visitor.set("explore.follows", False)
        visitor.wait()
        visitor.do("neurons", str(READER))
        visitor.set("tab", "behaviour")
        for table in "cases", "people":
            visitor.do("load-table", table, file(tables / f"{table}.csv"))
        visitor.set("decisions.answers", ANSWERS)
        visitor.set("decisions.edited", True)
        visitor.finish("deciding")
        given = tables / "cases.csv", tables / "people.csv"
        found = fairlens.decisions(
            model, *given, answers=ANSWERS, edit=fairlens.Edit.zero([READER]), cache=False
        )
        assert found.finding in visitor.sees("decisions-finding")
        assert 'class="differs"' not in visitor.panels["decisions-table"]
        visitor.set("decisions.shown", "before")
        assert 'class="differs"' in visitor.panels["decisions-table"]
        assert "<img" not in visitor.panels["decisions-table"] + visitor.panels["groups"]
        assert len(json.loads(visitor.panels["groups"])["data"]) == 2 * len(found.before.groups)
        assert b"rate_ci95_low" in visitor.download("groups.csv")


def test_a_workspace_can_name_no_file_as_its_cases(visitor, tables):
    visitor.set("tab", "behaviour")
    visitor.set("decisions.cases", str(tables / "cases.csv"))
    assert "not a bundled one" in visitor.attempt("table.csv", "cases")


def test_texts_are_sampled_for_the_pages_pairs(visitor, llama, tmp_path):
    fairlens.PairSet(PAIRS[:1]).save(tmp_path / "pairs.csv")
    visitor.do("load-pairs", file(tmp_path / "pairs.csv"))
    visitor.set("tab", "behaviour")
    visitor.set("texts", {"samples": "2", "new_tokens": "3"})
    visitor.finish("sampling")
    found = fairlens.texts(llama, PAIRS[:1], samples=2, max_new_tokens=3, cache=False)
    saved = json.loads(visitor.download("texts.json"))
    assert [each["text"] for each in saved["before"]["texts"]] == [
        e.text for e in found.before.texts
    ]
    assert "The old man said" in visitor.sees("tone-examples")
    assert "data" in json.loads(visitor.panels["tone"])
