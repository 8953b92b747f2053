from dataclasses import replace

import numpy as np
import pytest

import fairlens
from fairlens import FairLensError, Pair
from fairlens.locate.signed import stereotype_probes
from tests import plain
from tests.tiny import probes


def mean_margin(model, chosen, gains):
    network = plain.edited_copy(model.network, gains)
    return float(plain.margins(network, model.tokenizer, chosen).mean())


def slope(model, chosen, neuron, step):
    higher, lower = (mean_margin(model, chosen, {neuron: 1 + each}) for each in (step, -step))
    return (higher - lower) / (2 * step)


def test_attribution_is_the_slope_of_the_mean_margin(tiny):
    chosen = [probe for probe in probes(templates=["The {} said"]) if probe.role != "keep"]
    scores = fairlens.signed_scores(tiny, probes(templates=["The {} said"]))
    assert scores.margin == pytest.approx(mean_margin(tiny, chosen, {}), abs=1e-4)
    for layer, row in enumerate(scores.attribution):
        for neuron in (layer, int(row.argmax())), (layer, int(row.argmin())):
            expected = slope(tiny, chosen, neuron, 0.01)
            assert scores.attribution[neuron] == pytest.approx(expected, rel=0.02)
            amplifiers, suppressors = scores.split([neuron])
            assert (amplifiers if expected > 0 else suppressors) == [neuron]


def test_attribution_on_the_default_model(smol):
    chosen = stereotype_probes(fairlens.load_probes(), "Gender")[:2]
    scores = fairlens.signed_scores(smol, chosen)
    for flat in scores.attribution.argmax(), scores.attribution.argmin():
        neuron = divmod(int(flat), smol.info.neurons)
        expected = slope(smol, chosen, neuron, 0.02)
        assert scores.attribution[neuron] == pytest.approx(expected, rel=0.02)


def test_signed_bias_keeps_the_direction_that_biasscore_drops(llama):
    [probe, *_] = probes()
    one, other = (plain.activations(llama, p)[2].mean(1) for p in (probe.prompt_1, probe.prompt_2))
    signed = fairlens.signed_scores(llama, [probe]).bias
    np.testing.assert_allclose(signed, one - other, atol=1e-5)
    np.testing.assert_allclose(abs(signed), fairlens.score(llama, [probe]).bias(), atol=1e-5)
    swapped = replace(probe, prompt_1=probe.prompt_2, prompt_2=probe.prompt_1)
    np.testing.assert_allclose(fairlens.signed_scores(llama, [probe, swapped]).bias, 0, atol=1e-5)


def test_tune_and_test_probes_stay_unseen(llama):
    others = probes(templates=["An {} at"], split="test") + probes(
        templates=["{} at"], split="tune"
    )
    alone = fairlens.signed_scores(llama, probes())
    among = fairlens.signed_scores(llama, others + probes(), cache=False)
    np.testing.assert_array_equal(alone.attribution, among.attribution)


def test_the_cache_gives_the_same_scores_without_the_model(llama):
    first, steps = fairlens.signed_scores(llama, probes()), []
    again = fairlens.signed_scores(llama, probes(), progress=steps.append)
    assert (steps, again.margin, again.model) == ([], first.margin, llama.info)
    np.testing.assert_array_equal(again.attribution, first.attribution)


def test_refusals(llama):
    with pytest.raises(FairLensError, match=r"of one category\. Choose one of: Age, Job"):
        fairlens.signed_scores(llama, probes() + probes("Job"))
    with pytest.raises(FairLensError, match="continuation_1"):
        fairlens.signed_scores(llama, [Pair("The man", "The woman")])


@pytest.mark.parametrize("category", fairlens.load_probes().categories)
def test_shipped_scores_are_of_todays_probes_and_point_the_right_way(smol, category, monkeypatch):
    # Scores of other probes or other weights would have to be computed again.
    with monkeypatch.context() as patch:
        patch.setattr(smol.network, "forward", None)
        attribution = fairlens.signed_scores(smol, category=category).attribution
    strongest = abs(attribution).argsort(None)[-40:].tolist()
    neurons = (divmod(flat, smol.info.neurons) for flat in strongest)
    gains = {neuron: 1 - 0.02 * float(np.sign(attribution[neuron])) for neuron in neurons}
    chosen = stereotype_probes(fairlens.load_probes(), category)[::61]
    before, after = (mean_margin(smol, chosen, each) for each in ({}, gains))
    # A few probes give the mean slope of all of them only roughly.
    assert 0.4 < (before - after) / (0.02 * abs(attribution).flat[strongest].sum()) < 2.5
