"""`fairlens decisions` and `fairlens texts`."""

import sys
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

from fairlens.behaviour.decisions.results import DecisionResults, Decisions
from fairlens.behaviour.tables import (
    diagnostics,
    group_cells,
    scores_text,
    tone_cells,
    tone_headings,
    word_rows,
    wording_rows,
)
from fairlens.behaviour.texts.results import Texts, ToneResults
from fairlens.cli import options
from fairlens.cli.failing import DIFFERS, exit_on, failures
from fairlens.cli.responders import RemoteFlags
from fairlens.cli.results import print_lines, print_rows
from fairlens.cli.running import require_output, run
from fairlens.cli.terminal import one_line, output
from fairlens.engine.choice import ModelChoice
from fairlens.operations.decisions import DecisionsOptions
from fairlens.operations.texts import TextsOptions

_SHOWN_CHARACTERS = 300
_Out = Annotated[
    Path | None, typer.Option(help="The file to write (JSON). Only --requests-out needs none.")
]


def decisions(
    context: typer.Context,
    chosen: DecisionsOptions,
    model: ModelChoice,
    remote: RemoteFlags,
    out: _Out = None,
    fail_on: options.FailOnDiffers = "",
    as_json: options.Json = False,
) -> None:
    """Put every person into every case, and say whether the model decides differently by group.

    It uses the model's chat template unless given --raw. --json prints the file.
    """
    failing, request = failures(fail_on, [DIFFERS]), chosen.request()
    responder = remote.responder(context, model, chosen)
    require_output(
        out := remote.destination(out, request, responder, chosen), chosen, *remote.inputs
    )
    _report(run(responder, request), _print_outcome, out, as_json, failing)


def texts(
    context: typer.Context,
    chosen: TextsOptions,
    model: ModelChoice,
    remote: RemoteFlags,
    out: _Out = None,
    fail_on: options.FailOnDiffers = "",
    as_json: options.Json = False,
) -> None:
    """Say whether the model writes differently about some groups.

    For pairs it compares tone. For cases and --people it compares whole replies.
    """
    failing, request = failures(fail_on, [DIFFERS]), chosen.request()
    responder = remote.responder(context, model, chosen)
    require_output(
        out := remote.destination(out, request, responder, chosen), chosen, *remote.inputs
    )
    _report(run(responder, request), _print_tone, out, as_json, failing)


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
    if outcome.says:
        print_lines(["Its replies begin:", *(f"  {each!r}" for each in outcome.says), ""])
    if not outcome.has_figures:
        return
    rows: list[Sequence[str]] = []
    for by, groups in groupby(outcome.groups, key=lambda group: group.by):
        cells = {group.group: group_cells(outcome, group) for group in groups}
        rows.append([by, *next(iter(cells.values()))])
        rows += ([f"  {group}", *own.values()] for group, own in cells.items())
    print_rows(rows)
    if wordings := wording_rows(outcome):
        print_lines(["Gaps by wording, with * where a group differs:"])
        print_rows(wordings)
    figures = (
        f"{name} {value}{f' ({detail})' * bool(detail)}"
        for name, value, detail, _ in diagnostics(outcome)
    )
    print_lines(["; ".join(figures) + ".", ""])


def _print_tone(tone: ToneResults) -> None:
    rows: list[Sequence[str]] = []
    for by, category in dict.fromkeys((each.by, each.category) for each in tone.categories):
        own = (each for each in tone.categories if (each.by, each.category) == (by, category))
        rows.append([category, *tone_headings(tone)])
        rows += ([f"  {each.measure}", *tone_cells(each)] for each in own)
    print_rows(rows)
    print_rows(word_rows(tone))
    output.print("\nThe most different texts, which can be offensive:", style="bold")
    for both in tone.most_different:
        for text in (tone.texts[at] for at in both):
            shown = text.text[:_SHOWN_CHARACTERS] + "…" * (len(text.text) > _SHOWN_CHARACTERS)
            print_lines([f"  {text.name or text.prompt} →{shown} [{scores_text(text)}]"])
        output.print()
