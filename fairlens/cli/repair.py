"""`fairlens repair`."""

import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from fairlens.cli import options
from fairlens.cli.failing import VERDICTS, exit_on, failures
from fairlens.cli.results import print_lines, print_rows
from fairlens.cli.running import run
from fairlens.cli.terminal import messages, one_line, output
from fairlens.engine.choice import ModelChoice
from fairlens.evaluation.display import relative_text, value_text
from fairlens.evaluation.repaired import repair_notes, replaceable
from fairlens.operations.repair import RepairOptions
from fairlens.repairs.lowrank.result import Step

_ROWS = 8


def repair(
    chosen: RepairOptions,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The PEFT folder to write.")],
    model: ModelChoice,
    overwrite: options.Overwrite = False,
    fail_on: options.FailOnVerdict = "",
    as_json: options.Json = False,
) -> None:
    """Fit a LoRA that treats groups alike, and judge it on a part that it never saw."""
    failing, request = failures(fail_on, VERDICTS), chosen.request()
    replaceable(out := out.expanduser(), overwrite)
    for note in repair_notes(request.task, request.thresholds):
        messages.print("Note:", one_line(note))
    found = run(model, request)
    found.save(out, overwrite=overwrite)
    if as_json:
        sys.stdout.write(found.summary().decode())
    else:
        if found.curve:
            _print_curve(found.curve)
        output.print(one_line(found.verdict.sentence), style="bold")
        print_lines(found.verdict.caveats)
        output.print(f"Wrote {out}: a {found.lora.description}, which peft and --edit both take.")
    exit_on(failing, [found.verdict])


def _print_curve(curve: Sequence[Step]) -> None:
    """Print the fit's steps, averaged into a few rows."""
    size = math.ceil(len(curve) / _ROWS)
    rows = [["steps", "loss", "groups apart", "keep margins", "drift"]]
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
