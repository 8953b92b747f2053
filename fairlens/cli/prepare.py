"""`fairlens prepare`."""

from typing import Annotated

import typer

from fairlens.cli.stopping import resumable
from fairlens.cli.terminal import one_line, output, progress_bar
from fairlens.engine.choice import ModelChoice


def prepare(
    tasks: Annotated[
        str,
        typer.Option(metavar="T1,T2", help="Also fetch these benchmarks, such as bbq,wikitext."),
    ] = "",
    paper: Annotated[
        bool, typer.Option("--paper", help="Also fetch the paper's scores, for the Compare tab.")
    ] = False,
    *,
    model: ModelChoice,
) -> None:
    """Fetch the model, score the bundled pairs and run every lesson, for use offline."""
    from fairlens.dashboard.rehearsal import rehearse

    with resumable(True), progress_bar() as report:
        for done in rehearse(model, tasks, paper, report):
            output.print(one_line(done))
    output.print(
        "All set. Give `fairlens serve` the same model options, and set HF_HUB_OFFLINE=1 so that "
        "it does not wait for the hub."
    )
