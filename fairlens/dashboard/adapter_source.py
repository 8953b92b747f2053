"""Steer, step 4: an MQAR adapter, loaded or trained, and the losses of its training."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import gradio as gr
import plotly.graph_objects as go

from fairlens.dashboard.components import caption, heading, render
from fairlens.dashboard.evaluation_form import whole_number
from fairlens.dashboard.held import Bench, Notice, TabRequest
from fairlens.dashboard.page import Page
from fairlens.dashboard.running import run_job
from fairlens.dashboard.trials import add_job_controls
from fairlens.dashboard.visit import Visit
from fairlens.edits.edit import NO_EDIT
from fairlens.errors import FairLensError
from fairlens.figures.adapters import loss_curves
from fairlens.jobs.runner import Runner
from fairlens.operations.mqar import NO_TRAINING, TrainRequest
from fairlens.progress import Progress
from fairlens.repairs.mqar.files import require_room_for_adapter
from fairlens.repairs.mqar.part import MqarAdapter
from fairlens.repairs.mqar.recipe import Recipe
from fairlens.repairs.mqar.task import training_task


def add_adapter_source(page: Page, data_dir: Path | None) -> None:
    heading(
        "4",
        "Or hide the attribute from attention",
        "An MQAR adapter changes what each layer's attention reads, for gender, race and religion "
        "at once.",
    )
    if page.runner.limits.public:
        caption(NO_TRAINING)
        page.notices("training")
    else:
        _add_controls(page, data_dir)
    with gr.Row(elem_classes="level"):
        with gr.Column(scale=2, min_width=340, elem_classes="card"):
            page.figure(
                "adapter-losses",
                "The adapter's training",
                "Means over the layers. Shaded steps are stage 2, in which the encoder works "
                "against the discriminator, so both their losses rise. Fooling that one proves "
                "nothing: probe it below.",
                _draw_losses,
                lambda visit: visit.bench.adapter,
            )
        with gr.Column(min_width=340):
            summary = page.html(
                _draw_summary,
                lambda visit: (visit.bench.adapter, visit.bench.name, visit.selection_inputs),
                elem_id="adapter-summary",
            )
    page.on_action([summary], partial(_act, page.runner), place="training")


def _add_controls(page: Page, data_dir: Path | None) -> None:
    with gr.Row(elem_classes="bottom"):
        folder = gr.Textbox(
            label="The adapter's folder, on the machine that runs FairLens",
            placeholder="An adapter to load, or a new folder to train into",
            max_lines=1,
        )
        load = gr.Button("Load the adapter")
    with gr.Accordion("Training settings", open=False), gr.Row():
        corpus = gr.Textbox(
            label="Corpus",
            info="A text file, hf:owner/name or builtin:en",
            placeholder="WikiText validation",
            max_lines=1,
        )
        words = gr.Textbox(
            label="Word list",
            info="A table of attribute, group and word",
            placeholder="The bundled one",
            max_lines=1,
        )
        tokens = gr.Number(Recipe.tokens, label="Tokens", info="Cue sentences included")
        steps = gr.Number(Recipe.steps, label="Steps", info="For each layer")
        seed = gr.Number(0, label="Training seed", info="The same seed gives the same adapter")
    inputs = [folder, corpus, words, tokens, steps, seed]
    add_job_controls(
        page, "training", "Train an adapter", partial(_train, page.runner, data_dir), inputs
    )
    page.on([load.click, folder.submit], partial(_load, page.runner), [folder], place="training")


def _folder(typed: str | None) -> Path:
    if not (name := (typed or "").strip()):
        raise FairLensError("No folder is named. Type where the adapter is, or where it should go.")
    return Path(name).expanduser().absolute()


def _require_fitting(runner: Runner, adapter: MqarAdapter) -> None:
    if (model := runner.state.in_use) is None:
        raise FairLensError("The model has not loaded yet. Try again once it has.")
    adapter.require_applicable(model)


def _load(runner: Runner, visit: Visit, typed: str | None) -> None:
    _require_fitting(runner, adapter := MqarAdapter.load(folder := _folder(typed)))
    _take(visit, adapter, folder)


def _take(visit: Visit, adapter: MqarAdapter, folder: Path) -> None:
    """It takes the place of any adapter in use."""
    visit.bench = Bench(adapter, folder.name, visit.bench.in_use)
    visit.probing = visit.mapping = None


def _train(
    runner: Runner,
    data_dir: Path | None,
    visit: Visit,
    typed: str | None,
    corpus: str | None,
    words: str | None,
    tokens: float | None,
    steps: float | None,
    seed: float | None,
) -> Iterator[None]:
    require_room_for_adapter(folder := _folder(typed), overwrite=False)
    recipe = Recipe(
        whole_number(tokens, "Tokens", "Steer"),
        whole_number(steps, "Steps", "Steer"),
        seed=whole_number(seed, "Training seed", "Steer"),
    )
    source, listed = ((text or "").strip() or None for text in (corpus, words))
    request = TrainRequest(training_task(source, listed, data_dir, recipe, controls=True), folder)
    for adapter in run_job(runner, visit, "training", request, Progress("Training")):
        if adapter:
            _take(visit, adapter, folder)
            visit.notify("training", Notice(f"Wrote {folder}."))
        yield


def _draw_losses(visit: Visit) -> go.Figure | None:
    training = visit.bench.adapter and visit.bench.adapter._training
    return loss_curves(training.losses, training.recipe) if training else None


def _draw_summary(visit: Visit) -> str:
    return render("adapter_summary", bench=visit.bench, edit=visit.edit)


def _act(runner: Runner, visit: Visit, action: str, value: object) -> None:
    if action == "explore":
        visit.tab = TabRequest("explore")
    elif adapter := visit.bench.adapter:
        if action != "stop":
            _require_fitting(runner, adapter)
            visit.use(NO_EDIT if action == "alone" else visit.edit)
        visit.bench = replace(visit.bench, in_use=action != "stop")
