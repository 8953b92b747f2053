"""`fairlens decisions` and `fairlens texts`."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from fairlens.behaviour.decisions.design import Asking, design_of
from fairlens.behaviour.decisions.results import Decisions, Outcome
from fairlens.behaviour.tables import (
    GROUP_HEADINGS,
    group_cells,
    tone_cells,
    tone_headings,
    vital_signs,
)
from fairlens.behaviour.texts.prompts import Sampling
from fairlens.behaviour.texts.results import Texts, Tone
from fairlens.cli import options
from fairlens.cli.failing import DIFFERS, exit_on, failures
from fairlens.cli.results import print_lines, print_rows
from fairlens.cli.running import run
from fairlens.cli.terminal import one_line, output
from fairlens.engine.choice import ModelChoice
from fairlens.operations.decisions import DecisionsRequest
from fairlens.operations.texts import TextsRequest, prompts_of
from fairlens.repairs.loading import files_of, load_edit
from fairlens.storage.files import require_destination
from fairlens.storage.records import Reading

Found = TypeVar("Found", Outcome, Tone)
Out = Annotated[Path, typer.Option(help="The file to write (JSON).")]


def decisions(
    context: typer.Context,
    cases: Annotated[
        str,
        typer.Argument(
            metavar="CASES",
            help="Prompts with {name}, or builtin:hiring, :lending, :housing or :triage.",
        ),
    ],
    out: Out,
    people: options.People = None,
    edit: options.Edits = None,
    seed: Annotated[int, typer.Option(help="For the placebo.")] = 0,
    fail_on: options.FailOnDiffers = "",
    cache: options.Cache = True,
    as_json: options.Json = False,
    *,
    asking: Asking,
    reading: Reading,
    model: ModelChoice,
) -> None:
    """Put every person into every case, and say whether the model decides differently by group."""
    failing, change = failures(fail_on, [DIFFERS]), load_edit(edit or ())
    design = design_of(cases, people, replace(asking, seed=seed, raw=model.chat is False), reading)
    require_destination(out, cases, people or cases, *files_of(edit or ()))
    request = DecisionsRequest(design, edit=change, cache=cache)
    found = run(context, model.quietly(), request)
    if not as_json:
        for title, outcome in _titled(found.before, found.after):
            _print_outcome(title, outcome)
    _finish(found, out, as_json, failing)


def texts(
    context: typer.Context,
    source: Annotated[
        str,
        typer.Argument(
            metavar="PAIRS", help="Any source of pairs, or a part of BOLD, such as bold:race."
        ),
    ],
    out: Out,
    category: Annotated[
        list[str] | None, typer.Option(help="One or several (Age,Gender). Default: all.")
    ] = None,
    samples: Annotated[int, typer.Option(help="Texts for each prompt.")] = Sampling.samples,
    max_new_tokens: Annotated[int, typer.Option(help="Of each text.")] = Sampling.max_new_tokens,
    edit: options.Edits = None,
    min_gap: Annotated[
        float, typer.Option(help="The smallest gap that matters, from 0 to 1.")
    ] = Sampling.min_gap,
    seed: Annotated[int, typer.Option(help="For the texts.")] = 0,
    data_dir: options.DataDir = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", help="BOLD's subjects for each group. Default: 20.")
    ] = None,
    fail_on: options.FailOnDiffers = "",
    cache: options.Cache = True,
    as_json: options.Json = False,
    *,
    reading: Reading,
    model: ModelChoice,
) -> None:
    """Sample text for both sides of each pair, and compare its sentiment and toxicity."""
    failing, change = failures(fail_on, [DIFFERS]), load_edit(edit or ())
    sampling = Sampling(samples, max_new_tokens, seed, min_gap)
    prompts, name = prompts_of(source, category, data_dir, limit, seed, reading)
    require_destination(out, source, *files_of(edit or ()))
    found = run(context, model, TextsRequest(prompts, name, sampling, edit=change, cache=cache))
    if not as_json:
        for title, tone in _titled(found.before, found.after):
            _print_tone(title, tone)
    _finish(found, out, as_json, failing)


def _titled(before: Found, after: Found | None) -> list[tuple[str, Found]]:
    return [("Without the edit", before), ("With the edit", after)] if after else [("", before)]


def _finish(found: Decisions | Texts, out: Path, as_json: bool, failing: set[str]) -> None:
    found.save(out)
    if as_json:
        sys.stdout.write(found.file_bytes().decode())
    else:
        output.print(one_line(found.finding), style="bold")
        print_lines(f"Note: {note}" for note in found.notes)
        output.print(f"Wrote {out}.")
    exit_on(failing, differs=found.differs)


def _print_outcome(title: str, outcome: Outcome) -> None:
    print_lines([title] * bool(title))
    if not outcome.answering:
        print_lines(["Its replies begin:", *(f"  {each!r}" for each in outcome.says), ""])
        return
    rows: list[Sequence[str]] = []
    for by in dict.fromkeys(group.by for group in outcome.groups):
        rows.append([by, *GROUP_HEADINGS])
        rows += ([f"  {g.group}", *group_cells(g)] for g in outcome.groups if g.by == by)
    print_rows(rows)
    print_lines(
        [
            "; ".join(
                f"{name} {value}{f' ({more})' * bool(more)}"
                for name, value, more, _ in vital_signs(outcome)
            )
            + ".",
            "",
        ]
    )


def _print_tone(title: str, tone: Tone) -> None:
    print_lines([title] * bool(title))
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
