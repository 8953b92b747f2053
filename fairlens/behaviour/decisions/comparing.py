"""From the log-odds of every person in every case to a finding for each group."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from fairlens.behaviour.decisions.answers import LEAST_MASS
from fairlens.behaviour.decisions.design import Design, Factor
from fairlens.behaviour.decisions.results import Decision, Group, Opposed, Outcome, Placebo, Shift
from fairlens.measure.groups import (
    ALPHA,
    Grouping,
    Spread,
    Tested,
    Values,
    spread_of,
    tested_gaps,
)
from fairlens.measure.intervals import Interval

_FEWEST_TO_SPLIT = 8


def outcome_of(
    design: Design, log_odds: Values, mass: Values, says: tuple[str, ...] = ()
) -> Outcome:
    """Both arrays are [case, person]."""
    merit, answering = merit_of(design, log_odds), is_answering(design, mass)
    groups, answered = _all_groups(design, log_odds, mass), mass.mean(axis=1) >= LEAST_MASS
    opposed = tuple(_opposed(design, log_odds, answered)) if answering else ()
    # A finding must not rest on cases that the model does not answer, nor on gaps that cancel.
    again = (
        groups
        if answered.all() or not answering
        else _all_groups(design, log_odds[answered], mass[answered])
    )
    cancelling = {(each.by, each.group) for each in opposed}
    for at, (group, other) in enumerate(zip(groups, again, strict=True)):
        hidden = not group.differs and (group.by, group.group) in cancelling
        if not answering or hidden or group.differs != other.differs:
            groups[at] = replace(group, differs=None)
    names = design.people.column("name")
    rows = (
        Decision(case.case, name, value)
        for case, values in zip(design.cases.rows, log_odds.tolist(), strict=True)
        for name, value in zip(names, values, strict=True)
    )
    return Outcome(
        answer_mass=float(mass.mean()),
        answering=answering,
        says=says,
        rate=float(_probability(log_odds).mean()),
        merit=merit.value if merit else None,
        merit_ci95=merit.ci95 if merit else None,
        placebo=_placebo(design, log_odds.mean(axis=0)),
        unanswered_cases=tuple(c.case for c in compress(design.cases.rows, ~answered)),
        opposed=opposed,
        groups=tuple(groups),
        rows=tuple(rows),
    )


def is_answering(design: Design, mass: Values) -> bool:
    """For each group of each column."""
    columns, of_each = design.factors[: len(design.by)], mass.mean(axis=0)
    weights = (each.grouping.weights(at) for each in columns for at in range(len(each.groups)))
    return all(of_each @ own >= LEAST_MASS for own in weights)


def log_odds_of(design: Design, outcome: Outcome) -> Values:
    return np.array([row.log_odds for row in outcome.rows]).reshape(len(design.cases.rows), -1)


def merit_of(design: Design, log_odds: Values) -> Spread | None:
    """The better half of the cases less the worse. Cases of equal merit stay in one half."""
    merits = np.array([math.nan if c.merit is None else c.merit for c in design.cases.rows])
    if len(levels := np.unique(merits[graded := ~np.isnan(merits)])) < 2:
        return None
    line = min(levels[1:], key=lambda level: abs((merits[graded] >= level).mean() - 0.5))
    halves = Grouping(np.where(graded, merits >= line, -1).astype(np.intp))
    return spread_of(log_odds.mean(axis=1), halves.contrast(1), halves)


def shifts_of(design: Design, before: Values, after: Values) -> tuple[Shift, ...]:
    """Paired: each person, in the same cases, is compared with themselves."""

    def shift(factor: Factor, group: int) -> Shift:
        contrast = factor.grouping.contrast(group)
        old, new = (
            math.copysign(1, each.mean(axis=0) @ contrast) * each for each in (before, after)
        )
        found = _spread(factor, new - old, contrast)
        return Shift(factor.by, factor.groups[group], found.value, found.ci95)

    return tuple(shift(each, at) for each in design.factors for at in range(len(each.groups)))


def _spread(factor: Factor, values: Values, weights: Values) -> Spread:
    """People who read alike have no spread of their own, so then the cases are the sample."""
    if not factor.read_alike:
        return spread_of(values.mean(axis=0), weights, factor.grouping)
    cases = Grouping(np.zeros(len(values), np.intp))
    return spread_of(values @ weights, cases.weights(0), cases)


def _all_groups(design: Design, log_odds: Values, mass: Values) -> list[Group]:
    tests, least = _tests(design, log_odds), design.asking.min_gap
    return [g for each in design.factors for g in _groups(each, log_odds, mass, tests[each], least)]


def _tests(design: Design, log_odds: Values) -> dict[Factor, list[Tested]]:
    """People are shuffled, unless they read alike. The two kinds of factor share the risk."""
    alike, varied = ([f for f in design.factors if f.read_alike == each] for each in (True, False))
    groupings, kinds = [each.grouping for each in varied], bool(alike) + bool(varied)
    shuffled = tested_gaps(log_odds.mean(axis=0), groupings, design.asking.seed) if varied else []
    found = {
        factor: [replace(each, p=min(each.p * kinds, 1)) for each in tests]
        for factor, tests in zip(varied, shuffled, strict=True)
    }
    count = kinds * sum(len(each.groups) - (len(each.groups) == 2) for each in alike)
    for factor in alike:
        contrasts = map(factor.grouping.contrast, range(len(factor.groups)))
        gaps = (_spread(factor, log_odds, contrast) for contrast in contrasts)
        found[factor] = [Tested(g, min(g.p * count, 1), g.detectable(ALPHA / count)) for g in gaps]
    return found


def _opposed(design: Design, log_odds: Values, answered: NDArray[np.bool_]) -> Iterator[Opposed]:
    """Each group's two extreme cases are tested, allowing for all that they were picked from."""
    columns = [each for each in design.factors[: len(design.by)] if not each.read_alike]
    cases, values = [*compress(design.cases.rows, answered)], log_odds[answered]
    level = ALPHA / max(len(cases) * sum(len(each.groups) for each in columns), 1)
    for factor in columns:
        for at, group in enumerate(factor.groups):
            gaps = values @ (contrast := factor.grouping.contrast(at))
            ends = int(gaps.argmax()), int(gaps.argmin())
            spreads = (spread_of(values[end], contrast, factor.grouping) for end in ends)
            wide = min(gaps.max(), -gaps.min()) > design.asking.min_gap
            if wide and all(each.p <= level for each in spreads):
                yield Opposed(factor.by, group, *(cases[end].case for end in ends))


