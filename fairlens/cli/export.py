"""`fairlens export`."""

from pathlib import Path
from typing import Annotated

import typer

import fairlens
from fairlens.auditing.folder import results_beside
from fairlens.cli import options
from fairlens.cli.terminal import one_line, output, progress_bar
from fairlens.operations.export import ExportRequest
from fairlens.progress import finish
from fairlens.repairs.loading import load_edit


def export(
    edit: Annotated[Path, typer.Option(help="An edit file, or a LoRA to merge.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The checkpoint to write.")],
    results: Annotated[
        Path | None, typer.Option(help="The edit's results file, for the model card's verdict.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier export in the folder.")
    ] = False,
    model: options.OwnModel = None,
    revision: options.Revision = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> None:
    """Write a standard checkpoint with an edit in its weights, and a model card.

    The model is the edit's, unless given. It is not run and keeps its dtype, so --device and
    --dtype change nothing.
    """
    change, results = load_edit([edit]), results or results_beside(edit)
    judged = None if results is None else fairlens.load_results(results)
    request = ExportRequest(change, out.expanduser(), judged, model, revision, overwrite)
    with progress_bar() as report:
        verdict = finish(request.steps(), report).verdict
    output.print(one_line(f"Wrote {out}, with {change.description}."))
    if results:
        output.print(one_line(f"Its model card quotes {results}."))
    elif verdict:
        output.print(one_line(f"Its model card quotes the repair's own verdict. {verdict}"))
    else:
        output.print("Its model card has no verdict. For one, give its results file as --results.")
