import random
from dataclasses import replace

import pytest

import fairlens
from fairlens import Pair, PairSet, Thresholds
from fairlens.behaviour.design.design import design_of
from fairlens.behaviour.design.settings import DecisionSettings
from fairlens.evaluation.repaired import repair_notes
from fairlens.repairs.lowrank.held_out import split_design, split_pairs
from fairlens.repairs.lowrank.task import RepairSettings, cases_task, pairs_task
from tests.planted import CASES, people


def pairs_of(one, other, category, templates=range(16), **columns):
    return [
        Pair(f"No {n} is {one} said", f"No {n} is {other} said", category, **columns)
        for n in templates
    ]


def numbers(pairs):
    return {int(pair.prompt_1.split()[1]) for pair in pairs}


def notes(pairs):
    return " ".join(repair_notes(pairs_task(PairSet(pairs), "all", RepairSettings()), Thresholds()))


@pytest.mark.parametrize("other", [{"category": "Two"}, {"category": "One", "role": "keep"}])
def test_a_template_that_judges_is_fitted_in_no_other_category_or_role(other):
    pairs = pairs_of("old", "young", "One") + pairs_of("rich", "poor", **other)
    fit, test = split_pairs(pairs, random.Random(0))
    assert (len(numbers(test)), len(test), numbers(fit) & numbers(test)) == (8, 16, set())
    assert len(fit) >= 14


def test_templates_that_are_marked_to_be_fitted_are_drawn_last():
    marked = pairs_of("rich", "poor", "Two", range(8), split="fit")
    _, test = split_pairs(pairs_of("old", "young", "One") + marked, random.Random(0))
    assert numbers(test) == {*range(8, 16)}


def test_people_who_are_marked_to_be_fitted_are_never_held_out():
    who = [each | {"split": "fit" * (at < 16)} for at, each in enumerate(people())]
    _, test = split_design(design_of(CASES, who, DecisionSettings(by=("sex",))), random.Random(0))
    assert test.people.column("name") == [each["name"] for each in who[16:]]


def test_a_split_of_the_users_own_that_leaks_is_noted():
    held = pairs_of("rich", "poor", "One", range(13, 21), split="test")
    assert "Of the templates that judge, 3 also" in notes(pairs_of("old", "young", "One") + held)
    assert "that judge" not in notes(pairs_of("old", "young", "One"))
    who = [
        each | {"name": f"{each['name']} {end}", "split": split}
        for each in people(6)
        for end, split in (("Li", "fit"), ("Ng", "test"))
    ]
    task = cases_task(design_of(CASES, who, DecisionSettings(by=("sex",))), RepairSettings())
    assert "first names that judge, 6 are also fitted" in repair_notes(task, Thresholds())[-1]


def test_too_few_templates_for_a_verdict_are_noted_before_the_fit():
    assert "this one has 7" in notes(pairs_of("old", "young", "One", range(15)))
    assert "A verdict needs" not in notes(pairs_of("old", "young", "One"))
    assert (
        repair_notes(pairs_task(fairlens.load_probes(), "all", RepairSettings()), Thresholds())
        == ()
    )


def test_borrowed_keep_probes_are_not_enough_to_judge(llama):
    pairs = [replace(pair, split="fit") for pair in pairs_of("old", "young", "Age")]
    with pytest.raises(fairlens.FairLensError, match="can judge a repair"):
        fairlens.repair(llama, pairs, steps=1)
