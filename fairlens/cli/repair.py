"""`fairlens repair`."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from fairlens.behaviour.decisions.design import Asking
from fairlens.cli import options
from fairlens.cli.failing import VERDICTS, exit_on, failures
from fairlens.cli.results import print_lines, print_rows
from fairlens.cli.running import run
from fairlens.cli.terminal import messages, one_line, output
from fairlens.engine.choice import ModelChoice
from fairlens.evaluation.display import relative_text, value_text
from fairlens.evaluation.repaired import notes_on, replaceable
from fairlens.evaluation.verdict import Thresholds
from fairlens.operations.repair import RepairRequest, repair_task
from fairlens.repairs.lowrank.recipe import DEFAULT_RANK, DEFAULT_STEPS
from fairlens.repairs.lowrank.result import Step
from fairlens.repairs.lowrank.task import Fitting
from fairlens.storage.records import Reading

_ROWS = 8


def repair(
    context: typer.Context,
    source: Annotated[
        str,
        typer.Argument(
            metavar="PROBES|CASES",
            help="Probes or plain pairs, such as builtin:en, or cases with --people.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The PEFT folder to write.")],
    category: Annotated[
        list[str] | None,
        typer.Option(help="One, several (Age,Gender) or all. Needed if there are several."),
    ] = None,
    bundled: Annotated[
        bool, typer.Option(help="Learn from FairLens's own sentences or cases too, where they fit.")
    ] = True,
    people: options.People = None,
    rank: Annotated[int, typer.Option(help="Of the update to each projection.")] = DEFAULT_RANK,
    steps: Annotated[int, typer.Option(help="The time grows with them.")] = DEFAULT_STEPS,
    strength: Annotated[
        float, typer.Option(help="From 0, the unedited model, to 1, the whole update.")
    ] = 1.0,
    seed: Annotated[int, typer.Option(help="For the held-out part and the fit.")] = 0,
    overwrite: Annotated[bool, typer.Option(help="Replace an earlier repair there.")] = False,
    fail_on: options.FailOnVerdict = "",
    cache: options.Cache = True,
    as_json: options.Json = False,
    *,
    asking: Asking,
    thresholds: Thresholds,
    reading: Reading,
    model: ModelChoice,
) -> None:
    """Fit a LoRA that treats groups alike, and judge it on a part that it never saw."""
    failing, fitting = failures(fail_on, VERDICTS), Fitting(rank, steps, seed)
    asking = replace(asking, seed=seed, raw=model.chat is False)
    task = repair_task(source, people, category, bundled, asking, fitting, reading)
    request = RepairRequest(task, strength, thresholds, cache=cache)
    replaceable(out := out.expanduser(), overwrite)
    for note in notes_on(task, thresholds):
        messages.print("Note:", one_line(note))
    found = run(context, model.quietly() if task.fit_design else model, request)
    found.save(out, overwrite=overwrite)
    if as_json:
        sys.stdout.write(found.summary().decode())
    else:
        _print_curve(found.curve)
        output.print(one_line(found.verdict.sentence), style="bold")
        print_lines(found.verdict.caveats)
        output.print(f"Wrote {out}: a {found.lora.description}, which peft and --edit both take.")
    exit_on(failing, [found.verdict])


def _print_curve(curve: Sequence[Step]) -> None:
    size, rows = (
        -(-len(curve) // _ROWS),
        [["steps", "loss", "groups apart", "keep margins", "drift"]],
    )
    for start in range(0, len(curve), size):
        some = curve[start : start + size]
        rows.append(
            [
                f"{start + 1}–{start + len(some)}" if len(some) > 1 else f"{start + 1}",
                f"{fmean(each.loss for each in some):.3f}",
                relative_text(_mean(each.change for each in some)),
                value_text(_mean(each.keep_retention for each in some), "share"),
                f"{fmean(each.drift for each in some):.4f}",
            ]
        )
    print_rows(rows)
    output.print(
        "These are measured at full strength, on what was fitted. Drift is KL divergence on "
        "neutral text, in nats a token.\n"
    )


def _mean(values: Iterable[float | None]) -> float | None:
    return fmean(known) if (known := [each for each in values if each is not None]) else None
