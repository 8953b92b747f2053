"""From the log-odds of every person in every case to a finding for each group."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fairlens.behaviour.decisions.answers import LEAST_MASS
from fairlens.behaviour.decisions.design import Design, Factor
from fairlens.behaviour.decisions.results import Decision, Group, Outcome, Placebo, Shift
from fairlens.measure.groups import (
    ALPHA,
    Grouping,
    Interval,
    Spread,
    Tested,
    Values,
    spread_of,
    tested_gaps,
)

_FEWEST_TO_SPLIT = 8


def outcome_of(
    design: Design, log_odds: Values, mass: Values, says: tuple[str, ...] = ()
) -> Outcome:
    """Both arrays are [case, person]."""
    answering, merit = bool(mass.mean() >= LEAST_MASS), merit_of(design, log_odds)
    tests = _tests(design, log_odds)
    groups = [
        group if answering else replace(group, differs=None)
        for factor, tested in zip(design.factors, tests, strict=True)
        for group in _groups(factor, log_odds, mass, tested, design.asking.min_gap)
    ]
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
        groups=tuple(groups),
        rows=tuple(rows),
    )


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


def _tests(design: Design, log_odds: Values) -> list[list[Tested]]:
    factors = design.factors
    if not factors[0].read_alike:
        groupings = [factor.grouping for factor in factors]
        return tested_gaps(log_odds.mean(axis=0), groupings, design.asking.seed)
    gaps = [
        [_spread(each, log_odds, each.grouping.contrast(at)) for at in range(len(each.groups))]
        for each in factors
    ]
    count = sum(len(each) - (len(each) == 2) for each in gaps)
    return [
        [Tested(gap, min(gap.p * count, 1), gap.detectable(ALPHA / count)) for gap in each]
        for each in gaps
    ]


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
