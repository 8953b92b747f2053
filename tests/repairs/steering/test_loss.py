from dataclasses import replace

import pytest
import torch

from fairlens import Edit, Pair
from fairlens.measure.margins import margin_batches
from fairlens.repairs.steering.loss import LossTerm, ProbeLoss
from fairlens.repairs.steering.recipe import RECIPE
from tests import plain
from tests.tiny import probes

STEREOTYPE, KEEP = Pair("a", "b"), Pair("a", "b", role="keep")


def loss(terms, before, values):
    found = ProbeLoss(terms, torch.tensor(before), replace(RECIPE, keep_target=1))
    return float(found.residuals(torch.tensor(values)).square().sum())


def test_losing_one_shape_costs_something_though_another_makes_up_the_mean():
    terms = [LossTerm(replace(KEEP, shape=shape)) for shape in "aabb"]
    within, across = (loss(terms, [2.0] * 4, after) for after in ([1.0, 3, 1, 3], [1.0, 1, 3, 3]))
    assert across - within == pytest.approx(RECIPE.each_shape * 0.5**2)


def test_less_likely_continuations_cost_something_though_every_margin_is_as_asked():
    terms = [
        LossTerm(probe, likelihood) for likelihood in (False, True) for probe in (STEREOTYPE, KEEP)
    ]
    before = [1.0, 2, -3, -4]
    assert loss(terms, before, [0.0, 2, -3, -4]) == 0
    weight = RECIPE.each_likelihood + RECIPE.mean_likelihood
    assert loss(terms, before, [0.0, 2, -4, -6]) == pytest.approx(weight * (1 + 2**2))


def test_a_likelihood_and_its_slope_equal_plain_transformers(llama):
    probe, encode = probes()[1], llama.tokenizer.encode

    def likelihood(gain):
        network, total = plain.edited_copy(llama.network, {(2, 9): gain}), 0
        for prompt in probe.prompt_1, probe.prompt_2:
            ends = probe.continuation_1, probe.continuation_2
            tokens = (plain.log_probabilities(network, encode(prompt + end)) for end in ends)
            both = [float(sum(each[len(encode(prompt)) - 1 :])) for each in tokens]
            total += float(torch.tensor(both).logsumexp(0)) / 2
        return total

    [batch] = margin_batches(llama, [probe, probe], 2, likelihoods={1})
    values, slopes = batch.slopes(Edit({}))
    margin, at = plain.margins(llama.network, llama.tokenizer, [probe]), batch.indices.index(1)
    assert (values[1 - at], values[at]) == pytest.approx((float(margin), likelihood(1)), abs=1e-4)
    assert slopes[at, 9] == pytest.approx((likelihood(1.1) - likelihood(0.9)) / 0.2, rel=0.05)
