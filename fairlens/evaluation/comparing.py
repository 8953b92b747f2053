"""Aggregating the items' scores into each metric's before, after, change and interval."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from fairlens.evaluation.tasks import MASS, ComparisonTable, ItemScores, Task
from fairlens.measure.comparison import compare_values


def compare(
    task: Task, before: list[ItemScores], afters: Sequence[list[ItemScores]]
) -> list[ComparisonTable]:
    """Compare the unedited scores with each edit's in `afters`, and return a table for each edit.

    A table has an entry for the task and, if the task has several parts, one for each part.
    """
    parts: dict[str, list[int]] = {}
    for index, item in enumerate(task.items):
        parts.setdefault(item.part, []).append(index)
    entries = {task.name: list(range(len(task.items)))}
    if len(parts) > 1:
        entries |= sorted(parts.items())
    tables: list[ComparisonTable] = [{entry: {} for entry in entries} for _ in afters]
    for entry, members in entries.items():
        for name, metric in task.metrics.items():
            if not (counted := [index for index in members if name in before[index]]):
                continue
            old, *new = ([run[i][name] for i in counted] for run in (before, *afters))
            compared = compare_values(metric, [task.items[i].clusters for i in counted], old, new)
            for table, after, found in zip(tables, afters, compared, strict=True):
                if metric.least_mass is not None:
                    mass = min(median(run[i][MASS] for i in counted) for run in (before, after))
                    found = replace(found, answer_mass=mass, unlikely=mass < metric.least_mass)
                table[entry][name] = found
    return tables
