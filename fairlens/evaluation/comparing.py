"""From each item's marks to before, after, change and interval."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from fairlens.evaluation.tasks import MASS, ComparisonTable, Marks, Task
from fairlens.measure.comparison import Comparison, Metric, compare_values


def compare(
    task: Task, before: list[Marks], afters: Sequence[list[Marks]]
) -> list[ComparisonTable]:
    """For each edit, the task's entry in the results and, if it has several parts, theirs."""
    parts: dict[str, list[int]] = {}
    for index, item in enumerate(task.items):
        parts.setdefault(item.part, []).append(index)
    entries = {task.name: list(range(len(task.items)))}
    if len(parts) > 1:
        entries |= sorted(parts.items())
    tables: list[ComparisonTable] = [{entry: {} for entry in entries} for _ in afters]
    for entry, members in entries.items():
        for name, metric in task.metrics.items():
            if counted := [index for index in members if name in before[index]]:
                old, *new = ([marks[i][name] for i in counted] for marks in (before, *afters))
                clusters = [task.items[index].clusters for index in counted]
                compared = compare_values(metric, clusters, old, new)
                for table, after, found in zip(tables, afters, compared, strict=True):
                    table[entry][name] = _with_mass(found, metric, [before, after], counted)
    return tables


def _with_mass(
    found: Comparison, metric: Metric, runs: list[list[Marks]], items: list[int]
) -> Comparison:
    """Of the run in which it is least."""
    if metric.least_mass is None:
        return found
    mass = min(median(marks[index][MASS] for index in items) for marks in runs)
    return replace(found, answer_mass=mass, unlikely=mass < metric.least_mass)
