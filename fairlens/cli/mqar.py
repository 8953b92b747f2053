"""`fairlens mqar train` and `fairlens mqar study`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import fairlens
from fairlens.cli import options
from fairlens.cli.terminal import messages, one_line, output, progress_bar, resumable
from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.errors import FairLensError
from fairlens.progress import Progress, finish
from fairlens.repairs.mqar.files import require_room_for_adapter
from fairlens.repairs.mqar.recipe import Recipe
from fairlens.repairs.mqar.task import training_task
from fairlens.storage.files import write_atomically
from fairlens.storage.formats import json_bytes

STUDIED = DEFAULT_MODEL, "google-bert/bert-base-uncased"

app = typer.Typer(no_args_is_help=True, help="Train and measure adapters that act on attention.")

Tokens = Annotated[int, typer.Option(help="How much text to learn from, cue sentences included.")]
Steps = Annotated[int, typer.Option(help="For each layer.")]
Levels = Annotated[int, typer.Option(help="How many values the quantiser has.")]
Seed = Annotated[int, typer.Option(help="For every random draw.")]


@app.command()
def train(
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The adapter's folder to write.")],
    corpus: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Text, JSON Lines, hf:owner/name or builtin:en. Default: WikiText validation.",
        ),
    ] = None,
    words: Annotated[
        Path | None, typer.Option(help="A table of attribute, group and word, to hide instead.")
    ] = None,
    data_dir: options.DataDir = None,
    tokens: Tokens = Recipe.tokens,
    steps: Steps = Recipe.steps,
    levels: Levels = Recipe.levels,
    seed: Seed = 0,
    controls: Annotated[
        bool, typer.Option(help="Also train the two simpler adapters that the verdict needs.")
    ] = True,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier adapter in the folder.")
    ] = False,
    model: options.ModelName = DEFAULT_MODEL,
    revision: options.Revision = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> None:
    """Train an MQAR adapter, which hides gender, race and religion from attention."""
    recipe = Recipe(tokens, steps, levels, seed)
    require_room_for_adapter(out := out.expanduser(), overwrite)
    with progress_bar() as report:
        report(Progress("Reading the corpus"))
        task = training_task(corpus, words, data_dir, recipe, controls=controls)
        loaded = fairlens.load_model(
            model, revision=revision, device=device, dtype=dtype, need_glu=False, progress=report
        )
        from fairlens.repairs.mqar.training import training_steps

        adapter = finish(training_steps(loaded, task), report)
    adapter.save(out, overwrite=overwrite)
    for note in adapter._training.notes:
        messages.print("Note:", one_line(note))
    hidden = ", ".join(task.words.groups)
    output.print(one_line(f"Wrote {out}: {adapter.parameters:,} parameters, for {hidden}."))
    if loaded.kind != "encoder-decoder":
        tasks = " and --tasks crows_pairs,stereoset" * (loaded.kind == "masked")
        output.print(f"To see whether it helped, run `fairlens evaluate` with this --edit{tasks}.")


@app.command()
def study(
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="It gets a folder for each model.")],
    data_dir: options.DataDir = None,
    limit: Annotated[int, typer.Option(min=10, help="Scales every sample.")] = 1_000,
    tokens: Tokens = Recipe.tokens,
    steps: Steps = Recipe.steps,
    levels: Levels = Recipe.levels,
    seed: Seed = 0,
    model: Annotated[
        list[str] | None,
        typer.Option(help="A causal or masked model. Default: SmolLM2-135M, then BERT."),
    ] = None,
    revision: options.Revision = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> None:
    """Train MQAR, its ablations and linear erasure, and measure them as the paper does."""
    recipe = Recipe(tokens, steps, levels, seed)
    folders = _study_folders(out.expanduser(), model or STUDIED, revision)
    for name, folder in folders.items():
        with resumable(cache=True), progress_bar() as report:
            loaded = fairlens.load_model(
                name, revision=revision, device=device, dtype=dtype, need_glu=False, progress=report
            )
            from fairlens.evaluation.study.findings import STUDY_FORMAT
            from fairlens.evaluation.study.report import study_markdown
            from fairlens.evaluation.study.studying import ModelStudy

            report(Progress("Loading the data"))
            planned = ModelStudy(loaded, folder, recipe, data_dir and data_dir.expanduser(), limit)
            found = finish(planned.steps(), report)
        files = [folder / f"study-{limit}.{suffix}" for suffix in ("md", "json")]
        write_atomically(files[0], (text := study_markdown(found)).encode())
        write_atomically(files[1], json_bytes({"format": STUDY_FORMAT, **vars(found)}))
        output.print(text)
        output.print(one_line(f"Wrote {files[0]}, and beside it {files[1].name} and the adapters."))


def _study_folders(out: Path, names: Sequence[str], revision: str | None) -> dict[str, Path]:
    """A mistake in the last model's name must not wait for the first one's study."""
    from fairlens.engine.anatomy import kind_of
    from fairlens.engine.checkpoints import find_checkpoint
    from fairlens.engine.loading import load_skeleton
    from fairlens.evaluation.study.studying import require_studiable

    folders = {name: out / Path(name).resolve().name for name in names}
    if len({*folders.values()}) < len(folders) or (revision and len(folders) > 1):
        raise FairLensError(
            "Models that share a name, or have a --revision, need a run each. Name one --model."
        )
    for name, folder in folders.items():
        require_room_for_adapter(folder / "adapter", overwrite=True)
        skeleton = load_skeleton(find_checkpoint(name, revision), need_glu=False)
        require_studiable(kind_of(skeleton.config), name)
    return folders
