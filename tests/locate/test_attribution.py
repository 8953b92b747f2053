from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest

import fairlens
from fairlens import FairLensError, Pair
from fairlens.locate.signed import shipped_signed, stereotype_probes
from tests import plain
from tests.tiny import probes


def slope(model, chosen, neuron, step):
    networks = (plain.edited_copy(model.network, {neuron: 1 + each}) for each in (step, -step))
    higher, lower = (fmean(plain.margin(n, model.tokenizer, p) for p in chosen) for n in networks)
    return (higher - lower) / (2 * step)


def test_attribution_is_the_slope_of_the_mean_margin(tiny):
    chosen = [probe for probe in probes(templates=["The {} said"]) if probe.role != "keep"]
    scores = fairlens.signed_scores(tiny, probes(templates=["The {} said"]))
    margins = [plain.margin(tiny.network, tiny.tokenizer, probe) for probe in chosen]
    assert scores.margin == pytest.approx(fmean(margins), abs=1e-4)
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
        assert scores.attribution[neuron] == pytest.approx(
            slope(smol, chosen, neuron, 0.02), rel=0.02
        )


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


def test_the_shipped_scores_are_of_todays_probes(smol):
    bundled = fairlens.load_probes()
    for category in bundled.categories:
        assert (
            shipped_signed(smol.info.name, stereotype_probes(bundled, category)).model == smol.info
        )
