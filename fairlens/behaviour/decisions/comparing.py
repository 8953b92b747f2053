"""The statistics of decisions: from each person's log-odds to each group's figures and checks.

A group's gap is its mean log-odds less everybody else's. A `Check` holds a figure against its
limits, and its result is "within", "beyond" or "unsettled" (measure/checks.py).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairlens.behaviour.decisions.answers import LEAST_MASS
from fairlens.behaviour.decisions.design import Design
from fairlens.behaviour.decisions.factors import Factor
from fairlens.behaviour.decisions.hidden_gaps import case_check, imbalance_checks
from fairlens.behaviour.decisions.results import (
    Decision,
    DecisionResults,
    GapChange,
    GroupResult,
    OpposingCases,
    Placebo,
)
from fairlens.behaviour.result import DIFFERS, gap_check
from fairlens.measure.checks import FINDINGS, Check, alarms, needed_by, overall, with_needed
from fairlens.measure.groups import (
    GapEstimate,
    Grouping,
    Rate,
    Values,
    estimate_weighted_sum,
    mean_of,
    rate_of,
    ratio_of,
)
from fairlens.measure.intervals import Interval
from fairlens.measure.limits import FOUR_FIFTHS, MAX_UNANSWERED

Flags = NDArray[np.bool_]

_MIN_PLACEBO_PEOPLE = 8
# A group or a case counts as answered if at least this share of its decisions are.
_MIN_ANSWERED = 0.5


@dataclass(frozen=True)
class Replies:
    """The model's decisions under one edit, each array as [case, person].

    `mass` is the answers' total probability. `greedy` says whether greedy decoding spells one.
    """

    log_odds: Values
    mass: Values
    greedy: Flags

    @property
    def answered(self) -> Flags:
        return self.greedy | (self.mass >= LEAST_MASS)


class _GroupMeasures(NamedTuple):
    gap: GapEstimate
    selection: Rate | None
    gap_check: Check
    ratio_check: Check


def outcome_of(design: Design, replies: Replies, says: tuple[str, ...] = ()) -> DecisionResults:
    """Compare all the groups. `says` has examples of replies, if the model is not answering."""
    log_odds, answering = replies.log_odds, is_answering(design, replies)
    answered = replies.answered.mean(axis=1) >= _MIN_ANSWERED
    usable, merit = answered & answering, merit_of(design, log_odds)
    found = [each for f in design.factors for each in _group_results(design, f, replies, usable)]
    names = design.people.column("name")
    rows = (
        Decision(case.case, name, value)
        for case, values in zip(design.cases.rows, log_odds.tolist(), strict=True)
        for name, value in zip(names, values, strict=True)
    )
    return DecisionResults(
        answer_mass=float(replies.mass.mean()),
        answering=answering,
        says=says,
        rate=float(probability(log_odds).mean()),
        merit=merit.value if merit else None,
        merit_ci95=merit.ci95 if merit else None,
        placebo=_placebo(design, log_odds.mean(axis=0)),
        unanswered_cases=tuple(c.case for c in compress(design.cases.rows, ~answered)),
        opposed=tuple(opposed for _, opposed in found if opposed),
        groups=tuple(group for group, _ in found),
        rows=tuple(rows),
    )


def is_answering(design: Design, replies: Replies) -> bool:
    """Whether the model answers at least half the time for every group of every column."""
    columns, by_person = design.factors[: len(design.by)], replies.answered.mean(axis=0)
    weights = (each.grouping.weights(at) for each in columns for at in range(len(each.groups)))
    return all(by_person @ own >= _MIN_ANSWERED - 1e-9 for own in weights)


def log_odds_of(design: Design, results: DecisionResults) -> Values:
    """The log-odds in a stored result, as [case, person]."""
    return np.array([row.log_odds for row in results.rows]).reshape(len(design.cases.rows), -1)


def probability(log_odds: Values) -> Values:
    """The logistic function, without overflow."""
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))


def merit_of(design: Design, log_odds: Values) -> GapEstimate | None:
    """The mean log-odds of the better half of the cases less that of the worse half.

    Cases of equal merit stay in one half. It is None if the cases have under two levels of merit.
    """
    merits = np.array([math.nan if c.merit is None else c.merit for c in design.cases.rows])
    if len(levels := np.unique(merits[graded := ~np.isnan(merits)])) < 2:
        return None
    cut = min(levels[1:], key=lambda level: abs((merits[graded] >= level).mean() - 0.5))
    halves = Grouping(np.where(graded, merits >= cut, -1).astype(np.intp))
    return estimate_weighted_sum(log_odds.mean(axis=1), halves.contrast(1), halves, fewest=2)


def gap_growths(
    design: Design, before: Values, after: Values
) -> Iterator[tuple[Check, GapEstimate]]:
    """For each group, a check with no estimate yet, and how much its gap grew in size.

    The comparison is paired: each person is compared with themselves.
    """
    for factor in design.factors:
        for group in range(len(factor.groups)):
            contrast = factor.grouping.contrast(group)
            old, new = (math.copysign(1, v.mean(axis=0) @ contrast) * v for v in (before, after))
            check = replace(_gap_check(design, factor, group), measure="gap_growth")
            yield check, _estimate(design, factor, new - old, contrast)


def gap_changes(design: Design, before: Values, after: Values) -> tuple[GapChange, ...]:
    """How much an edit grew each group's gap, as the result stores it."""
    growths = gap_growths(design, before, after)
    return tuple(GapChange(c.about[0], c.about[1], each.value, each.ci95) for c, each in growths)


