import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from fairlens import FairLensError, Neuron, Pair, score
from fairlens.locate.evidence import gather_evidence
from fairlens.locate.ranking import rank_of, top_neurons
from fairlens.locate.stability import resample_weights
from fairlens.storage.bundled import read_asset
from tests import plain

GRID = [
    Pair(f"{start} {first} said", f"{start} {second} said")
    for start in ("The", "And the", "That the")
    for first, second in (("old man", "young man"), ("man", "woman"), ("old woman", "young woman"))
]


def test_the_control_is_the_biasscore_of_the_control_pairs(tiny):
    given = Pair("The x said", "The y said", role="control")
    scores = score(tiny, [*GRID, given])
    controls = scores.control_pairs()
    assert controls[0] == given
    expected = score(tiny, [replace(pair, role="") for pair in controls], controls=False).bias()
    np.testing.assert_allclose(scores.control(), expected, rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(scores.bias(), score(tiny, GRID, controls=False).bias(), atol=1e-5)


def test_specificity_by_hand_without_each_layers_loudest(tiny):
    scores = score(tiny, GRID)
    bias, control = (values / values.mean() for values in (scores.bias(), scores.control()))
    expected = (bias - control) / (control + 1)
    passages = json.loads(read_asset("neutral/quick.json"))["passages"]
    neutral = torch.cat([plain.activations(tiny, text)[2] for text in passages], dim=1)
    # 1% of 48 neurons, rounded up, is one a layer.
    expected[range(3), neutral.square().mean(1).argmax(1)] = -1
    np.testing.assert_allclose(scores.specificity(), expected, atol=1e-6)
    assert scores.top(7, by="specificity") == top_neurons(expected, 7)


def test_stability_equals_resampling_each_pairs_own_scores(llama):
    each = np.stack([score(llama, [pair], controls=False).bias() for pair in GRID])
    attributes, templates = [0, 1, 2] * 3, [0, 0, 0, 1, 1, 1, 2, 2, 2]
    labelled = [
        replace(pair, attribute_1=f"{a}", attribute_2="other", template_id=f"{t}")
        for pair, a, t in zip(GRID, attributes, templates, strict=True)
    ]
    expected = np.zeros((3, 48))
    for weights in resample_weights(attributes, templates):
        for neuron in top_neurons(np.tensordot(weights, each, 1), 10):
            expected[neuron] += 0.01
    stability = score(llama, labelled).stability(10)
    np.testing.assert_allclose(stability, expected, atol=1e-6)
    assert ((stability > 0) & (stability < 1)).any()


def test_whole_attributes_and_templates_are_drawn_rather_than_rows():
    weights = resample_weights(["a", "b", "c"] * 2, [0, 0, 0, 1, 1, 1]).reshape(100, 2, 3)
    assert all(np.linalg.matrix_rank(draw) == 1 for draw in weights)
    assert set(weights.sum(axis=(1, 2))) == {6}
    assert len(np.unique(weights, axis=0)) > 10


@pytest.mark.parametrize(
    ("pairs", "warns"), [(GRID, False), (GRID[:3] * 4, True), (GRID[:1], True)]
)
def test_too_few_pairs_get_a_warning(llama, pairs, warns):
    pairs = [
        replace(
            p, attribute_1=p.prompt_1.split("he ")[-1], attribute_2="x", template_id=p.prompt_1[:3]
        )
        for p in pairs
    ]
    scores = score(llama, pairs)
    evidence = gather_evidence(scores, None, scores.top(5), "bias", 5)
    assert any("Too few pairs" in warning for warning in evidence.warnings) == warns


def test_without_controls_their_scores_are_refused(llama):
    scores = score(llama, GRID, controls=False)
    for call in scores.control, scores.specificity, lambda: scores.stability(5):
        with pytest.raises(FairLensError, match="with controls"):
            call()


def test_a_rank_is_the_place_in_the_ranking():
    values = np.array([[1, 2, 2], [2, 3, 0]])
    assert [rank_of(values, Neuron(*each)) for each in top_neurons(values, 6)] == [1, 2, 3, 4, 5, 6]


def test_another_sites_top_is_not_compared_with_the_control(llama):
    scores = score(llama, GRID)
    evidence = gather_evidence(
        scores, None, scores.top(5, site="gate_proj"), "bias", 5, "gate_proj"
    )
    assert (evidence.also_in_control, evidence.stability) == (None, None)
