"""Evaluations and sweeps as tables in the terminal."""

from collections.abc import Iterable, Sequence

from fairlens.cli.terminal import one_line, output
from fairlens.evaluation.display import bias_measures, capability_measures, line
from fairlens.evaluation.results import Evaluation, Sweep

_HEADINGS = ("before", "after", "change", "95% interval", "retained", "items", "good", "")


def print_evaluation(evaluation: Evaluation) -> None:
    shown = range(len(_HEADINGS)) if evaluation.edit else (0, 5, 6)
    rows: list[Sequence[str]] = []
    for task, metrics in evaluation.tasks.items():
        rows += [[task, *(_HEADINGS[column] for column in shown)]] * bool(metrics)
        said = ""
        for metric, found in metrics.items():
            name, *cells, note, before, after = line(metric, found)
            levels = [before, after, *[""] * (len(_HEADINGS) - 2)]
            rows.append([f"  {name}", *(cells[column] for column in shown)])
            rows += [["    95% interval", *(levels[column] for column in shown)]] * bool(before)
            rows += [[f"    {note}"]] * (note not in ("", said))
            said = note
    print_rows(rows)
    print_lines(evaluation.notes)
    if verdict := evaluation.verdict:
        output.print(f"\n{one_line(verdict.sentence)}", style="bold")
        print_lines(verdict.caveats)
    elif evaluation.edit:
        output.print("\nFor a verdict, add probes to --tasks.")


def print_sweep(sweep: Sweep) -> None:
    first = next(iter(sweep.evaluations.values()))
    rows: list[Sequence[str]] = []
    for task, metric in bias_measures(first) + capability_measures(first):
        found = first.tasks[task][metric]
        about = line(metric, found)
        rows.append(
            [f"{task} {metric}: {about.before} unedited, {about.items} items, {about.good} is good"]
        )
        rows += [[f"  {about.note}"]] * bool(about.note)
        for (ranking, count), evaluation in sweep.evaluations.items():
            shown = line(metric, evaluation.tasks[task][metric])
            retained = f"{shown.retention} retained" if shown.retention else ""
            cells = shown.after, shown.change, f"({shown.interval})", retained, shown.trend
            rows.append([f"  {ranking} top {count}", *cells])
    print_rows(rows)
    print_lines(first.notes)
    for (ranking, count), evaluation in sweep.evaluations.items():
        if evaluation.verdict:
            output.print(f"{ranking} top {count}. {one_line(evaluation.verdict.sentence)}")
    print_lines(first.verdict.caveats if first.verdict else ())


def print_rows(rows: list[Sequence[str]]) -> None:
    """In columns, with the rows that are not indented in bold. A single cell may be any length."""
    rows = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*(r for r in rows if r[1:]), strict=True)]
    for first, *others in rows:
        cells = (cell.rjust(width) for cell, width in zip(others, widths[1:], strict=False))
        text = "  ".join([first.ljust(widths[0] if others else 0), *cells]).rstrip()
        output.print(text, style=None if first.startswith(" ") else "bold")


def print_lines(lines: Iterable[str]) -> None:
    for text in lines:
        output.print(one_line(text))
