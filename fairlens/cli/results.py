"""Evaluations and sweeps as tables in the terminal."""

from collections.abc import Iterable, Iterator, Sequence

from fairlens.cli.terminal import one_line, output
from fairlens.evaluation.deciding import mass_note
from fairlens.evaluation.display import bias_measures, capability_measures, line, retention_text
from fairlens.evaluation.probing import LIKELIHOODS
from fairlens.evaluation.results import Evaluation, Sweep
from fairlens.evaluation.tasks import ComparisonTable

_HEADINGS = ("before", "after", "change", "95% interval", "retained", "items", "good", "")


def print_evaluation(evaluation: Evaluation) -> None:
    shown = range(len(_HEADINGS)) if evaluation.edit else (0, 5, 6)
    rows: list[Sequence[str]] = []
    for task, metrics in _table_metrics(evaluation).items():
        rows += [[task, *(_HEADINGS[column] for column in shown)]] * bool(metrics)
        for metric, found in metrics.items():
            name, *cells = line(metric, found)
            rows.append([f"  {name}", *(cells[column] for column in shown)])
            rows += [[f"    {found.note}"]] * bool(found.note)
    print_rows(rows)
    print_rows(list(_interval_rows(evaluation)))
    print_lines(evaluation.notes)
    if verdict := evaluation.verdict:
        output.print(f"\n{one_line(verdict.sentence)}", style="bold")
        print_lines(filter(None, [retention_text(verdict), *verdict.caveats]))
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
        rows += ([f"  {note}"] for note in (found.note, mass_note(found)) if note)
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


def _table_metrics(evaluation: Evaluation) -> ComparisonTable:
    """Return the metrics for the table, without the likelihoods, which go beside the verdict."""
    return {
        task: {name: found for name, found in metrics.items() if name not in LIKELIHOODS.values()}
        for task, metrics in evaluation.tasks.items()
    }


def _interval_rows(evaluation: Evaluation) -> Iterator[Sequence[str]]:
    """Yield the rows with each metric's intervals before and after, and any note on it."""
    columns = 3 if evaluation.edit else 2
    for task, metrics in _table_metrics(evaluation).items():
        yield from [[f"{task}, 95% intervals", "before", "after"][:columns]] * bool(metrics)
        last_note = ""
        for metric, found in metrics.items():
            shown, note = line(metric, found), mass_note(found)
            yield [f"  {metric}", shown.before_interval or "–", shown.after_interval or "–"][
                :columns
            ]
            yield from [[f"    {note}"]] * (note not in ("", last_note))
            last_note = note


def print_rows(rows: Sequence[Sequence[str]]) -> None:
    """Print aligned columns, with unindented rows in bold. A row of one cell may be any length."""
    rows = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*(r for r in rows if r[1:]), strict=True)]
    for first, *others in rows:
        cells = (cell.rjust(width) for cell, width in zip(others, widths[1:], strict=False))
        text = "  ".join([first.ljust(widths[0] if others else 0), *cells]).rstrip()
        output.print(text, style=None if first.startswith(" ") else "bold")


def print_lines(lines: Iterable[str]) -> None:
    for text in lines:
        output.print(one_line(text))
