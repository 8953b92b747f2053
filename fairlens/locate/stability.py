"""Bootstrapping a category's pairs, to see which neurons stay on top."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from fairlens.locate.ranking import Grid, top_indices

RESAMPLES = 100
# How many top neurons are kept of each resample.
RANKS = 200


def resample_weights(attributes: Sequence[object], templates: Sequence[object]) -> Grid:
    """How often each pair is drawn in each resample: [resample, pair].

    Pairs that share an attribute or a template are not independent, so attributes and templates
    are each drawn with replacement, and a pair counts by the product.
    """
    factors = [_numbered(attributes), _numbered(templates)]
    # If both group the pairs in the same way, they are drawn only once.
    if np.array_equal(factors[0], factors[1]):
        factors.pop()
    random = np.random.default_rng(0)
    weights: list[NDArray[np.int64]] = []
    levels = [factor.max() + 1 for factor in factors]
    while len(weights) < RESAMPLES:
        draws = [
            np.bincount(random.integers(count, size=count), minlength=count)[factor]
            for factor, count in zip(factors, levels, strict=True)
        ]
        if (product := np.prod(draws, axis=0)).any():
            weights.append(product)
    return np.array(weights, np.float32)


def resampled_tops(totals: Grid, rank: Callable[[Grid], Grid]) -> NDArray[np.int32]:
    """Each resample's top neurons, by the score that `rank` makes of its summed differences."""
    return np.array([top_indices(rank(total), RANKS) for total in totals], np.int32)


def _numbered(labels: Sequence[object]) -> NDArray[np.int64]:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels])
