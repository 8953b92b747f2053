"""`fairlens mqar train` and `fairlens mqar study`."""

from pathlib import Path
from typing import Annotated

import typer

from fairlens.cli import options
from fairlens.cli.parameters import with_parameters
from fairlens.cli.running import run
from fairlens.cli.terminal import messages, one_line, output, progress_bar
from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.engine.choice import ModelChoice
from fairlens.errors import FairLensError
from fairlens.operations.mqar import TrainOptions
from fairlens.operations.study import StudyRequest
from fairlens.progress import Progress
from fairlens.repairs.mqar.recipe import MqarRecipe, MqarSettings

STUDIED = DEFAULT_MODEL, "google-bert/bert-base-uncased"

app = typer.Typer(no_args_is_help=True, help="Train and measure adapters that act on attention.")


@app.command()
@with_parameters
def train(
    chosen: TrainOptions,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The adapter's folder to write.")],
    model: ModelChoice,
    overwrite: options.Overwrite = False,
) -> None:
    """Train an MQAR adapter, which hides gender, race and religion from attention."""
    with progress_bar() as report:
        report(Progress("Reading the corpus"))
        request = chosen.request(out := out.expanduser(), overwrite=overwrite)
    adapter = run(model, request)
    from fairlens.engine.loading import model_kind_of

    for note in adapter._training.notes:
        messages.print("Note:", one_line(note))
    hidden = ", ".join(request.task.words.groups)
    output.print(one_line(f"Wrote {out}: {adapter.parameters:,} parameters, for {hidden}."))
    if (kind := model_kind_of(model.name, model.revision)) != "encoder-decoder":
        tasks = " and --tasks crows_pairs,stereoset" * (kind == "masked")
        output.print(f"To see whether it helped, run `fairlens evaluate` with this --edit{tasks}.")


@app.command()
@with_parameters
def study(
    settings: MqarSettings,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="It gets a folder for each model.")],
    data_dir: options.DataDir = None,
    limit: Annotated[int, typer.Option(min=10, help="Scales every sample.")] = 1_000,
    model: Annotated[
        list[str] | None,
        typer.Option(help="A causal or masked model. Default: SmolLM2-135M, then BERT."),
    ] = None,
    revision: options.Revision = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> None:
    """Train MQAR, its ablations and linear erasure, and measure them as the paper does.

    A model's subfolder gets its adapters, study-LIMIT.md, and the same unrounded in
    study-LIMIT.json. The same command resumes a run that was stopped.
    """
    recipe = settings.as_a(MqarRecipe)
    folders = {name: out.expanduser() / Path(name).resolve().name for name in model or STUDIED}
    if len({*folders.values()}) < len(folders) or (revision and len(folders) > 1):
        raise FairLensError(
            "Models that share a name, or have a --revision, need a run each. Name one --model."
        )
    data_dir = data_dir and data_dir.expanduser()
    # A mistake in the last model's name must not wait for the first one's study.
    requests = [
        StudyRequest(ModelChoice(name, revision, device, dtype), folder, recipe, data_dir, limit)
        for name, folder in folders.items()
    ]
    for request in requests:
        run(request.model, request)
        report, figures = request.files
        output.print(report.read_text("utf-8"))
        output.print(one_line(f"Wrote {report}, and beside it {figures.name} and the adapters."))
