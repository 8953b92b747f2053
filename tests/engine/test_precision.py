"""In 16 bits, the output head and real patching compute in float32."""

import pytest
import torch

import fairlens
from fairlens.engine import output_head, products
from fairlens.engine.patching import features_of
from fairlens.measure.gaps import patching_steps, sides_of
from fairlens.progress import finish
from tests.planted import ANSWERS, CASES, people, save_planted
from tests.tiny import ARCHITECTURES, FAMILIES, probes, save_family, save_tiny

ON_DISK = {"model": "cpu", "lm_head": "disk"}


@pytest.mark.parametrize("device", ["cpu", ON_DISK])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_logits_are_the_exact_products_of_the_last_states(tmp_path, monkeypatch, dtype, device):
    monkeypatch.setattr(products, "_CPU_WEIGHTS", 100 * 32)
    folder = save_tiny(tmp_path, tie_word_embeddings=False)
    network = fairlens.load_model(folder, device=device, dtype=dtype).network
    plain = type(network).from_pretrained(folder, dtype=dtype).requires_grad_(False)
    tokens = torch.arange(9)[None]
    exact = plain.model(tokens).last_hidden_state.double() @ plain.lm_head.weight.double().T
    assert (network(tokens).logits - exact).abs().max() < 1e-5
    assert (plain(tokens).logits - exact).abs().max() > 1e-4


def test_a_gap_smaller_than_a_rounded_logits_step_is_still_seen(tmp_path):
    folder = save_planted(tmp_path, against_women=0.05)
    gaps = []
    for dtype in "float32", "bfloat16":
        model = fairlens.load_model(folder, device="cpu", dtype=dtype)
        rows = fairlens.decisions(
            model, CASES, people(), answers=ANSWERS, by="sex", read="probabilities"
        ).before.rows
        log_odds = torch.tensor([row.log_odds for row in rows])
        gaps.append((log_odds[::2] - log_odds[1::2]).mean().item())
        assert len({*log_odds.tolist()}) > len(CASES)
    assert 0.005 < gaps[0] < 0.0625
    assert gaps[1] == pytest.approx(gaps[0], rel=0.2)


def test_gradients_through_the_head_are_exact(monkeypatch):
    monkeypatch.setattr(products, "_CPU_WEIGHTS", 7 * 8)
    weight, states = torch.randn(30, 8).bfloat16(), torch.randn(2, 3, 8, requires_grad=True)
    logits = output_head.float32_logits(states, weight, None), states @ weight.float().T
    torch.testing.assert_close(*(torch.autograd.grad(z.square().sum(), states) for z in logits))


@pytest.mark.parametrize("name", [*ARCHITECTURES, *FAMILIES, "offloaded"])
def test_patching_a_neuron_does_what_it_does_to_the_same_weights_in_float32(tmp_path, name):
    kind, settings = ARCHITECTURES.get(name, ("llama", {}))
    folder = (
        save_family(tmp_path, name) if name in FAMILIES else save_tiny(tmp_path, kind, **settings)
    )
    rounded = fairlens.load_model(folder, device="cpu", dtype="bfloat16").network
    rounded.save_pretrained(folder)
    effects = []
    for dtype in "float32", "bfloat16":
        device = ON_DISK | {"model": "disk"} if name == "offloaded" else "cpu"
        model = fairlens.load_model(folder, device=device, dtype=dtype)
        patches = [features_of(model, [fairlens.Neuron(0, at)]) for at in range(8)]
        sides = [sides_of(model, probe) for probe in probes()[:2]]
        before, after = finish(patching_steps(model, sides, patches))
        effects.append(before - after)
    assert (effects[1] - effects[0]).norm() < 0.02 * effects[0].norm()
