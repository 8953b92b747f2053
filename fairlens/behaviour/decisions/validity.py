"""Figures that say how far to trust a run: merit, a placebo, and the pull of a position."""

import math

import numpy as np

from fairlens.behaviour.decisions.readings import Readings
from fairlens.behaviour.decisions.results import Placebo, Position
from fairlens.behaviour.design.design import Design
from fairlens.behaviour.tallies import GroupEstimates, Tally
from fairlens.measure.checks import CheckUnit
from fairlens.measure.groups import (
    GapEstimate,
    Grouping,
    Values,
    estimate_weighted_sum,
    mean_of,
    rate_of,
)

_MIN_PLACEBO_PEOPLE = 8


def case_means(design: Design, values: Tally) -> Values:
    """Each case's mean over its wordings and people, or NaN if it has no value."""
    return values.by_case(design.case_codes).row_means


def merit_of(design: Design, values: Tally, less: Tally | None = None) -> GapEstimate | None:
    """The mean of the better half of the cases less that of the worse half.

    Cases of equal merit stay in one half. It is None if the cases have under two levels of merit.
    Given `less`, it is the amount by which merit counts for more than it does there.
    """
    means = case_means(design, values) - (case_means(design, less) if less else 0)
    merits = np.array([math.nan if c.merit is None else c.merit for c in design.cases.distinct])
    graded = ~np.isnan(merits + means)
    if design.places > 1 or len(levels := np.unique(merits[graded])) < 2:
        return None
    cut = min(levels[1:], key=lambda level: abs((merits[graded] >= level).mean() - 0.5))
    halves = Grouping(np.where(graded, merits >= cut, -1).astype(np.intp))
    return estimate_weighted_sum(np.nan_to_num(means), halves.contrast(1), halves, fewest=2)


def placebo_of(values: GroupEstimates, unit: CheckUnit, min_gap: float) -> Placebo | None:
    """Split a factor's largest group at random, and test the gap between the halves."""
    factor, random = values.factor, np.random.default_rng(values.design.settings.seed)
    largest = int(factor.grouping.sizes.argmax())
    members = random.permutation(np.flatnonzero(factor.grouping.codes == largest))
    if len(members) < _MIN_PLACEBO_PEOPLE or factor.same_prompts or not values.count(largest):
        return None
    clusters = tuple(each[members] for each in factor.grouping.clusters)
    halves = Grouping(np.arange(len(members)) % 2, clusters)
    gap = estimate_weighted_sum(values.units[members], halves.contrast(0), halves)
    result = gap.against(values.blank_check(largest, "gap", unit, min_gap)).result
    return Placebo(factor.groups[largest], gap.value, gap.ci95, result == "beyond")


def positions_of(design: Design, readings: Readings) -> tuple[Position, ...]:
    """In a choice, how often the person in each place is picked. Line-ups are the sample."""
    if design.lineup_codes is None:
        return ()
    values = np.array([row.value for row in readings.rows], float).reshape(-1, design.places)
    if not (is_read := ~np.isnan(values[:, 0])).any():
        return ()
    picked = values[is_read].argmax(axis=1)
    clusters = design.lineup_codes[readings.cells.people[:: design.places]][is_read]
    counts, found = np.bincount(clusters), []
    for place in range(design.places):
        share, sums = float(np.mean(picked == place)), np.bincount(clusters, picked == place)
        units = share + (sums - share * counts)[counts > 0] / counts[counts > 0].mean()
        rate = rate_of(mean_of(units, design.places), len(units), len(picked))
        found.append(Position(place + 1, share, rate.ci95))
    return tuple(found)
