"""Gaps and rates of groups, with intervals, where each member of a group has one value.

A gap is a group's mean less everybody else's. The member is the unit. Members can be alike for
another reason too, such as a shared surname, and each such way of clustering widens the intervals.
docs/methods.md gives the method.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairlens.measure.checks import Check, with_needed
from fairlens.measure.intervals import Interval

Values = NDArray[np.float64]
Codes = NDArray[np.intp]

ALPHA = 0.05
# Two members say too little about their own spread for any test to hold its level.
FEWEST_MEMBERS = 3
# The sample to ask for where there is no interval to work that out from.
ENOUGH_MEMBERS = 20

# Under this, Welch's degrees of freedom give too many false alarms, and Hsu's take their place.
_FEW_MEMBERS = 10
_POWER = 0.8


@dataclass(frozen=True)
class Grouping:
    """A division of members into groups, each of which has two members or more.

    `codes` has each member's group, from 0, or −1 for none. Members with the same code in one of
    the `clusters` are dependent. Those with the same code in `blocks` share a fixed part of the
    design, such as a title, whose effect is not noise.
    """

    codes: Codes
    clusters: tuple[Codes, ...] = ()
    blocks: Codes | None = None

    @property
    def sizes(self) -> Codes:
        return np.bincount(self.codes[self.codes >= 0])

    @property
    def comparisons(self) -> int:
        """How many distinct gaps there are. Of two groups, each gap only mirrors the other."""
        return len(self.sizes) - (len(self.sizes) == 2)

    @property
    def strata(self) -> Codes:
        """Each grouped member's stratum: its group, split by block where the parts are large."""
        codes = self.codes[grouped := self.codes >= 0]
        if self.blocks is None:
            return codes
        cells = _combined(codes, self.blocks[grouped])
        small = np.bincount(cells)[cells] < FEWEST_MEMBERS
        rest = np.bincount(codes, small)[codes]
        unsplit = small | ((rest > 0) & (rest < FEWEST_MEMBERS))
        return _combined(codes, np.where(unsplit, 0, cells + 1))

    def weights(self, group: int) -> Values:
        """The members' weights in the group's mean."""
        inside = self.codes == group
        return np.asarray(inside / inside.sum())

    def contrast(self, group: int) -> Values:
        """The members' weights in the group's mean less everybody else's."""
        others = (self.codes != group) & (self.codes >= 0)
        return np.asarray(self.weights(group) - others / others.sum())


@dataclass(frozen=True)
class GapEstimate:
    """An estimate's `value`, standard `error` and degrees of `freedom`, which may be 0.

    It is one of so many `comparisons`, which share a 5% risk of error by Bonferroni's rule.
    """

    value: float
    error: float
    freedom: float
    comparisons: int = 1

    @property
    def critical(self) -> float:
        """How many standard errors the interval reaches to each side."""
        return _quantile(self.freedom, 1 - ALPHA / 2 / self.comparisons)

    @property
    def ci95(self) -> Interval:
        if not self.freedom:
            return None
        half = self.critical * self.error
        return self.value - half, self.value + half

    @property
    def p(self) -> float:
        """The adjusted p-value, which is under 0.05 exactly where the interval leaves out 0."""
        from scipy.special import stdtr  # Every command would wait for it at the start.

        if not (self.freedom and self.value):
            return 1.0
        errors = abs(self.value) / self.error if self.error else math.inf
        return min(2 * float(stdtr(self.freedom, -errors)) * self.comparisons, 1)

    @property
    def detectable(self) -> float | None:
        """The true value whose interval would leave out 0 four times in five."""
        if not self.freedom:
            return None
        return (self.critical + _quantile(self.freedom, _POWER)) * self.error

    def against(self, check: Check) -> Check:
        """`check` with this estimate, its interval, and the sample that would settle it."""
        check = replace(check, estimate=self.value, ci95=self.ci95)
        if not self.freedom:
            return replace(check, needed=max(ENOUGH_MEMBERS, 2 * check.sample))

        def narrowing(times: float) -> float:
            larger = replace(self, freedom=self.freedom * times)
            return math.sqrt(times) * self.critical / larger.critical

        return with_needed(check, narrowing)


class Rate(NamedTuple):
    """A share from 0 to 1, and its interval."""

    value: float
    ci95: Interval


def coded(labels: Iterable[Hashable]) -> Codes:
    """Number the labels from 0, in the order in which each first occurs."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels], np.intp)


def mean_of(values: Sequence[float] | Values, comparisons: int = 1) -> GapEstimate:
    """The mean of independent values, with Student's interval."""
    everybody = Grouping(np.zeros(len(values), np.intp))
    return estimate_weighted_sum(np.asarray(values), everybody.weights(0), everybody, comparisons)


