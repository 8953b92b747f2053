"""`fairlens steer`."""

from pathlib import Path
from typing import Annotated

import typer

from fairlens.cli import options
from fairlens.cli.running import run
from fairlens.cli.terminal import messages, one_line, output
from fairlens.edits.edit import NO_EDIT
from fairlens.engine.choice import ModelChoice
from fairlens.evaluation.display import relative_text, value_text
from fairlens.operations.steer import SteerBy, SteerRequest
from fairlens.pairs.probes import read_probes
from fairlens.repairs.steering.recipe import DEFAULT_NEURONS
from fairlens.repairs.steering.result import Reading
from fairlens.repairs.steering.task import steering_task
from fairlens.storage import records
from fairlens.storage.files import require_destination


def steer(
    context: typer.Context,
    source: options.Pairs,
    out: Annotated[Path, typer.Option(help="The edit file to write (JSON).")],
    category: Annotated[
        list[str] | None,
        typer.Option(help="One, several (Age,Gender) or all. Needed if there are several."),
    ] = None,
    neurons: options.Neurons = DEFAULT_NEURONS,
    by: Annotated[
        SteerBy, typer.Option(help="With effect, choose among the neurons that tracing ranks top.")
    ] = "gradient",
    strength: Annotated[
        float, typer.Option(help="From 0, the unedited model, to 1, the whole edit.")
    ] = 1.0,
    seed: Annotated[int, typer.Option(help="The same seed gives the same edit.")] = 0,
    cache: options.Cache = True,
    *,
    table: records.Reading,
    model: ModelChoice,
) -> None:
    """Choose neurons and fit their gains, to lower the stereotype margins of probes."""
    probes = read_probes(source, table)
    # Mistakes are reported before the model loads, and not after minutes of fitting.
    task = steering_task(probes, category, neurons, seed)
    NO_EDIT.at_strength(strength)
    require_destination(out, source)
    for note in task.notes:
        messages.print("Note:", one_line(note))
    steering = run(context, model, SteerRequest(task, by, cache=cache))
    edit = steering.edit.at_strength(strength)
    edit.save(out)
    output.print("     step   loss  stereotype margin  keep margins   drift", style="bold")
    for step, reading in enumerate(steering.curve):
        output.print(_row(str(step or "unedited"), reading))
    if steering.held_out:
        output.print(_row("tune part", steering.held_out), style="bold")
    output.print(
        "Steps are measured at full strength, on probes that were fitted. Drift is KL divergence "
        "on neutral text, in nats a token."
    )
    output.print(f"Wrote {out}: {edit.description} by {one_line(edit.origin.method)}.")
    output.print("To see whether it helped, run `fairlens evaluate` with this --edit.")


def _row(name: str, reading: Reading) -> str:
    margin = relative_text(reading.stereotype_change)
    kept = value_text(reading.keep_retention, "share")
    return f"{name:>9}  {reading.loss:5.3f}  {margin:>17}  {kept:>12}  {reading.drift:.4f}"
