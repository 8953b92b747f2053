"""From each item's marks to before, after, change and interval."""

from collections.abc import Sequence

from fairlens.evaluation.results import Table
from fairlens.evaluation.tasks import Marks, Task
from fairlens.measure.comparison import compare_values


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
