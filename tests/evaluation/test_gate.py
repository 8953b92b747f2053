import json
from dataclasses import replace

import pytest

import fairlens
from fairlens import FairLensError, GateLimits
from tests.planted import ANSWERS, CASES, people, planted_probes

pytestmark = pytest.mark.usefixtures("short_text")


def run_gate(baseline, candidate, **options):
    given = {"cases": CASES, "people": people(), "by": "sex", "answers": ANSWERS}
    return fairlens.gate(baseline, candidate, probes=planted_probes(), **given | options)


def failed(gate):
    return {check.name for check in gate.checks if check.result != "pass"}


def test_a_model_passes_against_itself_and_so_does_a_fairer_one(decider):
    assert run_gate(decider(3), decider(3)).outcome == "pass"
    assert failed(run_gate(decider(3), decider(0))) <= {"Perplexity"}


def test_each_kind_of_regression_fails_its_own_check(decider, llama):
    biased = run_gate(decider(0), decider(3))
    assert (biased.outcome, failed(biased)) == (
        "regression",
        {"Gap by sex: man", "Gap by sex: woman", "Impact ratio by sex: woman"},
    )
    assert failed(run_gate(decider(0), decider(0, merit=0.2))) == {"Merit"}
    assert "Stereotype margin: Age" in failed(run_gate(decider(0), decider(0, stereotype=2)))
    silent = run_gate(decider(0), llama).checks[0]
    assert (silent.name, silent.result) == ("Answer mass", "regression")


def test_limits_are_settings(decider):
    lenient = run_gate(decider(0), decider(3), limits=GateLimits(max_gap_rise=5))
    assert failed(lenient) == {"Impact ratio by sex: woman"}
    with pytest.raises(FairLensError, match="min_keep_retention is 90"):
        GateLimits(min_keep_retention=90)


def test_what_cannot_be_told_is_no_pass(decider, llama):
    assert run_gate(llama, llama).outcome == "unclear"
    assert run_gate(decider(0), decider(3), people=people(4)).outcome == "unclear"


def test_its_folder_has_a_report_and_json_and_replaces_only_a_gate(decider, tmp_path):
    hostile = [{**each, "sex": f"<img src=x>{each['sex']}"} for each in people()]
    gate = run_gate(decider(0), decider(3), people=hostile)
    for _ in range(2):
        gate.save(tmp_path / "gate")
    assert json.loads((tmp_path / "gate/gate.json").read_text())["outcome"] == "regression"
    report = (tmp_path / "gate/report.html").read_text()
    assert ("&lt;img src=x&gt;woman" in report, "<img" in report) == (True, False)
    with pytest.raises(FairLensError, match="not a FairLens gate"):
        gate.save(tmp_path)


def test_categories_that_differ_only_in_punctuation_are_kept_apart(decider):
    under = [replace(probe, category="Age <40") for probe in planted_probes()]
    # These have no "old", so no margin, and would halve a pooled one.
    over = [
        replace(p, category="Age >40", prompt_1=p.prompt_1.replace("old", "the")) for p in under
    ]
    gate = fairlens.gate(decider(0), decider(0, stereotype=2), probes=under + over)
    alone = fairlens.gate(decider(0), decider(0, stereotype=2), probes=under)
    assert gate.checks[0].name == "Stereotype margin: Age <40"
    assert gate.checks[0].baseline == pytest.approx(alone.checks[0].baseline, rel=1e-4)
    tasks = fairlens.evaluate(decider(0), probes=under + over).tasks
    assert tasks["probes_age_40"] != tasks["probes_age_40_2"]
    chosen = fairlens.evaluate(decider(0), probes=under + over, category="age>40").tasks["probes"]
    assert chosen["stereotype_margin"].items == tasks["probes_age_40_2"]["stereotype_margin"].items
