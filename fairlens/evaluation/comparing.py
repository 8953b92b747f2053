"""From each item's marks to before, after, change and interval."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from fairlens.evaluation.intervals import Estimate, blocks_of, estimate
from fairlens.evaluation.results import Comparison, Table
from fairlens.evaluation.tasks import Marks, Metric, Task


def compare(task: Task, before: list[Marks], afters: Sequence[list[Marks]]) -> list[Table]:
    """For each edit, the task's entry in the results and, if it has several parts, theirs."""
    parts: dict[str, list[int]] = {}
    for index, item in enumerate(task.items):
        parts.setdefault(item.part, []).append(index)
    entries = {task.name: list(range(len(task.items)))}
    if len(parts) > 1:
        entries |= sorted(parts.items())
    tables: list[Table] = [{entry: {} for entry in entries} for _ in afters]
    for entry, members in entries.items():
        for name, metric in task.metrics.items():
            if counted := [index for index in members if name in before[index]]:
                old, *new = ([marks[i][name] for i in counted] for marks in (before, *afters))
                clusters = [task.items[index].clusters for index in counted]
                for table, found in zip(
                    tables, compare_values(metric, clusters, old, new), strict=True
                ):
                    table[entry][name] = found
    return tables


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
            ends = before.value * np.expm1(ends)
    elif metric.unit == "share":
        # A share that should be near 0 is a difference, and runs from −1 to 1.
        most = 2 if metric.good == "zero" else 1
        ends = ends.clip(-most, most)
    return (float(ends[0]), float(ends[1])) if np.isfinite(ends).all() else None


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
