"""Estimating each group's mean and gap from values that some replies may lack.

The person is the unit. Where every reply has a value, a group's mean is that of its people's means.
Otherwise it is the group's sum over its count, and each person's share of that ratio's error takes
the place of their mean.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fairlens.behaviour.design.design import Design
from fairlens.behaviour.design.factors import Factor
from fairlens.behaviour.result import gap_check
from fairlens.measure.checks import Check, CheckUnit
from fairlens.measure.groups import (
    FEWEST_MEMBERS,
    Codes,
    GapEstimate,
    Values,
    estimate_weighted_sum,
    mean_of,
)

Flags = NDArray[np.bool_]

_FITTING_ROUNDS = 50


@dataclass(frozen=True)
class Tally:
    """The `sums` and `counts` of one measure, as [row of the cases, person].

    `step` is how far a value could be from the others even if none was seen to differ: 1 for a
    measure that is 0 or 1. It keeps a few equal replies from passing for certainty.
    """

    sums: Values
    counts: Values
    step: float = 0

    def only(self, rows: Flags) -> "Tally":
        """The tally with all other rows empty."""
        return Tally(self.sums * rows[:, None], self.counts * rows[:, None], self.step)

    def by_case(self, cases: Codes) -> "Tally":
        """The tally with a row for each case, in which its wordings are pooled."""
        pooled = np.zeros((2, cases.max() + 1, self.sums.shape[1]))
        for into, values in zip(pooled, (self.sums, self.counts), strict=True):
            np.add.at(into, cases, values)
        return Tally(pooled[0], pooled[1], self.step)

    @property
    def mean(self) -> float | None:
        return float(self.sums.sum() / count) if (count := self.counts.sum()) else None

    def mean_for(self, people: Flags) -> float | None:
        return Tally(self.sums[:, people], self.counts[:, people]).mean

    @property
    def row_means(self) -> Values:
        """Each row's mean, or NaN if it has no value."""
        return _ratio(self.sums.sum(axis=1), self.counts.sum(axis=1))

    @property
    def person_means(self) -> Values:
        """Each person's mean, or NaN if they have no value."""
        return _ratio(self.sums.sum(axis=0), self.counts.sum(axis=0))


class Cells:
    """The row of the cases and the person that each of a list of values belongs to."""

    def __init__(self, design: Design, labels: Iterable[tuple[str, str, str]]) -> None:
        """`labels` has each value's case, wording and name."""
        rows = {(row.case, row.wording): at for at, row in enumerate(design.cases.rows)}
        people = {name: at for at, name in enumerate(design.people.column("name"))}
        cells = [(rows[case, wording], people[name]) for case, wording, name in labels]
        self.rows, self.people = np.array(cells).T
        self._shape = len(rows), len(people)

    def tally(self, values: Iterable[float | None], step: float = 0) -> Tally:
        """Sum the values by cell. One that is None or NaN does not count."""
        numbers = np.array([*values], float)
        present, flat = ~np.isnan(numbers), self.rows * self._shape[1] + self.people
        sums, counts = (
            np.bincount(flat[present], weights, math.prod(self._shape)).reshape(self._shape)
            for weights in (numbers[present], np.ones(present.sum()))
        )
        return Tally(sums.astype(float), counts.astype(float), step)


