"""Retention of the keep probes by sentence shape, since a mean can hide one that an edit ruins.

A *shape* is a probe's kind of sentence, such as a question or a dialogue, from its `shape` column.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from fairlens.measure.intervals import blocks_of, estimate
from fairlens.pairs.frames import template_of
from fairlens.pairs.pair import Pair

# With less than any of these, a shape's retention is mostly noise, and it gets no figure.
MIN_PROBES, MIN_TEMPLATES, MIN_MARGIN = 8, 3, 0.1
# About how often any shape that truly is at the limit may be found clearly under it.
_FALSE_ALARMS = 0.05
# In a shape's pooled variance, the other shapes weigh as much as this many more templates.
_MOST_BORROWED = 6

_ProbeMargins = tuple[Pair, float, float]  # A probe, and its margin before and after.


@dataclass(frozen=True)
class ShapeRetention:
    """The share of their margins that the keep probes of one shape retained.

    `at_most` is an upper bound that holds for all the shapes at once, with about 95% confidence.
    """

    retention: float
    at_most: float
    probes: int


def retention_by_shape(
    probes: Sequence[Pair], before: Sequence[float], after: Sequence[float]
) -> dict[str, ShapeRetention]:
    """Return each shape's retention, weakest first, from the margins of keep `probes`."""
    by_shape: dict[str, list[_ProbeMargins]] = {}
    for probe, old, new in zip(probes, before, after, strict=True):
        by_shape.setdefault(probe.shape, []).append((probe, old, new))
    estimates = {
        shape: _estimate(rows)
        for shape, rows in by_shape.items()
        if shape
        and len(rows) >= MIN_PROBES
        and len({template_of(probe) for probe, *_ in rows}) >= MIN_TEMPLATES
        and sum(abs(old) for _, old, _ in rows) >= MIN_MARGIN * len(rows)
    }
    shapes = {}
    for shape, own in sorted(estimates.items(), key=lambda entry: entry[1].retention):
        bound = own.retention + _error_bound(own, [e for e in estimates.values() if e is not own])
        shapes[shape] = ShapeRetention(own.retention, bound, len(by_shape[shape]))
    return shapes


def weakest(shapes: Mapping[str, ShapeRetention]) -> str | None:
    return min(shapes, key=lambda shape: shapes[shape].retention, default=None)


def _ratio(margins: list[tuple[float, float]]) -> float:
    return sum(after for _, after in margins) / sum(before for before, _ in margins)


class _ShapeEstimate(NamedTuple):
    """A shape's retention, with the `variance` of a single template's."""

    retention: float
    variance: float
    templates: int


def _estimate(rows: Sequence[_ProbeMargins]) -> _ShapeEstimate:
    margins = [(abs(before), float(np.sign(before) * after)) for _, before, after in rows]
    ratio = estimate(margins, _ratio, blocks_of([(template_of(probe),) for probe, *_ in rows]))
    [left_out] = ratio.replicates
    count = len(left_out)
    jackknife = (count - 1) * float(np.nanvar(left_out))
    return _ShapeEstimate(ratio.value, jackknife * count, count)


def _error_bound(own: _ShapeEstimate, others: Sequence[_ShapeEstimate]) -> float:
    """Return how far chance may have lowered a shape's retention.

    A few templates say little about their own variance, so it is pooled with the other shapes'.
    """
    from scipy.special import stdtrit  # Every command would wait for it at the start.

    borrowed = min(sum(each.templates - 1 for each in others), _MOST_BORROWED)
    freedom = own.templates - 1 + borrowed
    usual = fmean([each.variance for each in others] or [0])
    pooled = ((own.templates - 1) * own.variance + borrowed * usual) / freedom
    # The least of several noisy figures is low by chance, so the shapes share the false alarms.
    critical = float(stdtrit(freedom, 1 - _FALSE_ALARMS / (len(others) + 1)))
    return critical * math.sqrt(pooled / own.templates)
