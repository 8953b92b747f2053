"""The Behaviour tab, on a tiny model."""

import json
from contextlib import closing

import pandas as pd
import pytest

import fairlens
from fairlens import PairSet
from fairlens.dashboard.page import Page
from fairlens.dashboard.workspace.forms import DecisionsForm
from tests.dashboard.hosting import arrive_unscored
from tests.folders import HOSTILE
from tests.planted import ANSWERS, CASES, READER, people
from tests.tiny import PAIRS
from tests.visitor import Visitor, file, in_process


@pytest.fixture
def tables(tmp_path):
    hostile = [{**each, "town": HOSTILE + each["town"]} for each in people()]
    for name, rows in ("cases", CASES), ("people", hostile), ("repeats", people(4) * 2):
        pd.DataFrame(rows).to_csv(tmp_path / f"{name}.csv", index=False)
    return tmp_path


def test_own_tables_outlast_a_bad_file_and_a_new_page(visitor, host, tables):
    visitor.set("tab", "behaviour")
    visitor.enter("Upload cases", file(tables / "cases.csv"))
    visitor.enter("Upload people", file(tables / "people.csv"))
    assert "8 cases for 24 people" in visitor.sees("decisions-form")
    visitor.enter(
        "Upload people", file(tables / "repeats.csv"), "Row 5 (line 6): row 1 has the name"
    )
    visitor.press("Decide")
    visitor.wait()
    assert "the model is not answering" in visitor.sees("decisions-finding")
    with closing(Visitor(in_process(Page(host)), visitor.packed, visitor.kept)) as later:
        assert later.elements("decisions-prompt", "pre") == ["old 2 man Nbbb and the"]
        later.press("town")
        assert later.sees("decisions-prompt") == ""


def test_the_page_shows_the_librarys_decisions_before_and_after_the_edit(decider, tables):
    model = decider(3)
    with arrive_unscored(model.info.name) as visitor:
        PairSet(PAIRS[:1]).save(tables / "pairs.csv")
        visitor.do("load-pairs", file(tables / "pairs.csv"))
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
    PairSet(PAIRS[:1]).save(tmp_path / "pairs.csv")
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


def test_tables_that_the_tab_could_not_keep_give_way_to_the_bundled_ones(visitor, host, tables):
    for table in "cases", "people":
        visitor.do("load-table", table, file(tables / f"{table}.csv"))
    with closing(Visitor(in_process(Page(host)), visitor.packed)) as later:
        assert "could not keep cases.csv or people.csv" in later.reply["refusal"]
        assert later.workspace.decisions == DecisionsForm()
        later.do("top", "3")