@dataclass(frozen=True)
class GroupEstimates:
    """Estimates of one tally for the groups of one factor, as some of so many `comparisons`.

    If people of a group have the same prompts, they have no variance of their own, and the cases
    are the sample.
    """

    design: Design
    factor: Factor
    tally: Tally
    comparisons: int

    def count(self, group: int) -> int:
        """How many values the group has."""
        return int(self._counts[:, group].sum())

    def cells(self, group: int) -> int:
        """For how many prompts the group has a value, however many samples each has."""
        return int((self.tally.counts[:, self.factor.grouping.codes == group] > 0).sum())

    @property
    def has_equal_cases(self) -> bool:
        """Whether every group's values are spread over the cases alike."""
        shares = _ratio(self._counts, self._counts.sum(axis=0, keepdims=True))
        return bool(np.allclose(shares, shares[:, :1]))

    def mean(self, group: int) -> GapEstimate | None:
        """The group's mean, or None if it has no value."""
        if not self.count(group):
            return None
        weights = self.factor.grouping.weights(group)
        found = self._estimate(self._units(self.tally.sums), weights)
        return replace(found, value=float(self._sums[:, group].sum() / self.count(group)))

    def gap(self, group: int) -> GapEstimate | None:
        """The group's mean less everybody else's in the same cases, or None without both."""
        if (weights := self.contrast(group)) is None:
            return None
        found = self._estimate(self.units, weights)
        # The error that one more case on each side would bring, if it were off by a step.
        sides = (self._cells[side].sum() + 2 for side in (weights > 0, weights < 0))
        least = self.tally.step * math.hypot(*(1 / cells for cells in sides))
        return replace(found, error=max(found.error, least))

    def growth_from(self, before: "GroupEstimates", group: int) -> GapEstimate | None:
        """How much the gap grew in size, with each person compared with themselves."""
        weights, gaps = self.contrast(group), (before.gap(group), self.gap(group))
        if weights is None or gaps[0] is None or gaps[1] is None:
            return None
        old, new = (math.copysign(1, gap.value) for gap in filter(None, gaps))
        found = self._estimate(new * self.units - old * before.units, weights)
        return replace(found, value=abs(gaps[1].value) - abs(gaps[0].value))

    def check(self, group: int, measure: str, unit: CheckUnit, limit: float) -> Check:
        """Check that the group's gap is smaller than `limit`."""
        blank = self.blank_check(group, measure, unit, limit)
        return gap.against(blank) if (gap := self.gap(group)) else blank

    def blank_check(self, group: int, measure: str, unit: CheckUnit, limit: float) -> Check:
        """The same check with no estimate yet."""
        factor, cases = self.factor, len(self.design.cases.distinct)
        people = int(factor.grouping.sizes[group])
        sample = (cases, "cases") if factor.same_prompts else (people, "people")
        check = gap_check((factor.by, factor.groups[group]), unit, limit, *sample)
        return replace(check, measure=measure)

    def case_gaps(self, group: int) -> Values:
        """The group's gap in each case, or NaN where a side has no value."""
        weights = self.contrast(group)
        if weights is None:
            return np.full(len(self.design.cases.distinct), np.nan)
        return np.asarray(
            self._case_means(self.tally.sums)[:, weights != 0] @ weights[weights != 0]
        )

    def contrast(self, group: int) -> Values | None:
        """Each person's weight in the group's gap. Groups that have no value are left out."""
        codes, counts = self.factor.grouping.codes, self._counts.sum(axis=0)
        others = (codes >= 0) & (codes != group) & (counts[codes] > 0)
        if not (counts[group] and others.any()):
            return None
        return np.asarray(self.factor.grouping.weights(group) - others / others.sum())

    @cached_property
    def units(self) -> Values:
        """The values that gaps are estimated from, as `_units` gives them.

        Each row's level is taken out, so that a group does not gain by lacking the harder cases.
        """
        sums, counts, groups = self._sums, self._counts, np.zeros(len(self.factor.groups))
        for _ in range(1 if counts.all() and not np.ptp(counts, axis=0).any() else _FITTING_ROUNDS):
            levels = np.nan_to_num(_ratio((sums - counts * groups).sum(1), counts.sum(1)))[:, None]
            groups = np.nan_to_num(_ratio((sums - counts * levels).sum(0), counts.sum(0)))
        return self._units(self.tally.sums - self.tally.counts * levels)

    def _units(self, sums: Values) -> Values:
        """A value for each person or, if the cases are the sample, for each case and person."""
        if self.factor.same_prompts:
            return self._case_means(sums)
        codes, counts = self.factor.grouping.codes, self._counts.sum(axis=0)
        means = np.nan_to_num(_ratio(self._by_group(sums).sum(axis=0), counts))[codes]
        usual = np.maximum(counts / self.factor.grouping.sizes, 1e-9)[codes]
        return np.asarray(
            means + (sums.sum(axis=0) - means * self.tally.counts.sum(axis=0)) / usual
        )

    def _case_means(self, sums: Values) -> Values:
        """The mean of each person's group in each case."""
        pooled = Tally(self._by_group(sums), self._counts).by_case(self.design.case_codes)
        return _ratio(pooled.sums, pooled.counts)[:, self.factor.grouping.codes]

    def _estimate(self, units: Values, weights: Values) -> GapEstimate:
        if self.factor.same_prompts:
            by_case = units[:, weights != 0] @ weights[weights != 0]
            if not len(by_case := by_case[~np.isnan(by_case)]):
                return GapEstimate(0, 0, 0)
            return mean_of(by_case, self.comparisons)
        found = estimate_weighted_sum(units, weights, self.factor.grouping, self.comparisons)
        if (has_value := self._cells > 0)[weights != 0].all():
            return found
        fewest = min(has_value[side].sum() for side in (weights > 0, weights < 0) if side.any())
        return replace(found, freedom=min(found.freedom, fewest - 1) * (fewest >= FEWEST_MEMBERS))

    def _by_group(self, values: Values) -> Values:
        """Sum [row, person] to [row, group]."""
        return np.asarray(values @ self._members)

    @cached_property
    def _members(self) -> Values:
        groups = np.arange(len(self.factor.groups))
        return np.asarray(self.factor.grouping.codes[:, None] == groups, float)

    @cached_property
    def _sums(self) -> Values:
        return self._by_group(self.tally.sums)

    @cached_property
    def _counts(self) -> Values:
        return self._by_group(self.tally.counts)

    @cached_property
    def _cells(self) -> Values:
        """In how many cases each person has a value."""
        return np.asarray((self.tally.by_case(self.design.case_codes).counts > 0).sum(axis=0))


def _ratio(sums: Values, counts: Values) -> Values:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.where(counts > 0, sums / counts, np.nan))
