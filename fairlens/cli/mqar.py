"""`fairlens mqar train` and `fairlens mqar study`."""

from pathlib import Path
from typing import Annotated

import typer

import fairlens
from fairlens.cli import options
from fairlens.cli.terminal import messages, one_line, output, progress_bar, resumable
from fairlens.engine.identity import DEFAULT_MODEL
from fairlens.intervene.mqar.adapter_files import require_room_for_adapter
from fairlens.intervene.mqar.recipe import Recipe
from fairlens.intervene.mqar.task import training_task
from fairlens.progress import Progress, finish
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
        from fairlens.intervene.mqar.training import training_steps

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
    for name in model or STUDIED:
        folder = out.expanduser() / Path(name).resolve().name
        require_room_for_adapter(folder / "adapter", overwrite=True)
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
        write_atomically(folder / "study.json", json_bytes({"format": STUDY_FORMAT, **vars(found)}))
        write_atomically(folder / "study.md", (text := study_markdown(found)).encode())
        output.print(text)
        output.print(one_line(f"Wrote {folder}, with study.md, study.json and the adapters."))
