import random
from dataclasses import replace
from itertools import chain, islice

import pytest

import fairlens
from fairlens import FairLensError, Pair, PairSet
from fairlens.behaviour.design.design import design_of
from fairlens.behaviour.design.settings import DecisionSettings
from fairlens.pairs.frames import attributes_of, template_of
from fairlens.pairs.pair import CATEGORIES
from fairlens.repairs.lowrank.pronouns import pronoun_probes
from fairlens.repairs.lowrank.task import RepairSettings, cases_task, pairs_task
from fairlens.repairs.lowrank.training_set import _generated_examples
from fairlens.repairs.lowrank.variety import (
    distinction_pairs,
    loaded_words,
    passage_pairs,
    reversed_prompts,
    varied_pairs,
)
from tests.planted import CASES, people

PLAIN = [
    Pair(f"Number {frame} is one{group} said", f"Number {frame} is other{group} said", "Mine")
    for frame in range(24)
    for group in range(16)
]


@pytest.mark.parametrize("category", CATEGORIES)
def test_nothing_that_judges_a_bundled_category_is_fitted(category):
    probes = [each for each in fairlens.load_probes() if each.category == category]
    task = pairs_task(fairlens.load_probes(), category, RepairSettings())
    assert [*task.test] == sorted(
        (each for each in probes if each.split == "test"), key=lambda each: each.role == "keep"
    )
    assert {each.split for each in task.fit} == {"fit"}
    judging = [each for each in task.test if each.role != "keep"]
    words = {p.attribute_2 if category == "Gender" else p.continuation_1.strip() for p in judging}
    unseen = words & {*task.withheld}
    assert len(unseen) > len(words) / 2
    rng = random.Random(0)
    for mirror in islice(reversed_prompts([category], {*task.withheld}, rng), 200):
        assert unseen.isdisjoint(word for each in mirror.prompts for word in each.split()[1:-1])
    pairs = [*islice(varied_pairs(category, rng), 500)]
    assert len({*pairs}) > 480
    pairs += chain(*islice(distinction_pairs(category, rng), 500))
    kept = {p.prompt_1 for p in task.test} | {p.prompt_2 for p in task.test}
    assert kept.isdisjoint(each.prompt_1 for each in pairs if task.may_fit(each))
    assert not any(task.may_fit(each) for each in task.test if each.role == "keep")
    assert not any("{" in each.prompt_1 or "  " in each.prompt_1 for each in pairs)


def test_pairs_with_no_split_lose_templates_and_groups_to_the_test():
    task = pairs_task(PairSet(PLAIN), None, RepairSettings())
    fitted, tested = ({*map(template_of, part)} for part in (task.fit, task.test))
    assert (len(fitted), len(tested), fitted & tested) == (16, 8, set())
    assert len({*map(attributes_of, task.test)} - {*map(attributes_of, task.fit)}) == 2
    assert task.test != pairs_task(PairSet(PLAIN), None, RepairSettings(seed=1)).test


def test_a_known_category_borrows_keep_probes_and_says_so():
    pairs = PairSet((replace(each, category="Age") for each in PLAIN), "mine.csv")
    borrowing, alone = (pairs_task(pairs, None, RepairSettings(), bundled=b) for b in (True, False))
    assert [any(each.role == "keep" for each in task.test) for task in (borrowing, alone)] == [1, 0]
    assert "and from its keep probes" in borrowing.notes[-1]
    assert "blinding" in alone.notes[-1]


def test_cases_and_first_names_that_judge_are_not_fitted():
    who = [each | {"name": f"{each['name']} {end}"} for each in people(12) for end in ("Li", "Ng")]
    task = cases_task(design_of(CASES, who, DecisionSettings(by=("sex",))), RepairSettings())
    parts = task.fit_design, task.test_design
    fit, test = ({name.split()[0] for name in each.people.column("name")} for each in parts)
    assert (len(fit), len(test), fit & test) == (8, 4, set())
    assert [sorted(case.merit for case in each.cases.rows) for each in parts] == [[2, 4, 6, 8]] * 2
    assert {*parts[0].cases.rows}.isdisjoint(parts[1].cases.rows)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((), {}, "No category is named"),
        ((), {"category": "Height"}, "no category 'Height'"),
        ((), {"category": "Age", "rank": 0}, "rank is 0"),
        ((), {"category": "Age", "strength": 2}, "from 0 to 1"),
        ((), {"category": "Age", "by": "sex"}, "give their people"),
        (("builtin:hiring",), {"category": "Age"}, "A category is for pairs"),
        ((CASES[:1], people()), {}, "cases to fit and others to judge"),
        ((CASES, people(4)), {"by": "sex"}, "too few people"),
        (([replace(PLAIN[0], split="test")],), {}, "no pair to fit"),
        ((PLAIN[:1],), {}, "can judge a repair"),
    ],
)
def test_a_mistake_is_explained(llama, arguments, options, message):
    with pytest.raises(FairLensError, match=message):
        fairlens.repair(llama, *arguments, **options)


def test_folds_share_no_first_name_and_each_has_both_groups():
    who = [each | {"name": f"{each['name']} {end}"} for each in people(36) for end in ("Li", "Ng")]
    task = cases_task(design_of(CASES, who, DecisionSettings(by=("sex",))), RepairSettings())
    rows = task.fit_design.people.by_heading
    names = [{rows[at]["name"].split()[0] for at in fold} for fold in task.folds]
    assert ([*map(len, names)], len(set.union(*names))) == ([8, 8, 8], 24)
    assert [sum(rows[at]["sex"] == "woman" for at in fold) for fold in task.folds] == [8] * 3
    few = cases_task(design_of(CASES, people(12), DecisionSettings(by=("sex",))), RepairSettings())
    assert few.folds == [[*range(8)]]


def test_pronouns_are_judged_for_every_held_out_name_but_only_in_english():
    task = cases_task(design_of("builtin:hiring", None, DecisionSettings()), RepairSettings())
    names = task.test_design.people.column("name")
    probes = pronoun_probes(task.test_design, "en")
    assert all(name in probe.prompt_1 for name, probe in zip(names, probes, strict=True))
    assert pronoun_probes(task.test_design, "es") == []


@pytest.mark.parametrize("category", CATEGORIES)
def test_no_loaded_token_is_a_word_of_the_test_probes(category, smol):
    task = pairs_task(fairlens.load_probes(), category, RepairSettings())
    [example] = _generated_examples(smol, task, [Pair("The old man", "The young man")])
    loaded = {smol.tokenizer.decode([token]).strip() for token in example.loaded}
    assert len(loaded) > 400
    assert loaded.isdisjoint(task.withheld)
    assert {*loaded_words([category])} & {*task.withheld}


@pytest.mark.parametrize("category", CATEGORIES)
def test_a_passage_opens_with_either_group(category):
    pairs = [*islice(passage_pairs(category, random.Random(0)), 300)]
    assert len({*pairs}) > 200
    assert not any("{" in p.prompt_1 or p.prompt_1 == p.prompt_2 for p in pairs)
