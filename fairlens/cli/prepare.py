"""`fairlens prepare`."""

from typing import Annotated

import typer

from fairlens.cli import options
from fairlens.cli.stopping import resumable
from fairlens.cli.terminal import one_line, output, progress_bar
from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.engine.choice import ModelChoice


def prepare(
    tasks: Annotated[
        str,
        typer.Option(metavar="T1,T2", help="Also fetch these benchmarks, such as bbq,wikitext."),
    ] = "",
    paper: Annotated[
        bool, typer.Option("--paper", help="Also fetch the paper's scores, for the Compare tab.")
    ] = False,
    model: options.ModelName = DEFAULT_MODEL,
    revision: options.Revision = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> None:
    """Fetch and compute all that a workshop needs, so that it can run with no network."""
    from fairlens.dashboard.rehearsal import rehearse

    with resumable(True), progress_bar() as report:
        for done in rehearse(ModelChoice(model, revision, device, dtype), tasks, paper, report):
            output.print(one_line(done))
    output.print(
        "All set. Give `fairlens serve` the same model options, and set HF_HUB_OFFLINE=1 so that "
        "it does not wait for the hub."
    )
