"""Splitting a repair's data into a part to fit and a held-out part that judges the result.

Pairs are split by template (the sentence around the group) and by contrast (the two groups). A
design of decisions is split by case and by first name.
"""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from fairlens.behaviour.design.design import Design
from fairlens.behaviour.design.factors import first_and_last_name
from fairlens.errors import FairLensError
from fairlens.pairs.frames import attributes_of, template_of
from fairlens.pairs.pair import Pair, pair_hash
from fairlens.storage.records import fold

Item = TypeVar("Item")

_HELD_OUT_SHARE = 1 / 3
# A verdict needs this many templates. They are held out if that leaves as many to fit.
_VERDICT_TEMPLATES = 8
# One contrast in this many is never fitted.
_CONTRASTS_PER_UNSEEN = 8
_FOLDS, _NAMES_A_FOLD = 3, 4


def split_pairs(pairs: Sequence[Pair], rng: random.Random) -> tuple[list[Pair], list[Pair]]:
    """Split pairs into those to fit and those to test. A category's own test split is kept.

    All categories and roles share one fit, so where it can be, a template is on one side for all.
    """
    fit, test = list[Pair](), list[Pair]()
    sides = {template_of(pair): pair.split for pair in pairs if pair.split in ("fit", "test")}
    for kind in _grouped(pairs, lambda pair: (pair.category, pair.role == "keep")):
        unassigned = [pair for pair in kind if pair.split == ""]
        held = [pair for pair in kind if pair.split == "test"]
        if not held:
            held = _held_templates(unassigned, sides, rng)
            contrasts, held_set = _grouped(unassigned, attributes_of), {*held}
            tested = [each for each in contrasts if not held_set.isdisjoint(each)]
            unseen_count = min(len(contrasts) // _CONTRASTS_PER_UNSEEN, len(tested))
            unseen = {pair for each in rng.sample(tested, unseen_count) for pair in each}
            unassigned = [pair for pair in unassigned if pair not in unseen]
        fit += [*(pair for pair in kind if pair.split == "fit"), *unassigned]
        test += held
    hashes = {pair_hash(pair.prompt_1, pair.prompt_2) for pair in test}
    return [pair for pair in fit if pair_hash(pair.prompt_1, pair.prompt_2) not in hashes], test


def _held_templates(
    pairs: Sequence[Pair], sides: dict[object, str], rng: random.Random
) -> list[Pair]:
    """Draw templates to hold out, return their pairs, and record each template's side in `sides`.

    Templates that other pairs hold out are drawn first, and those that they fit are drawn last.
    """
    templates = {template_of(each[0]): each for each in _grouped(pairs, template_of)}
    count = max(
        round(len(templates) * _HELD_OUT_SHARE), min(_VERDICT_TEMPLATES, len(templates) // 2)
    )
    held: list[object] = []
    for side in "test", None, "fit":
        offered = [each for each in templates if sides.get(each) == side]
        held += rng.sample(offered, min(count - len(held), len(offered)))
    for template, side in (dict.fromkeys(templates, "fit") | dict.fromkeys(held, "test")).items():
        sides.setdefault(template, side)
    return [pair for each in held for pair in templates[each]]


def split_design(design: Design, rng: random.Random) -> tuple[Design, Design]:
    """Split a design into fit and test parts, by case and, if names are shown, by first name."""
    cases, people = design.cases.distinct, design.people
    if not (held_cases := {at for at, case in enumerate(cases) if case.split == "test"}):
        unassigned = [at for at, case in enumerate(cases) if case.split != "fit"]
        # Evenly along the order of merit, so that both parts have better and worse cases.
        unassigned = sorted(
            rng.sample(unassigned, len(unassigned)), key=lambda at: cases[at].merit or 0
        )
        count = max(round(len(unassigned) * _HELD_OUT_SHARE), min(4, len(unassigned) // 2))
        held_cases = {unassigned[int((n + 0.5) * len(unassigned) / count)] for n in range(count)}
    if not 0 < len(held_cases) < len(cases):
        raise FairLensError(
            f"A repair needs cases to fit and others to judge it, and {design.cases.name} lacks "
            'one kind. Add more, or give only some the split "test".'
        )
    held_people = _held_people(design, rng)
    settings = replace(design.settings, by=tuple(design.by))

    def part(test: bool) -> Design:
        # All the wordings of a case go to one side.
        numbered = zip(design.case_codes, design.cases.rows, strict=True)
        some = tuple(case for at, case in numbered if (at in held_cases) == test)
        rows = enumerate(people.rows)
        who = tuple(row for at, row in rows if not held_people or (at in held_people) == test)
        try:
            return Design(replace(design.cases, rows=some), replace(people, rows=who), settings)
        except FairLensError as error:
            raise FairLensError(
                f"{people.name} has too few people to {'judge' if test else 'fit'} a repair. Each "
                "group needs two people to fit, and two with other first names to judge."
            ) from error

    fit, test = part(False), part(True)
    for column in design.by:
        if missing := _groups(design, column) - (_groups(fit, column) & _groups(test, column)):
            raise FairLensError(
                f"The {column} {min(missing)[:40]!r} is not both among the people who fit the "
                "repair and among those who judge it. Give it more people, with other first names."
            )
    return fit, test


def folds_of(design: Design) -> list[list[int]]:
    """Deal the rows of the people into folds, by first name and evenly along the groups.

    There is a single fold if the model reads no names, or too few.
    """
    namesakes, codes = _namesakes(design), design.joint.grouping.codes
    if "name" not in design.shown or len(namesakes) < _FOLDS * _NAMES_A_FOLD:
        return [[*range(len(design.people.rows))]]
    namesakes.sort(key=lambda each: codes[each[0]])
    return [[at for each in namesakes[fold::_FOLDS] for at in each] for fold in range(_FOLDS)]


def shared_first_names(fit: Design, test: Design) -> set[str]:
    """Find the first names that the model reads in both parts, as a table's own split allows."""
    if "name" not in test.shown:
        return set()
    one, other = (
        {first_and_last_name(name)[0] for name in each.people.column("name")}
        for each in (fit, test)
    )
    return one & other


def _held_people(design: Design, rng: random.Random) -> set[int]:
    """Choose the rows of the people to hold out. None are if the model never reads a name."""
    people = design.people
    splits = [fold(person.get("split", "")) for person in people.by_heading]
    if held := {at for at, split in enumerate(splits) if split == "test"}:
        return held
    if "name" not in design.shown:
        return set()
    codes = design.joint.grouping.codes
    for group in _grouped(_namesakes(design), lambda each: int(codes[each[0]])):
        count = min(max(math.ceil(len(group) * _HELD_OUT_SHARE), 2), len(group) // 2)
        unassigned = [each for each in group if all(splits[at] != "fit" for at in each)]
        held.update(
            at for each in rng.sample(unassigned, min(count, len(unassigned))) for at in each
        )
    if not held:
        raise FairLensError(
            f"No first name in {people.name} can be held out to judge a repair. Each group needs "
            'several, and some without the split "fit".'
        )
    return held


def _namesakes(design: Design) -> list[list[int]]:
    """The rows of the people, by first name."""
    names = design.people.column("name")
    return _grouped(range(len(names)), lambda at: first_and_last_name(names[at])[0])


def _groups(design: Design, column: str) -> set[str]:
    return {" ".join(each.casefold().split()) for each in design.people.column(column)}


def _grouped(items: Iterable[Item], key: Callable[[Item], object]) -> list[list[Item]]:
    groups: dict[object, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def drawn(items: Iterable[Item], count: int, rng: random.Random) -> list[Item]:
    """Draw `count` items in random order, none for a second time before all have come once."""
    pool, found = list(items), list[Item]()
    while pool and len(found) < count:
        found += rng.sample(pool, len(pool))
    return found[:count]
