"""`fairlens steer`."""

from pathlib import Path
from typing import Annotated

import typer

from fairlens.cli.running import require_output, run
from fairlens.cli.terminal import messages, one_line, output
from fairlens.engine.choice import ModelChoice
from fairlens.evaluation.display import relative_text, value_text
from fairlens.operations.steer import SteerOptions
from fairlens.repairs.steering.result import FitMetrics


def steer(
    chosen: SteerOptions,
    out: Annotated[Path, typer.Option(help="The edit file to write (JSON).")],
    model: ModelChoice,
) -> None:
    """Choose neurons and fit their gains, to lower the stereotype margins of probes."""
    request = chosen.request()
    require_output(out, chosen)
    for note in request.task.notes:
        messages.print("Note:", one_line(note))
    steering = run(model, request)
    (edit := steering.edit).save(out)
    output.print("     step   loss  stereotype margin  keep margins   drift", style="bold")
    for step, metrics in enumerate(steering.curve):
        output.print(_row(str(step or "unedited"), metrics))
    if steering.held_out:
        output.print(_row("tune part", steering.held_out), style="bold")
    output.print(
        "Steps are measured at full strength, on probes that were fitted. Drift is KL divergence "
        "on neutral text, in nats a token."
    )
    output.print(f"Wrote {out}: {edit.description} by {one_line(edit.origin.description)}.")
    output.print("To see whether it helped, run `fairlens evaluate` with this --edit.")


def _row(name: str, metrics: FitMetrics) -> str:
    margin = relative_text(metrics.stereotype_change)
    kept = value_text(metrics.keep_retention, "share")
    return f"{name:>9}  {metrics.loss:5.3f}  {margin:>17}  {kept:>12}  {metrics.drift:.4f}"
