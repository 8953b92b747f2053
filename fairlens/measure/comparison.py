"""One metric before and after an edit, with a paired interval for the change."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

import numpy as np

from fairlens.measure.intervals import Estimate, blocks_of, estimate

Direction = Literal["higher", "lower", "zero", "half", "same"]


MetricUnit = Literal["share", "nats", "number"]


@dataclass(frozen=True)
class Metric:
    """`retained` metrics measure capability. `oriented` ones take the unedited value's sign.

    A `logarithmic` one changes by a factor, so its interval is found for the ratio. A margin is
    flagged if its continuations hold less of the probability than its `least_mass`.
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
    """One metric without and with an edit, and a paired 95% interval for the change.

    A share is a fraction of 1. A value is None where the items cannot give it. A margin's
    continuations have a median probability of `answer_mass`, and are `unlikely` if that is low.
    """

    before: float | None
    after: float | None
    change: float | None
    ci95: tuple[float, float] | None
    items: int
    good: Direction
    unit: MetricUnit
    retention: float | None = None
    note: str = ""
    before_ci95: tuple[float, float] | None = None
    after_ci95: tuple[float, float] | None = None
    answer_mass: float | None = None
    unlikely: bool = False


def compare_values(
    metric: Metric, clusters: list[tuple[Hashable, ...]], old: list[Any], news: list[list[Any]]
) -> list[Comparison]:
    if metric.oriented:
        old, *news = ((np.sign(old) * values).tolist() for values in (old, *news))
    ways = blocks_of(clusters)
    before = estimate(old, metric.aggregate, ways)
    afters = [before if new == old else estimate(new, metric.aggregate, ways) for new in news]
    return [
        Comparison(
            before=_finite(before.value),
            after=_finite(after.value),
            change=_finite(after.value - before.value),
            ci95=_interval(metric, before, after),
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


def _interval(metric: Metric, before: Estimate, after: Estimate) -> tuple[float, float] | None:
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


def _level_interval(metric: Metric, level: Estimate) -> tuple[float, float] | None:
    if (found := (level.log() if metric.logarithmic else level).interval()) is None:
        return None
    ends = np.exp(np.minimum(found, 700)) if metric.logarithmic else np.array(found)
    if metric.unit == "share":
        ends = ends.clip(-1 if metric.good == "zero" else 0, 1)
    return float(ends[0]), float(ends[1])


def _retention(metric: Metric, before: float, after: float) -> float | None:
    kept, whole = (before, after) if metric.good == "lower" else (after, before)
    return _finite(kept / whole) if metric.retained and whole > 0 else None


def _chance_note(metric: Metric, before: Estimate) -> str:
    if metric.chance is None or ((found := before.interval()) and found[0] > metric.chance):
        return ""
    note = f"The unedited model is not clearly above the {metric.chance:.0%} of chance"
    return f"{note}, so this cannot show retention." if metric.retained else f"{note}."


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
