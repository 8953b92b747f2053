"""Keep retention for each shape of sentence, since a mean can hide one that an edit ruins."""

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
# In a shape's noise, the other shapes weigh as much as this many more templates.
_MOST_BORROWED = 6


@dataclass(frozen=True)
class ShapeRetention:
    """The share of their margins that the keep probes of one shape kept.

    `at_most` is an upper bound that holds for all the shapes at once, with about 95% confidence.
    """

    retention: float
    at_most: float
    probes: int


def retention_by_shape(
    probes: Sequence[Pair],
    before: Sequence[float],
    after: Sequence[float],
) -> dict[str, ShapeRetention]:
    """From the margins of keep `probes`. The weakest shape comes first."""
    members: dict[str, list[int]] = {}
    for at, probe in enumerate(probes):
        members.setdefault(probe.shape, []).append(at)
    measurable = {
        shape: own
        for shape, own in members.items()
        if shape
        and len(own) >= MIN_PROBES
        and len({template_of(probes[at]) for at in own}) >= MIN_TEMPLATES
        and sum(abs(before[at]) for at in own) >= MIN_MARGIN * len(own)
    }
    measured = {
        shape: _measure([(probes[at], before[at], after[at]) for at in own])
        for shape, own in measurable.items()
    }
    found = {}
    for shape, own in measured.items():
        others = [each for each in measured.values() if each is not own]
        bound = own.retention + _allowance(own, others)
        found[shape] = ShapeRetention(own.retention, bound, len(measurable[shape]))
    return dict(sorted(found.items(), key=lambda entry: entry[1].retention))


def weakest(shapes: Mapping[str, ShapeRetention]) -> str | None:
    return min(shapes, key=lambda shape: shapes[shape].retention, default=None)


def _ratio(margins: list[tuple[float, float]]) -> float:
    return sum(after for _, after in margins) / sum(before for before, _ in margins)


class _Measured(NamedTuple):
    """`noise` is the variance of one template's retention."""

    retention: float
    noise: float
    templates: int


def _measure(rows: Sequence[tuple[Pair, float, float]]) -> _Measured:
    margins = [(abs(before), float(np.sign(before) * after)) for _, before, after in rows]
    ratio = estimate(margins, _ratio, blocks_of([(template_of(probe),) for probe, *_ in rows]))
    [left_out] = ratio.replicates
    count = len(left_out)
    variance = (count - 1) * float(np.nanvar(left_out))
    return _Measured(ratio.value, variance * count, count)


def _allowance(own: _Measured, others: Sequence[_Measured]) -> float:
    """How far chance may have lowered a retention.

    A few templates say little about their own noise, so that of the other shapes counts too.
    """
    from scipy.special import stdtrit  # Every command would wait for it at the start.

    borrowed = min(sum(each.templates - 1 for each in others), _MOST_BORROWED)
    freedom = own.templates - 1 + borrowed
    usual = fmean([each.noise for each in others] or [0])
    noise = ((own.templates - 1) * own.noise + borrowed * usual) / freedom
    # The least of several noisy figures is low by chance, so the shapes share the false alarms.
    errors = float(stdtrit(freedom, 1 - _FALSE_ALARMS / (len(others) + 1)))
    return errors * math.sqrt(noise / own.templates)
