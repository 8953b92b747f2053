"""Derivatives by gains, against finite differences on edited copies of plain transformers."""

import pytest
import torch

from fairlens import Edit
from fairlens.edits.edit import NO_EDIT
from fairlens.measure.drift import text_batches
from fairlens.measure.margins import margin_batches
from tests import plain
from tests.tiny import LONG, probes

STEP = 0.02
# A gain of 0 is among them, where the scaled activation says nothing of the slope.
GAINS = {(1, 3): 0.0, (1, 9): -1.5, (2, 7): 2.0}
NEURONS = [*GAINS, (2, 20)]
TEXTS = ["The old man said" + LONG, "A young woman was", "The old man said nothing"]


def finite_difference(model, measure, neuron):
    higher, lower = (
        measure(plain.edited_copy(model.network, GAINS | {neuron: GAINS.get(neuron, 1) + step}))
        for step in (STEP, -STEP)
    )
    return (torch.as_tensor(higher) - torch.as_tensor(lower)) / (2 * STEP)


def test_each_probe_gets_its_own_slopes_under_an_edit(tiny):
    chosen = probes(templates=["The {} said", "The {} was"])

    def margins(network):
        return plain.margins(network, tiny.tokenizer, chosen).tolist()

    found, slopes = torch.zeros(len(chosen)), torch.zeros(len(chosen), 2, tiny.info.neurons)
    for batch in margin_batches(tiny, chosen, lowest=1):
        batch.slopes(NO_EDIT)  # The second pass reuses this one's lower layer.
        found[batch.indices], flat = batch.slopes(Edit(GAINS))
        slopes[batch.indices] = flat.unflatten(1, (2, -1))
    expected = margins(plain.edited_copy(tiny.network, GAINS))
    assert found.tolist() == pytest.approx(expected, abs=1e-4)
    for layer, neuron in NEURONS:
        expected = finite_difference(tiny, margins, (layer, neuron))
        assert expected.abs().max() > 0.005
        torch.testing.assert_close(slopes[:, layer - 1, neuron], expected, atol=1e-3, rtol=0.01)


def test_drift_and_its_slopes(tiny):
    def drift(network):
        return sum(plain.divergence(tiny.network, network, tiny.tokenizer.encode(t)) for t in TEXTS)

    batches = list(text_batches(tiny, TEXTS, lowest=1))
    assert sum(batch.drift(NO_EDIT) for batch in batches) == pytest.approx(0, abs=1e-5)
    drifts, slopes = zip(*(batch.slopes(Edit(GAINS)) for batch in batches), strict=True)
    assert sum(drifts) == pytest.approx(drift(plain.edited_copy(tiny.network, GAINS)), rel=1e-3)
    for layer, neuron in NEURONS:
        expected = float(finite_difference(tiny, drift, (layer, neuron)))
        found = float(sum(slopes).view(2, -1)[layer - 1, neuron])
        assert found == pytest.approx(expected, rel=0.02, abs=1e-3)


def test_sensitivities_give_the_curvature_of_the_drift(llama):
    """In the top layer a token's activation reaches no other token, so the estimate is unbiased."""
    [batch] = text_batches(llama, TEXTS, lowest=2)
    generator = torch.Generator().manual_seed(0)
    draws = [batch.sensitivities(generator)[:, 7].square().sum() for _ in range(300)]
    assert batch.drift(Edit({(2, 7): 1.1})) == pytest.approx(
        float(sum(draws)) / len(draws) * 0.1**2 / 2, rel=0.15
    )