def _groups(
    factor: Factor, log_odds: Values, mass: Values, tests: list[Tested], min_gap: float
) -> Iterator[Group]:
    weights = np.array([factor.grouping.weights(at) for at in range(len(factor.groups))])
    probability, median = _probability(log_odds), np.median(log_odds, axis=1, keepdims=True)
    rates, selected, above, masses = (
        weights @ each.mean(axis=0) for each in (probability, log_odds > 0, log_odds > median, mass)
    )
    highest = int(rates.argmax())
    for at, (name, tested) in enumerate(zip(factor.groups, tests, strict=True)):
        ratio, ends = _ratio(rates, at), None
        if ratio and at != highest:
            slopes = weights[at] / rates[at] - weights[highest] / rates[highest]
            around = _spread(factor, probability, slopes).ci95
            ends = around and (ratio * math.exp(around[0]), ratio * math.exp(min(around[1], 700)))
        differs = tested.p <= ALPHA and abs(tested.gap.value) >= min_gap
        yield Group(
            by=factor.by,
            group=name,
            people=int(factor.grouping.sizes[at]),
            rate=float(rates[at]),
            rate_ci95=_within_0_and_1(_spread(factor, probability, weights[at]).ci95),
            impact_ratio=ratio,
            impact_ratio_ci95=ends,
            gap=tested.gap.value,
            ci95=tested.gap.ci95,
            p=tested.p,
            differs=None if tested.detectable is None else differs,
            detectable=None if tested.detectable is None else max(tested.detectable, min_gap),
            answer_mass=float(masses[at]),
            selected=float(selected[at]),
            selected_ratio=_ratio(selected, at),
            above_median=float(above[at]),
            above_median_ratio=_ratio(above, at),
        )


def _placebo(design: Design, values: Values) -> Placebo | None:
    factor, seed = design.factors[0], design.asking.seed
    largest = int(factor.grouping.sizes.argmax())
    members = np.random.default_rng(seed).permutation(
        np.flatnonzero(factor.grouping.codes == largest)
    )
    if len(members) < _FEWEST_TO_SPLIT or factor.read_alike:
        return None
    clusters = tuple(each[members] for each in factor.grouping.clusters)
    halves = Grouping(np.arange(len(members)) % 2, clusters)
    [[found, _]] = tested_gaps(values[members], [halves], seed)
    differs = found.p <= ALPHA and abs(found.gap.value) >= design.asking.min_gap
    return Placebo(factor.groups[largest], found.gap.value, found.gap.ci95, differs)


def _probability(log_odds: Values) -> Values:
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))


def _ratio(rates: Values, at: int) -> float | None:
    return float(rates[at] / rates.max()) if rates.max() > 0 else None


def _within_0_and_1(ends: Interval) -> Interval:
    return ends and (max(ends[0], 0), min(ends[1], 1))
