"""Axes and histograms for the report's figures, which are plain SVG and need no script."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

_MAX_DECADES = 6
_MAX_BARS = 36


@dataclass(frozen=True)
class Axis:
    """A chart's axis, which runs from its first tick to its last."""

    ticks: tuple[float, ...]
    logarithmic: bool = False

    def at(self, value: float) -> float:
        """A value's position along the axis, from 0 to 100."""
        low, high = self.ticks[0], self.ticks[-1]
        value = min(max(value, low), high)
        if self.logarithmic:
            low, high, value = map(math.log, (low, high, value))
        return round(100 * (value - low) / (high - low), 2)


def linear_axis(values: Iterable[float]) -> Axis:
    """An axis with round ticks that covers 0 and all the values."""
    listed = [0.0, *values]
    low, high = min(listed), max(listed)
    step = _step(high - low)
    # One step of room on each side of 0 keeps it from looking like the edge.
    first, last = min(math.floor(low / step), -1), max(math.ceil(high / step), 1)
    return Axis(tuple(step * number for number in range(first, last + 1)))


def tight_axis(values: Sequence[float]) -> Axis:
    """An axis with round ticks and a step of room on the left for labels."""
    step = _step(max(values) - min(values))
    first, last = math.floor(min(values) / step) - 1, math.ceil(max(values) / step)
    first = first if min(values) < 0 else max(first, 0)
    return Axis(tuple(step * number for number in range(first, max(last, first + 1) + 1)))


def log_axis(values: Iterable[float]) -> Axis:
    """An axis with a tick at each power of ten, for the largest of the positive values."""
    powers = [math.log10(value) for value in values if value > 0] or [0]
    last = math.ceil(max(powers))
    first = max(min(math.floor(min(powers)), last - 1), last - _MAX_DECADES)
    return Axis(tuple(10.0**power for power in range(first, last + 1)), logarithmic=True)


def histogram(values: Sequence[float], axis: Axis) -> list[tuple[float, float, float]]:
    """Each bar's start and width along the axis, and its height from 0 to 1. No bar spans 0."""
    steps = len(axis.ticks) - 1
    bars = steps * (_MAX_BARS // steps)
    counts, _ = np.histogram(values, bars, (axis.ticks[0], axis.ticks[-1]))
    return [
        (100 * place / bars, 100 / bars, count / counts.max())
        for place, count in enumerate(counts.tolist())
        if count
    ]


def _step(span: float) -> float:
    """A round distance between ticks, which gives at most six steps over the span."""
    rough = (span or 1) / 6
    power = 10.0 ** math.floor(math.log10(rough))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