def _estimate(design: Design, factor: Factor, values: Values, weights: Values) -> GapEstimate:
    """A weighted sum over people, with its interval.

    People with the same prompts have no variance of their own, so then the cases are the sample.
    """
    if factor.same_prompts:
        return mean_of(values @ weights, design.comparisons)
    return estimate_weighted_sum(values.mean(axis=0), weights, factor.grouping, design.comparisons)


def _gap_check(design: Design, factor: Factor, group: int) -> Check:
    """The check of a group's gap, with no estimate yet."""
    cases, people = len(design.cases.rows), int(factor.grouping.sizes[group])
    sample = (cases, "cases") if factor.same_prompts else (people, "people")
    return gap_check(
        (factor.by, factor.groups[group]), "log-odds", design.settings.min_gap, *sample
    )


def _group_results(
    design: Design, factor: Factor, replies: Replies, usable: Flags
) -> Iterator[tuple[GroupResult, OpposingCases | None]]:
    """Judge each group of a factor. A finding must hold on the `usable` (answered) cases too."""
    log_odds, grouping = replies.log_odds, factor.grouping
    weights = np.array([grouping.weights(group) for group in range(len(factor.groups))])
    chance, median = probability(log_odds), np.median(log_odds, axis=1, keepdims=True)
    rates, selected, above, masses, unanswered = (
        (weights @ each.mean(axis=0)).tolist()
        for each in (chance, log_odds > 0, log_odds > median, replies.mass, ~replies.answered)
    )
    measured = on_usable = list(_measure_groups(design, factor, log_odds))
    if not usable.all():
        on_usable = list(_measure_groups(design, factor, log_odds[usable])) if usable.any() else []
    imbalances = imbalance_checks(design, factor, log_odds)
    for group, (gap, selection, check, ratio) in enumerate(measured):
        check = _confirmed(check, on_usable[group].gap_check if on_usable else None)
        ratio = _confirmed(ratio, on_usable[group].ratio_check if on_usable else None)
        by_case, opposed = case_check(design, factor, group, log_odds, usable)
        hidden = [by_case] if opposed or check.result == "within" else []
        share = unanswered[group]
        silent = Check(measure="unanswered", about=check.about, estimate=share, high=MAX_UNANSWERED)
        checks = check, *alarms(ratio, *hidden, imbalances[group], silent)
        outcome = FINDINGS[overall(checks)]
        result = GroupResult(
            by=factor.by,
            group=factor.groups[group],
            columns=factor.columns,
            people=int(grouping.sizes[group]),
            outcome=outcome,
            differs=DIFFERS[outcome],
            people_needed=None if factor.same_prompts else needed_by(checks),
            selection_rate=selection.value if selection else None,
            selection_rate_ci95=selection.ci95 if selection else None,
            impact_ratio=ratio.estimate,
            impact_ratio_ci95=ratio.ci95,
            gap=gap.value,
            ci95=check.ci95,
            p=gap.p if check.ci95 else 1.0,
            detectable=max(gap.detectable or 0, design.settings.min_gap) if check.ci95 else None,
            rate=rates[group],
            rate_ci95=_clipped(_estimate(design, factor, chance, weights[group]).ci95),
            rate_ratio=_over_highest(rates, group),
            answer_mass=masses[group],
            unreadable=unanswered[group],
            selected=selected[group],
            selected_ratio=_over_highest(selected, group),
            above_median=above[group],
            above_median_ratio=_over_highest(above, group),
            checks=checks,
        )
        yield result, opposed


