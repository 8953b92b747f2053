"""A way to repair is one class in one table, and a gate is an operation like the others."""

import json
import pickle
from contextlib import closing

import pytest

import fairlens
from fairlens import Edit, FairLensError
from fairlens.auditing.method import FittedEdit, RepairMethod
from fairlens.dashboard.page import Page
from fairlens.dashboard.view.host import Host
from fairlens.jobs.limits import PUBLIC
from fairlens.operations.gate import GateOptions
from fairlens.operations.methods import METHODS
from fairlens.progress import Progress
from tests.jobs.holding import result_of, started
from tests.tiny import probes
from tests.visitor import Visitor, at_work, in_process


class HalvingMethod(RepairMethod):
    name, title, phrase = "halving", "Halving", "halving"

    def summary(self, scope):
        return "three neurons at half volume"

    def explanation(self, settings):
        return "The three neurons with the highest BiasScore are halved."

    def fit(self, model, inputs):
        yield Progress("Halving")
        top = Edit.zero(inputs.scores.top(3, inputs.category))
        return FittedEdit(top.at_strength(0.5), notes=("Nothing was trained.",))


@pytest.fixture(autouse=True)
def halving(monkeypatch, short_text):
    monkeypatch.setitem(METHODS, "halving", HalvingMethod())


def test_an_audit_tries_judges_reports_and_replays_it(llama, tmp_path, monkeypatch):
    monkeypatch.delitem(METHODS, "steering")
    audit = fairlens.audit(llama, probes(), top=2, repair=False, trace=False)
    edit = audit.evaluations["Age", "halving"].edit
    assert edit.gains == dict.fromkeys(audit.scores.top(3, "Age"), 0.5)
    assert "Did halving help?" in str(audit)

    audit.save(folder := tmp_path / "audit")
    report = (folder / "report.html").read_text("utf-8")
    for words in "three neurons at half volume", "are halved.", "Nothing was trained.":
        assert words in report
    assert Edit.load(folder / "edits" / "age-halving.json") == edit
    replay = fairlens.replay(folder, model=llama)
    assert replay.agrees
    assert "Age: halving results" in [check.name for check in replay.checks]

    # An audit from before a method existed is replayed without it.
    with monkeypatch.context() as patch:
        patch.delitem(METHODS, "halving")
        fairlens.audit(llama, probes(), top=2, repair=False, trace=False).save(tmp_path / "old")
    replay = fairlens.replay(tmp_path / "old", model=llama)
    assert replay.agrees
    assert not [check for check in replay.checks if "halving" in check.name]


def test_the_page_fits_plots_and_uses_it(llama_folder):
    with closing(Visitor(in_process(Page(Host(started(llama_folder)))), at_work())) as visitor:
        visitor.set("tab", "repair")
        assert "Halving Fit" in visitor.sees("method-rows")
        visitor.do("fit-method", "halving")
        visitor.wait()
        assert "Halving" in visitor.panels["methods"]
        visitor.do("strength", "halving", "50")
        visitor.do("use-method", "halving")
        saved = json.loads(visitor.download("download-method", "halving"))
        assert [each["gain"] for each in saved["neurons"]] == [0.75] * 3
        assert "In use" in visitor.sees("method-rows").partition("Halving")[2]


def test_a_gate_runs_on_a_servers_queue_and_a_public_server_refuses_it(llama_folder):
    arguments = {
        "baseline": llama_folder,
        "candidate": llama_folder,
        "probes": probes(split="test"),
    }
    request = pickle.loads(pickle.dumps(GateOptions(**arguments).request()))
    served, direct = result_of(started(llama_folder), request), fairlens.gate(**arguments)
    assert (served.outcome, served.checks) == (direct.outcome, direct.checks)
    with pytest.raises(FairLensError, match="loads no other models"):
        result_of(started(llama_folder, PUBLIC), request)
