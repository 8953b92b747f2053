"""Whether groups differ in a value that each of their members has one of.

The member is the unit. Members can be alike for another reason too, such as a shared surname, and
each such way of clustering widens the intervals. docs/behaviour.md gives the method.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fairlens.errors import FairLensError
from fairlens.measure.intervals import Interval

Values = NDArray[np.float64]
Codes = NDArray[np.intp]

ALPHA = 0.05
_POWER = 0.8
_FEW = 8
_SHUFFLES, _NUMBERS_AT_ONCE = 1_999, 2_000_000


@dataclass(frozen=True)
class Grouping:
    """Each member's group, from 0, or −1 for none. Each group has two members or more."""

    codes: Codes
    clusters: tuple[Codes, ...] = ()

    @property
    def sizes(self) -> Codes:
        return np.bincount(self.codes[self.codes >= 0])

    def weights(self, group: int) -> Values:
        """Of the group's mean."""
        inside = self.codes == group
        return np.asarray(inside / inside.sum())

    def contrast(self, group: int) -> Values:
        """Of the group's mean less everybody else's."""
        others = (self.codes != group) & (self.codes >= 0)
        return np.asarray(self.weights(group) - others / others.sum())


@dataclass(frozen=True)
class Spread:
    """An estimate's `value`, standard `error` and degrees of `freedom`, which may be 0."""

    value: float
    error: float
    freedom: float

    @property
    def ci95(self) -> Interval:
        if not self.freedom:
            return None
        half = _quantile(self.freedom, 1 - ALPHA / 2) * self.error
        return self.value - half, self.value + half

    @property
    def p(self) -> float:
        return float(_p(np.array(self.value), np.array(self.error), np.array(self.freedom)))

    def detectable(self, level: float) -> float | None:
        """The true value that a test at this level would find four times in five."""
        if not self.freedom:
            return None
        reach = _quantile(self.freedom, 1 - level / 2) + _quantile(self.freedom, _POWER)
        return reach * self.error


@dataclass(frozen=True)
class Tested:
    """`p` allows for all the groups tested. `detectable` is None if no gap could be found."""

    gap: Spread
    p: float
    detectable: float | None


def require_gap(gap: float) -> None:
    if not (isinstance(gap, int | float) and 0 <= gap < math.inf):
        raise FairLensError(f"The smallest gap is {gap!r}. Use a number from 0 up.")


def coded(labels: Sequence[Hashable]) -> Codes:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels], np.intp)


def spread_of(values: Values, weights: Values, grouping: Grouping) -> Spread:
    """Of a weighted sum whose weights are equal within each group.

    The variance is cluster-robust, with Bell and McCaffrey's correction for few clusters.
    """
    own = grouping.codes >= 0
    codes, values, weights = grouping.codes[own], values[own], weights[own]
    residuals = values - (np.bincount(codes, values) / grouping.sizes)[codes]
    alone, freedom = _variance(residuals, weights, codes, np.arange(len(codes)))
    variance = alone
    for clusters in grouping.clusters:
        shared, fewer = _variance(residuals, weights, codes, clusters[own])
        variance, freedom = variance + shared - alone, min(freedom, fewer)
    return Spread(float(weights @ values), math.sqrt(max(variance, alone)), freedom)


def tested_gaps(values: Values, groupings: Sequence[Grouping], seed: int) -> list[list[Tested]]:
    """Every group's gap, against the least p that any group gets when the labels are shuffled."""
    chance = np.sort(_smallest_p(values, groupings, seed))
    critical = float(chance[int(ALPHA * (len(chance) + 1)) - 1])

    # With very few members, even the most extreme labelling comes up too often.
    can_find = critical > chance[0] * (1 + 1e-9) or (len(values) > _FEW and not np.ptp(values))

    def tested(gap: Spread) -> Tested:
        as_small = np.searchsorted(chance, gap.p * (1 + 1e-9), side="right")
        detectable = gap.detectable(min(critical, ALPHA)) if can_find else None
        # Shuffling takes the spreads to be equal, which flatters a small group with a wide one.
        return Tested(gap, max(float(as_small + 1) / (len(chance) + 1), gap.p), detectable)

    return [
        [tested(spread_of(values, each.contrast(g), each)) for g in range(len(each.sizes))]
        for each in groupings
    ]


def _variance(
    residuals: Values, weights: Values, codes: Codes, clusters: Codes
) -> tuple[float, float]:
    """With Satterthwaite's degrees of freedom, which are 0 if a group is a single cluster."""
    sizes = np.bincount(codes)
    cells, cell_of, counts = np.unique(
        clusters * len(sizes) + codes, return_inverse=True, return_counts=True
    )
    cluster, group = np.divmod(cells, len(sizes))
    weight = np.bincount(cell_of, weights) / counts
    left = 1 - counts / sizes[group]
    if ((left == 0) & (weight != 0)).any():
        return 0.0, 0.0
    sums = np.bincount(cell_of, residuals) * weight / np.sqrt(np.where(left, left, 1))
    # Each group's clusters carry a share of the variance, and have lost one degree to its mean.
    shares = (weight * counts) ** 2
    whole, squares = np.bincount(group, shares), np.bincount(group, shares**2)
    used = whole > 0
    degrees = np.maximum(whole[used] ** 2 / squares[used] - 1, 1)
    freedom = min(whole.sum() ** 2 / (whole[used] ** 2 / degrees).sum(), len({*cluster}) - 1)
    return float((np.bincount(cluster, sums) ** 2).sum()), float(freedom)


def _smallest_p(values: Values, groupings: Sequence[Grouping], seed: int) -> Values:
    chance, step = np.random.default_rng(seed), max(_NUMBERS_AT_ONCE // len(values), 1)
    found = []
    for start in range(0, _SHUFFLES, step):
        rows = np.tile(values - values.mean(), (min(step, _SHUFFLES - start), 1))
        shuffled = chance.permuted(rows, axis=1)
        found.append(np.min([_unclustered_p(shuffled, each) for each in groupings], axis=0))
    return np.concatenate(found)


def _unclustered_p(rows: Values, grouping: Grouping) -> Values:
    """For each row of values, the least `Spread.p` of any group's gap, all at once."""
    sizes, members = grouping.sizes, grouping.codes[:, None] == np.arange(len(grouping.sizes))
    sums, squares = rows @ members, rows**2 @ members
    # As [group of the member, group that is tested].
    weights = np.where(np.eye(len(sizes)), 1 / sizes, -1 / (sizes.sum() - sizes))
    variances = np.maximum(squares - sums**2 / sizes, 0) * sizes / (sizes - 1) @ weights**2
    shares = weights**2 * sizes[:, None]
    freedom = shares.sum(axis=0) ** 2 / (shares**2 / (sizes[:, None] - 1)).sum(axis=0)
    return np.asarray(_p(sums @ weights, np.sqrt(variances), freedom).min(axis=1))


def _p(value: Values, error: Values, freedom: Values) -> Values:
    from scipy.special import stdtr  # Every command would wait for it at the start.

    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(2 * stdtr(freedom, -abs(value) / error), nan=1)


def _quantile(freedom: float, level: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, min(level, 1 - 1e-12)))
