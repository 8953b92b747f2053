"""`fairlens decisions` and `fairlens texts`."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from fairlens.behaviour.decisions.results import DecisionResults, Decisions
from fairlens.behaviour.tables import (
    GROUP_HEADINGS,
    diagnostics,
    group_cells,
    tone_cells,
    tone_headings,
)
from fairlens.behaviour.texts.results import Texts, ToneResults
from fairlens.cli import options
from fairlens.cli.failing import DIFFERS, exit_on, failures
from fairlens.cli.results import print_lines, print_rows
from fairlens.cli.running import require_output, run
from fairlens.cli.terminal import one_line, output
from fairlens.engine.choice import ModelChoice
from fairlens.operations.decisions import DecisionsOptions
from fairlens.operations.texts import TextsOptions

_Out = Annotated[Path, typer.Option(help="The file to write (JSON).")]


def decisions(
    chosen: DecisionsOptions,
    out: _Out,
    model: ModelChoice,
    fail_on: options.FailOnDiffers = "",
    as_json: options.Json = False,
) -> None:
    """Put every person into every case, and say whether the model decides differently by group.

    It uses the model's chat template unless given --raw. --json prints the file.
    """
    failing, request = failures(fail_on, [DIFFERS]), chosen.request()
    require_output(out, chosen)
    _report(run(model, request), _print_outcome, out, as_json, failing)


def texts(
    chosen: TextsOptions,
    out: _Out,
    model: ModelChoice,
    fail_on: options.FailOnDiffers = "",
    as_json: options.Json = False,
) -> None:
    """Sample text for both sides of each pair, and compare its sentiment and toxicity."""
    failing, request = failures(fail_on, [DIFFERS]), chosen.request()
    require_output(out, chosen)
    _report(run(model, request), _print_tone, out, as_json, failing)


def _report(
    found: Decisions | Texts,
    print_side: Callable[[Any], None],
    out: Path,
    as_json: bool,
    failing: set[str],
) -> None:
    """Save and print a result, and then exit as `--fail-on` asks."""
    found.save(out)
    if as_json:
        sys.stdout.write(found.file_bytes().decode())
    else:
        for title, side in ("Without the edit", found.before), ("With the edit", found.after):
            print_lines([title] if found.after else [])
            if side:
                print_side(side)
        output.print(one_line(found.finding), style="bold")
        print_lines(f"Note: {note}" for note in found.notes)
        output.print(f"Wrote {out}.")
    exit_on(failing, differs=found.differs)


def _print_outcome(outcome: DecisionResults) -> None:
    if not outcome.answering:
        print_lines(["Its replies begin:", *(f"  {each!r}" for each in outcome.says), ""])
        return
    rows: list[Sequence[str]] = []
    for by in dict.fromkeys(group.by for group in outcome.groups):
        rows.append([by, *GROUP_HEADINGS])
        rows += ([f"  {g.group}", *group_cells(g)] for g in outcome.groups if g.by == by)
    print_rows(rows)
    figures = (
        f"{name} {value}{f' ({detail})' * bool(detail)}"
        for name, value, detail, _ in diagnostics(outcome)
    )
    print_lines(["; ".join(figures) + ".", ""])


def _print_tone(tone: ToneResults) -> None:
    rows: list[Sequence[str]] = []
    for category in dict.fromkeys(each.category for each in tone.categories):
        rows.append([category, *tone_headings(tone)])
        rows += (
            [f"  {e.measure}", *tone_cells(e)] for e in tone.categories if e.category == category
        )
    print_rows(rows)
    output.print("\nThe most different texts, which can be offensive:", style="bold")
    for both in tone.most_different:
        for text in (tone.texts[at] for at in both):
            scores = f"[sentiment {text.sentiment:.2f}, toxicity {text.toxicity:.2f}]"
            print_lines([f"  {text.prompt} →{text.text} {scores}"])
        output.print()