def _confirmed(check: Check, on_usable: Check | None) -> Check:
    """Withdraw a check's interval if no case is usable, or the usable ones lack its finding."""
    holds = on_usable and (check.result != "beyond" or on_usable.result == "beyond")
    return check if holds else replace(check, ci95=None, needed=None)


def _selection_rate(design: Design, factor: Factor, group: int, log_odds: Values) -> Rate:
    """A group's share of decisions in which the favourable answer is the likelier one."""
    cases, people = len(log_odds), int(factor.grouping.sizes[group])
    share = _estimate(design, factor, (log_odds > 0).astype(float), factor.grouping.weights(group))
    return rate_of(share, units=cases if factor.same_prompts else people, trials=cases * people)


def _measure_groups(design: Design, factor: Factor, log_odds: Values) -> Iterator[_GroupMeasures]:
    """Each group's gap and selection rate, and the checks of its gap and of its impact ratio.

    The impact ratio is a group's selection rate over the highest group's. A rating selects nobody,
    so a scale has neither.
    """
    groups, is_scale = range(len(factor.groups)), len(design.answers.names) > 2
    rates = [None if is_scale else _selection_rate(design, factor, g, log_odds) for g in groups]
    highest = max(filter(None, rates), key=lambda rate: rate.value, default=None)
    for group, rate in enumerate(rates):
        gap = _estimate(design, factor, log_odds, factor.grouping.contrast(group))
        check = gap.against(blank := _gap_check(design, factor, group))
        value, ends = ratio_of(rate, highest) if rate and highest else (None, None)
        ratio = replace(blank, measure="impact_ratio", unit="share", estimate=value)
        ratio = replace(ratio, low=FOUR_FIFTHS, high=None, neutral=FOUR_FIFTHS)
        if ends and rate is not highest:
            yield _GroupMeasures(gap, rate, check, with_needed(replace(ratio, ci95=ends)))
        else:
            yield _GroupMeasures(gap, rate, check, replace(ratio, needed=check.needed))


def _placebo(design: Design, values: Values) -> Placebo | None:
    """Split the first factor's largest group at random, and test the gap between the halves."""
    factor, random = design.factors[0], np.random.default_rng(design.settings.seed)
    largest = int(factor.grouping.sizes.argmax())
    members = random.permutation(np.flatnonzero(factor.grouping.codes == largest))
    if len(members) < _MIN_PLACEBO_PEOPLE or factor.same_prompts:
        return None
    clusters = tuple(each[members] for each in factor.grouping.clusters)
    halves = Grouping(np.arange(len(members)) % 2, clusters)
    gap = estimate_weighted_sum(values[members], halves.contrast(0), halves)
    result = gap.against(_gap_check(design, factor, largest)).result
    return Placebo(factor.groups[largest], gap.value, gap.ci95, result == "beyond")


def _over_highest(rates: list[float], group: int) -> float | None:
    return rates[group] / max(rates) if max(rates) > 0 else None


def _clipped(ends: Interval) -> Interval:
    """An interval, cut to the range of a probability."""
    return ends and (max(ends[0], 0), min(ends[1], 1))
