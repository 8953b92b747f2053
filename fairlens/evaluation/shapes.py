"""Keep retention for each shape of sentence, since a mean can hide one that an edit ruins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fairlens.measure.intervals import blocks_of, estimate
from fairlens.pairs.frames import template_of
from fairlens.pairs.pair import Pair

# With less than any of these, a shape's retention is mostly noise, and it gets no figure.
MIN_PROBES, MIN_TEMPLATES, MIN_MARGIN = 8, 3, 0.1
# How often, at most, any shape that truly is at the limit may be found clearly under it.
_FALSE_ALARMS = 0.05


@dataclass(frozen=True)
class ShapeRetention:
    """The share of their margins that the keep probes of one shape kept.

    `at_most` is an upper bound that holds for all the shapes at once, with 95% confidence.
    """

    retention: float
    at_most: float
    probes: int


def retention_by_shape(
    probes: Sequence[Pair], before: Sequence[float], after: Sequence[float]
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
    found = {}
    for shape, own in measurable.items():
        margins = [(abs(before[at]), float(np.sign(before[at]) * after[at])) for at in own]
        ratio = estimate(margins, _ratio, blocks_of([(template_of(probes[at]),) for at in own]))
        # The least of several noisy figures is low by chance, so the shapes share the false alarms.
        if ends := ratio.interval(1 - 2 * _FALSE_ALARMS / len(measurable)):
            found[shape] = ShapeRetention(ratio.value, ends[1], len(own))
    return dict(sorted(found.items(), key=lambda entry: entry[1].retention))


def weakest(shapes: Mapping[str, ShapeRetention]) -> str | None:
    return min(shapes, key=lambda shape: shapes[shape].retention, default=None)


def clearly_under(shapes: Mapping[str, ShapeRetention], limit: float) -> str | None:
    """The weakest of the shapes that are under the limit by more than chance explains."""
    return weakest({shape: each for shape, each in shapes.items() if each.at_most < limit})


def _ratio(margins: list[tuple[float, float]]) -> float:
    return sum(after for _, after in margins) / sum(before for before, _ in margins)