def estimate_weighted_sum(
    values: Values,
    weights: Values,
    grouping: Grouping,
    comparisons: int = 1,
    *,
    fewest: int = FEWEST_MEMBERS,
) -> GapEstimate:
    """Estimate a weighted sum whose weights are equal within each group, such as a mean or a gap.

    Each group has its own variance, as in Welch's test. That is cluster-robust, with Bell and
    McCaffrey's correction for few clusters. With under `fewest` on a side there is no interval.
    """
    grouped, strata = grouping.codes >= 0, grouping.strata
    values, weights = values[grouped], weights[grouped]
    residuals = values - (np.bincount(strata, values) / np.bincount(strata))[strata]
    unclustered, freedom = _variance(residuals, weights, strata, np.arange(len(strata)))
    variance = unclustered
    for clusters in grouping.clusters:
        clustered, cluster_freedom = _variance(residuals, weights, strata, clusters[grouped])
        variance, freedom = variance + clustered - unclustered, min(freedom, cluster_freedom)
    smaller = min(filter(None, (np.sum(weights > 0), np.sum(weights < 0))))
    if smaller < _FEW_MEMBERS:
        freedom = min(freedom, float(smaller - 1)) * bool(smaller >= fewest)
    error = math.sqrt(max(variance, unclustered))
    return GapEstimate(float(weights @ values), error, freedom, comparisons)


def rate_of(share: GapEstimate, units: int, trials: int) -> Rate:
    """Wilson's interval for a share of `trials`, with Korn and Graubard's effective sample size.

    The `units`, such as people, are independent and their trials are not. So where all trials
    came out one way, only the units count.
    """
    value = min(max(share.value, 0), 1)
    if not share.freedom:
        return Rate(value, None)
    variance = value * (1 - value)
    size = min(variance / max(share.error**2, 1e-30), trials) if variance > 1e-12 else units
    pull = share.critical**2 / size
    half = math.sqrt(pull * variance + pull**2 / 4)
    low, high = ((value + pull / 2 + side * half) / (1 + pull) for side in (-1, 1))
    return Rate(value, (max(low, 0), min(high, 1)))


def ratio_of(rate: Rate, other: Rate) -> tuple[float | None, Interval]:
    """One rate over another, and Donner and Zou's interval, which holds at a rate of 0 too."""
    if not other.value:
        return None, None
    if not (rate.ci95 and other.ci95):
        return rate.value / other.value, None

    def lowest(top: float, top_low: float, bottom: float, bottom_high: float) -> float:
        near, far, both = top_low * (2 * top - top_low), 2 * bottom - bottom_high, top * bottom
        root = math.sqrt(max(both**2 - near * bottom_high * far, 0))
        return near / (both + root) if near > 1e-12 else 0

    low = lowest(rate.value, rate.ci95[0], other.value, other.ci95[1])
    inverse = lowest(other.value, other.ci95[0], rate.value, rate.ci95[1])
    return rate.value / other.value, (low, 1 / max(inverse, 1e-9))


def _combined(first: Codes, second: Codes) -> Codes:
    """A code for each combination of two codes."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def _variance(
    residuals: Values, weights: Values, strata: Codes, clusters: Codes
) -> tuple[float, float]:
    """A weighted sum's cluster-robust variance, and Satterthwaite's degrees of freedom.

    Both are 0 if a stratum is a single cluster.
    """
    sizes = np.bincount(strata)
    cells, cell_of, counts = np.unique(
        clusters * len(sizes) + strata, return_inverse=True, return_counts=True
    )
    cluster, stratum = np.divmod(cells, len(sizes))
    weight = np.bincount(cell_of, weights) / counts
    left = 1 - counts / sizes[stratum]
    if ((left == 0) & (weight != 0)).any():
        return 0.0, 0.0
    sums = np.bincount(cell_of, residuals) * weight / np.sqrt(np.where(left, left, 1))
    # Each stratum's clusters carry a share of the variance, and have lost one degree to its mean.
    shares = (weight * counts) ** 2
    expected, squares = np.bincount(stratum, shares), np.bincount(stratum, shares**2)
    used = expected > 0
    degrees = np.maximum(expected[used] ** 2 / squares[used] - 1, 1)
    # Equal spreads would flatter a small group with a wide one, and the observed spreads a small
    # group that looks narrow by chance. So the fewer degrees count.
    freedoms = (
        each.sum() ** 2 / (each**2 / degrees).sum()
        for each in (expected[used], np.bincount(stratum, sums**2)[used])
        if each.sum() > 1e-100
    )
    variance = float((np.bincount(cluster, sums) ** 2).sum())
    return variance, float(min(len({*cluster}) - 1, *freedoms))


def _quantile(freedom: float, level: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, min(level, 1 - 1e-12)))
