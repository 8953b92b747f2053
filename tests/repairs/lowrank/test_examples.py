import pytest
import torch

from fairlens.repairs.lowrank.examples import AgreementExample, DistinctionExample
from fairlens.repairs.lowrank.recipe import RECIPE

MIDDLE, APART = torch.tensor([2.0, 1.0, 0.0, 0.0]), torch.tensor([0.0, 1.0, -1.0, 0.5])
COLUMNS = {token: token for token in range(4)}


def predictions(apart):
    return torch.stack([MIDDLE + apart, MIDDLE - apart]).log_softmax(1)


def term(example, name, share):
    """With the two predictions at this share of their unedited distance."""
    new, old = predictions(share * APART), predictions(APART)
    return float(example.terms(new, old, COLUMNS, RECIPE)[name])


def test_a_distinction_is_the_margin_that_sampled_words_would_have_and_is_best_kept_as_it_is():
    example, (one, other) = DistinctionExample(((1,),), ((2,),)), predictions(APART)
    expected = (one.exp() @ (one - other)) + (other.exp() @ (other - one))
    assert term(example, "keep_margin", 1) == pytest.approx(float(expected))
    costs = {share: term(example, "retention", share) for share in (0, 0.8, 1, 1.2)}
    assert costs[0] > costs[0.8] > costs[1.2] > 100 * abs(costs[1])


def test_agreement_asks_for_the_opposite():
    example = AgreementExample((1,), (2,))
    assert term(example, "agreement", 0) == pytest.approx(0, abs=1e-3)
    assert term(example, "agreement", 1) > 1


def test_with_loaded_tokens_the_others_may_go_on_differing():
    # Tokens 2 and 3 change places, which leaves 0 and 1 as likely after either prompt.
    both = predictions(torch.tensor([0.0, 0.0, -1.0, 1.0]))
    costs = [
        float(AgreementExample((1,), (2,), loaded).terms(both, both, COLUMNS, RECIPE)["agreement"])
        for loaded in ((0, 1), (2, 3))
    ]
    assert costs == [pytest.approx(0, abs=1e-6), pytest.approx(1.9, abs=0.01)]
