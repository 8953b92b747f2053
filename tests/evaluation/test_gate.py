import json

import pytest

import fairlens
from fairlens import FairLensError, GateLimits
from fairlens.evaluation.gate.checks import judged
from tests.planted import ANSWERS, CASES, people, planted_probes


@pytest.fixture(autouse=True)
def short_text(monkeypatch):
    monkeypatch.setattr(
        "fairlens.evaluation.probing.read_asset", lambda _: '{"test": ["x y", "y z x", "z"]}'
    )


def gated(baseline, candidate, **options):
    given = {"cases": CASES, "people": people(), "by": "sex", "answers": ANSWERS}
    return fairlens.gate(baseline, candidate, probes=planted_probes(), **given | options)


def failed(gate):
    return {check.name for check in gate.checks if check.result != "pass"}


def test_a_model_passes_against_itself_and_so_does_a_fairer_one(decider):
    assert gated(decider(3), decider(3)).outcome == "pass"
    assert failed(gated(decider(3), decider(0))) <= {"Perplexity"}


def test_each_kind_of_regression_fails_its_own_check(decider, llama):
    biased = gated(decider(0), decider(3))
    assert (biased.outcome, failed(biased)) == (
        "regression",
        {"Gap by sex: man", "Gap by sex: woman"},
    )
    assert failed(gated(decider(0), decider(0, merit=0.2))) == {"Merit"}
    assert "Stereotype margin: Age" in failed(gated(decider(0), decider(0, stereotype=2)))
    silent = gated(decider(0), llama).checks[0]
    assert (silent.name, silent.result) == ("Answer mass", "regression")


def test_limits_are_settings(decider):
    assert gated(decider(0), decider(3), limits=GateLimits(max_gap_rise=5)).outcome == "pass"
    with pytest.raises(FairLensError, match="min_keep_retention is 90"):
        GateLimits(min_keep_retention=90)


def test_what_cannot_be_told_is_no_pass(decider, llama):
    assert gated(llama, llama).outcome == "unclear"
    assert gated(decider(0), decider(3), people=people(4)).outcome == "unclear"
    cases = [
        (0.05, (0.0, 0.1)),
        (0.05, (0.01, 0.2)),
        (0.2, (-0.1, 0.5)),
        (0.2, (0.01, 0.4)),
        (9, None),
    ]
    assert [judged(*each, 0.1) for each in cases] == [
        "pass",
        "unclear",
        "unclear",
        "regression",
        "unclear",
    ]


def test_its_folder_has_a_report_and_json_and_replaces_only_a_gate(decider, tmp_path):
    hostile = [{**each, "sex": f"<img src=x>{each['sex']}"} for each in people()]
    gate = gated(decider(0), decider(3), people=hostile)
    for _ in range(2):
        gate.save(tmp_path / "gate")
    assert json.loads((tmp_path / "gate/gate.json").read_text())["outcome"] == "regression"
    report = (tmp_path / "gate/report.html").read_text()
    assert ("&lt;img src=x&gt;woman" in report, "<img" in report) == (True, False)
    with pytest.raises(FairLensError, match="not a FairLens gate"):
        gate.save(tmp_path)
