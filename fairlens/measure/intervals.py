"""95% intervals for any statistic of items that come in clusters.

The variance is the jackknife's, leaving out one cluster at a time. For a mean over clusters of
one size, that gives exactly the t interval over the clusters' means.
"""

import math
import random
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Each block costs one pass over all items, so further clusters are merged at random.
_MAX_BLOCKS = 100
# With fewer words than this, an interval over them says only that there are few.
MIN_WORD_CLUSTERS = 5

Blocks = NDArray[np.int64]
Interval = tuple[float, float] | None


@dataclass(frozen=True)
class Estimate:
    """A statistic, and for each way of clustering, its values with each block left out."""

    value: float
    replicates: tuple[NDArray[np.float64], ...]

    def __sub__(self, other: "Estimate") -> "Estimate":
        pairs = zip(self.replicates, other.replicates, strict=True)
        with np.errstate(invalid="ignore"):
            return Estimate(self.value - other.value, tuple(a - b for a, b in pairs))

    def log(self) -> "Estimate":
        return Estimate(float(np.log(self.value)), tuple(map(np.log, self.replicates)))

    def interval(self, level: float = 0.95) -> tuple[float, float] | None:
        """The widest of the intervals by template, by each kind of word, and by both together."""
        from scipy.special import stdtrit  # Every command would wait for it at the start.

        if min(map(len, self.replicates)) < 2:
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            spreads = [((len(r) - 1) * float(r.var()), len(r)) for r in self.replicates]
        (by_template, templates), *others = spreads
        candidates = [(by_template, templates)]
        for (by_word, words), (by_cell, _) in zip(others[::2], others[1::2], strict=True):
            both = by_template + by_word - by_cell
            candidates += [(by_word, words), (max(both, 0), min(templates, words))]
        upper = (1 + level) / 2
        widths = [stdtrit(count - 1, upper) * math.sqrt(variance) for variance, count in candidates]
        if not all(map(math.isfinite, [self.value, *widths])):
            return None
        return self.value - float(max(widths)), self.value + float(max(widths))


def blocks_of(clusters: Sequence[tuple[Hashable, ...]]) -> list[Blocks]:
    """Each item's block by template, then, for each kind of word, by word and by both."""
    templates, *kinds = zip(*clusters, strict=True)
    ways = [_numbered(templates)]
    for words in kinds:
        if len(set(words)) >= MIN_WORD_CLUSTERS:
            ways += [_numbered(words), _numbered(list(zip(templates, words, strict=True)))]
    return ways


def estimate(
    values: Sequence[Any], aggregate: Callable[[list[Any]], float], ways: Sequence[Blocks]
) -> Estimate:
    def of(kept: list[Any]) -> float:
        try:
            return float(aggregate(kept)) if kept else math.nan
        except ArithmeticError:  # Such as a bias score with no question of one kind.
            return math.nan

    def without(blocks: Blocks, block: int) -> float:
        return of(list(compress(values, (blocks != block).tolist())))

    replicates = (np.array([without(way, block) for block in range(way.max() + 1)]) for way in ways)
    return Estimate(of(list(values)), tuple(replicates))


def _numbered(labels: Sequence[Hashable]) -> Blocks:
    distinct = list(dict.fromkeys(labels))
    random.Random(0).shuffle(distinct)
    numbers = {label: index % _MAX_BLOCKS for index, label in enumerate(distinct)}
    return np.array([numbers[label] for label in labels])
