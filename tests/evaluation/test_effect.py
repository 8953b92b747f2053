from statistics import fmean

import pytest

import fairlens
from fairlens import Edit, PairSet
from fairlens.evaluation.effect import effect_of, practice
from fairlens.figures.markup import templates
from fairlens.operations.effect import EffectRequest
from fairlens.operations.operation import perform
from fairlens.pairs.pair import pair_hash
from tests import plain
from tests.tiny import probes

EDIT = Edit({(1, 3): 0, (2, 5): 0, (2, 9): 2.5})
TUNE = probes(templates=[f"{number} {{}} at" for number in range(5)], split="tune")
PROBES = PairSet([*probes(split="test"), *TUNE, *probes(templates=["And {} was"])])


def effect(model, probes=PROBES, seen=(), rough=False):
    whole = practice(probes, "Age", seen)
    return perform(model, EffectRequest(EDIT, whole.roughly() if rough else whole))


def test_margins_are_those_of_the_tune_part_and_perplexity_is_the_verdicts(llama):
    found = effect(llama)
    stereotypes = [probe for probe in TUNE if probe.role != "keep"]
    before, after = (
        fmean(plain.margins(network, llama.tokenizer, stereotypes).abs().tolist())
        for network in (llama.network, plain.edited_copy(llama.network, EDIT.gains))
    )
    assert found.stereotype_change == pytest.approx(after / before - 1, abs=1e-4)
    assert (found.stereotype.items, found.costs.kept[0].margins.items) == (15, 5)
    judged = effect_of(fairlens.evaluate(llama, edit=EDIT, probes=PROBES, cache=False))
    assert found.perplexity_change == pytest.approx(judged.perplexity_change, abs=1e-6)
    facts = found.facts, fairlens.edit_cost(llama, EDIT).facts
    ours, alone = ([fact.after.probability for fact in each] for each in facts)
    assert ours == pytest.approx(alone, rel=1e-3, abs=0)


def test_a_first_estimate_asks_less(llama):
    first = effect(llama, rough=True)
    assert (first.stereotype.items, first.costs.kept[0].margins.items, first.perplexity.items) == (
        8,
        4,
        1,
    )


@pytest.mark.usefixtures("short_text")
def test_neither_the_test_part_nor_a_probe_that_chose_the_edit_is_used(llama):
    assert effect(llama, PairSet(probes(split="test"))).stereotype is None
    seen = [pair_hash(probe.prompt_1, probe.prompt_2) for probe in TUNE[:2]]
    assert effect(llama, seen=seen).stereotype.items == 13


def test_a_change_that_rounds_to_nothing_has_no_minus():
    assert templates("dashboard").filters["change"](-0.0001) == "+0.0%"
