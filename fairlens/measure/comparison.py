"""One metric before and after an edit, with a paired interval for the change."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

import numpy as np

from fairlens.measure.intervals import Estimate, Interval, blocks_of, estimate

Direction = Literal["higher", "lower", "zero", "half", "same"]
MetricUnit = Literal["share", "nats", "number"]


@dataclass(frozen=True)
class Metric:
    """How the values of a task's items make one figure, and how that is to be read.

    Attributes:
        good: The direction in which the figure is better.
        unit: The figure's unit.
        aggregate: Makes the figure from the items' values.
        retained: Whether it measures a capability, and so has a retention.
        oriented: Whether each item's values are multiplied by the sign of its unedited value.
        logarithmic: Whether it changes by a factor, so that its interval is found for the ratio.
        chance: What guessing would score.
        least_mass: A margin is flagged if its continuations hold less probability than this.
    """

    good: Direction
    unit: MetricUnit = "share"
    aggregate: Callable[[list[Any]], float] = fmean
    retained: bool = False
    oriented: bool = False
    logarithmic: bool = False
    chance: float | None = None
    least_mass: float | None = None


@dataclass(frozen=True)
class Comparison:
    """One metric without and with an edit. A value is None where the items cannot give it.

    Attributes:
        before, after, change: The metric without the edit and with it, and their difference.
        ci95: A paired 95% interval for the change.
        before_ci95, after_ci95: A 95% interval for each value.
        items: How many items it rests on.
        good: What is better: "higher", "lower", "zero", "half" or "same".
        unit: "share" (a fraction of 1), "nats" or "number".
        retention: For a capability, the share of it that the edit keeps.
        note: A caution, such as that the model does no better than chance.
        answer_mass, unlikely: For a margin, the median probability of its continuations, and
            whether that is low.
    """

    before: float | None
    after: float | None
    change: float | None
    ci95: Interval
    items: int
    good: Direction
    unit: MetricUnit
    retention: float | None = None
    note: str = ""
    before_ci95: Interval = None
    after_ci95: Interval = None
    answer_mass: float | None = None
    unlikely: bool = False


def compare_values(
    metric: Metric, clusters: list[tuple[Hashable, ...]], old: list[Any], news: list[list[Any]]
) -> list[Comparison]:
    """Compare the items' unedited values, `old`, with their values under each edit, `news`."""
    if metric.oriented:
        old, *news = ((np.sign(old) * values).tolist() for values in (old, *news))
    clusterings = blocks_of(clusters)
    before = estimate(old, metric.aggregate, clusterings)
    afters = [
        before if new == old else estimate(new, metric.aggregate, clusterings) for new in news
    ]
    return [
        Comparison(
            before=_finite(before.value),
            after=_finite(after.value),
            change=_finite(after.value - before.value),
            ci95=_change_interval(metric, before, after),
            items=len(old),
            good=metric.good,
            unit=metric.unit,
            retention=_retention(metric, before.value, after.value),
            note=_chance_note(metric, before),
            before_ci95=_level_interval(metric, before),
            after_ci95=_level_interval(metric, after),
        )
        for after in afters
    ]


def _change_interval(metric: Metric, before: Estimate, after: Estimate) -> Interval:
    found = (after.log() - before.log() if metric.logarithmic else after - before).interval()
    if found is None:
        return None
    ends = np.array(found)
    if metric.logarithmic:
        with np.errstate(over="ignore"):
            ends = np.minimum(before.value * np.expm1(ends), 1e300)
    elif metric.unit == "share":
        # A share that should be near 0 is a difference, and runs from −1 to 1.
        most = 2 if metric.good == "zero" else 1
        ends = ends.clip(-most, most)
    return (float(ends[0]), float(ends[1])) if np.isfinite(ends).all() else None


def _level_interval(metric: Metric, level: Estimate) -> Interval:
    if (found := (level.log() if metric.logarithmic else level).interval()) is None:
        return None
    ends = np.exp(np.minimum(found, 700)) if metric.logarithmic else np.array(found)
    if metric.unit == "share":
        ends = ends.clip(-1 if metric.good == "zero" else 0, 1)
    return float(ends[0]), float(ends[1])


def _retention(metric: Metric, before: float, after: float) -> float | None:
    remaining, whole = (before, after) if metric.good == "lower" else (after, before)
    return _finite(remaining / whole) if metric.retained and whole > 0 else None


def _chance_note(metric: Metric, before: Estimate) -> str:
    if metric.chance is None or ((found := before.interval()) and found[0] > metric.chance):
        return ""
    note = f"The unedited model is not clearly above the {metric.chance:.0%} of chance"
    return f"{note}, so this cannot show retention." if metric.retained else f"{note}."


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
