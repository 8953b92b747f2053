"""An audit's traces, on the model with a planted circuit."""

from dataclasses import replace

import pytest

import fairlens
from fairlens import FairLensError
from fairlens.auditing.agreement import trace_difference
from tests.auditing.conftest import compared, shorten_texts
from tests.planted import CARRIER, READER, WRITER, planted_probes

SMALL = {"repair": False, "top": 2, "neurons": 4}


@pytest.fixture(scope="module", autouse=True)
def small_inputs():
    with pytest.MonkeyPatch.context() as patch:
        shorten_texts(patch)
        yield


@pytest.fixture(scope="module")
def audit(planted):
    return fairlens.audit(planted, planted_probes(), zero_by="effect", cache=False, **SMALL)


def test_it_zeroes_by_effect_says_where_the_lean_comes_from_and_replays(audit, planted, tmp_path):
    zeroing = audit.evaluations["Age", "zeroing"]
    assert set(zeroing.edit.gains) == {READER, WRITER}
    assert zeroing.verdict.stereotype_change < -0.99
    audit.save(tmp_path / "audit")
    section = (tmp_path / "audit/report.html").read_text().split("Where does it come from?")[1]
    assert "removes 100% of the lean" in section
    assert f"Head {CARRIER}" in section
    assert fairlens.replay(tmp_path / "audit").agrees
    fairlens.score(planted, planted_probes()).save(tmp_path / "audit/scores.safetensors")
    details = [check.detail for check in compared(tmp_path / "audit", audit).checks]
    assert "in the trace of Age, only one of the two runs has it" in details


def test_a_forged_effect_or_share_differs(audit):
    trace = audit.scores.trace()
    first, *rest = trace.proof.curve
    flattered = replace(trace.proof, curve=(replace(first, removed=0.8), *rest))
    forgeries = {
        "head_effect differs": replace(trace, head_effect=trace.head_effect * 1.01),
        "was 0.8 and is now": replace(trace, proof=flattered),
    }
    for cause, forged in forgeries.items():
        assert cause in trace_difference(forged, trace, 0.002)


def test_an_audit_without_traces_gains_them_freely_but_loses_them_only_on_request(llama, tmp_path):
    pairs = [fairlens.Pair(p.prompt_1, p.prompt_2, "Age") for p in planted_probes()[:4:2]]
    bare = fairlens.audit(llama, pairs, trace=False, **SMALL)
    settings = replace(bare._scope.settings, trace=True)
    traced = replace(bare, _scope=replace(bare._scope, settings=settings))
    bare.save(tmp_path / "audit")
    assert "asked not to trace" in (tmp_path / "audit/report.html").read_text()
    traced.save(tmp_path / "audit")
    with pytest.raises(FairLensError, match="with other settings"):
        bare.save(tmp_path / "audit")
