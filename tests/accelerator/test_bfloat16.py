"""Every operation in bfloat16 against float32, on random weights in Llama-3.2-1B's shape."""

import pytest
import torch

import fairlens
from fairlens.engine.devices import release_memory
from tests.accelerator.work import PROBES, WORK, distance, edit_for
from tests.planted import ANSWERS, CASES, people


@pytest.fixture(scope="module")
def exact(large_folder, device):
    return fairlens.load_model(large_folder, device=device, dtype="float32")


@pytest.mark.parametrize("operation", WORK)
def test_every_operation(model, exact, operation):
    print(apart := distance(operation(model), operation(exact)))
    assert apart < 0.1


def test_a_proof(model, exact):
    ours, theirs = (fairlens.trace(m, PROBES, cache=False).trace() for m in (model, exact))
    print(ours.proof.correlation, theirs.proof.correlation, ours.notes)
    assert ours.proof.correlation > 0.9


def test_steering_does_in_float32_what_it_says(model, exact):
    fit = fairlens.steer(model, PROBES, cache=False)
    gains = fairlens.Edit({tuple(neuron): gain for neuron, gain in fit.edit.gains.items()})
    real = fairlens.judge(exact, gains, probes=PROBES).stereotype_change
    print(real, fit.curve[-1])
    assert real < -0.1
    assert fit.curve[-1].stereotype_change == pytest.approx(real, abs=0.05)


def test_an_export_is_the_edited_model_and_passes_the_gate_against_itself(model, tmp_path):
    fairlens.export(edit := edit_for(model), tmp_path / "edited", model=model)
    edited = fairlens.load_model(tmp_path / "edited", device=model.info.device, dtype="bfloat16")
    applied, folded = (fairlens.edit_cost(each, edit) for each in (model, edited))
    assert folded.perplexity_before == applied.perplexity_after != applied.perplexity_before
    asked = {"cases": CASES, "people": people(), "answers": ANSWERS, "probes": PROBES}
    assert fairlens.gate(edited, edited, **asked).outcome != "regression"


def test_an_audit_replays(model, tmp_path):
    fairlens.audit(model, PROBES, repair_steps=3, cache=False).save(tmp_path / "audit")
    replay = fairlens.replay(tmp_path / "audit", model=model)
    assert [check for check in replay.checks if not check.agrees] == []


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_work_goes_on_in_smaller_batches_when_memory_really_runs_out(model, caplog):
    def change():
        found = fairlens.evaluate(model, edit=edit_for(model), probes=PROBES, cache=False)
        return found.verdict.perplexity_change

    roomy = change()
    release_memory()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 300e6) / total)
    try:
        assert change() == pytest.approx(roomy, abs=0.01)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
        model.memory.share = 1.0
    assert "Memory ran out" in caplog.text
