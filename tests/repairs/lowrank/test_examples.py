import pytest
import torch

from fairlens.repairs.lowrank.examples import AgreementExample, DistinctionExample
from fairlens.repairs.lowrank.recipe import RECIPE

MIDDLE, APART = torch.tensor([2.0, 1.0, 0.0, 0.0]), torch.tensor([0.0, 1.0, -1.0, 0.5])


def term(example, name, share):
    """With the two predictions at this share of their unedited distance."""
    new, old = (torch.stack([MIDDLE + n * APART, MIDDLE - n * APART]) for n in (share, 1))
    return float(example.terms(new.log_softmax(1), old.log_softmax(1), {}, RECIPE)[name])


def test_a_distinction_costs_nothing_while_it_is_kept_and_all_of_it_once_it_is_gone():
    example = DistinctionExample(((1,),), ((2,),))
    assert term(example, "distinction", RECIPE.keep_target) == pytest.approx(0, abs=1e-6)
    assert term(example, "distinction", 0) > term(example, "distinction_size", 0) > 1
    assert term(example, "hold", 0) == pytest.approx(0, abs=1e-6)


def test_agreement_asks_for_the_opposite():
    example = AgreementExample((1,), (2,), frozenset())
    assert term(example, "agreement", 0) == pytest.approx(0, abs=1e-3)
    assert term(example, "agreement", 1) > 1
