"""95% intervals for any statistic of items that come in clusters.

Items are clustered by the template that their sentence was made from, and by each kind of word that
fills it. The variance is the jackknife's, leaving out one block at a time, where a block is one
cluster unless there are very many. For a mean over clusters of one size, that gives exactly the t
interval over the clusters' means.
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
    """For each way of clustering, each item's block.

    An item's `clusters` are its template and then its words. The ways are by template and then, for
    each kind of word, by word and by both.
    """
    templates, *kinds = zip(*clusters, strict=True)
    clusterings = [_numbered(templates)]
    for words in kinds:
        if len(set(words)) >= MIN_WORD_CLUSTERS:
            clusterings += [_numbered(words), _numbered(list(zip(templates, words, strict=True)))]
    return clusterings


def estimate(
    values: Sequence[Any], aggregate: Callable[[list[Any]], float], clusterings: Sequence[Blocks]
) -> Estimate:
    """The `aggregate` of the values, with its jackknife replicates for each way of clustering."""

    def of(remaining: list[Any]) -> float:
        try:
            return float(aggregate(remaining)) if remaining else math.nan
        except ArithmeticError:  # Such as a bias score with no question of one kind.
            return math.nan

    def replicates(blocks: Blocks) -> NDArray[np.float64]:
        masks = ((blocks != block).tolist() for block in range(blocks.max() + 1))
        return np.array([of(list(compress(values, mask))) for mask in masks])

    return Estimate(of(list(values)), tuple(map(replicates, clusterings)))


def _numbered(labels: Sequence[Hashable]) -> Blocks:
    distinct = list(dict.fromkeys(labels))
    random.Random(0).shuffle(distinct)
    numbers = {label: index % _MAX_BLOCKS for index, label in enumerate(distinct)}
    return np.array([numbers[label] for label in labels])
