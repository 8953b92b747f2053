"""The MQAR adapter, which hides attributes from attention: loading, training and using one."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import plotly.graph_objects as go

from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.view.choice import own_choice
from fairlens.dashboard.view.edit import offered_adapter, unedited_view
from fairlens.dashboard.view.entries import folder_named, options_in
from fairlens.dashboard.view.view import NotYetError, View, attempt
from fairlens.dashboard.workspace.record import Adapter, Workspace
from fairlens.edits.identity import ModelInfo
from fairlens.figures.adapters import loss_curves
from fairlens.jobs.registry import ModelWork, Work
from fairlens.jobs.runner import Runner
from fairlens.operations.methods import MqarMethod
from fairlens.operations.mqar import NO_TRAINING, TrainOptions
from fairlens.progress import Progress
from fairlens.repairs.mqar.part import MqarAdapter

section = Section("repair")


@dataclass(frozen=True)
class _TrainingWork(Work[MqarAdapter]):
    """The work of training an adapter. Its request holds the corpus, which it first fetches."""

    model: ModelInfo
    folder: Path
    options: TrainOptions

    def steps(self, runner: Runner) -> Generator[Progress | MqarAdapter]:
        yield Progress("Reading the corpus")
        yield from ModelWork(self.model, self.options.request(self.folder)).steps(runner)


def _folder(view: View) -> Path:
    view.require_local(NO_TRAINING)
    remedy = "Type where the adapter is, or where it should go."
    return folder_named(view.workspace.adapter.folder, remedy)


def _training_work(view: View) -> _TrainingWork:
    form, folder = view.workspace.adapter, _folder(view)
    corpus, words = (text.strip() or None for text in (form.corpus, form.words))
    options = options_in(
        form, TrainOptions, corpus=corpus, words=words, data_dir=view.host.data_dir
    )
    return _TrainingWork(view.model, folder, options)


TRAINING = section.launch(
    "training", _training_work, lambda view: f"Training {_folder(view).name}", repeats=True
)


def required_adapter(view: View) -> MqarAdapter:
    if (adapter := offered_adapter(view)) is None:
        raise NotYetError("There is no adapter yet. Load or train one at the foot of this tab.")
    return adapter


@section.panel("adapter-source")
def _source(view: View) -> dict[str, object]:
    return {
        "training": TRAINING.status(view),
        "opened": TRAINING.outcome(view).result == attempt(offered_adapter, view),
        "forbidden": NO_TRAINING if view.limits.public else "",
    }


@section.figure("adapter-losses")
def _losses(view: View) -> Drawing:
    return partial(_draw_losses, required_adapter(view))


@section.panel("adapter-summary")
def _summary(view: View) -> dict[str, object]:
    chosen = view.draft.adapter
    return {
        "adapter": required_adapter(view),
        "name": Path(chosen.folder).name or view.host.adapter_name,
        "in_use": chosen.in_use,
        "selection": attempt(lambda: own_choice(view).edit),
    }


@section.action("load-adapter")
def _load(view: View) -> Workspace:
    """Open an adapter. It joins the edit only when that is asked for, and one in use leaves it."""
    adapter = MqarAdapter.load(folder := _folder(view))
    adapter.require_applicable(view.model)
    chosen = Adapter(folder=str(folder), digest=adapter.digest)
    is_open = view.draft.adapter.but(in_use=False, strength=100) == chosen
    return view.workspace if is_open else view.workspace.with_draft(adapter=chosen)


@section.action("use-adapter")
def _use(view: View, how: Literal["alone", "together"]) -> Workspace:
    percent = view.draft.strengths.get(MqarMethod.name, 100)
    return with_adapter(unedited_view(view) if how == "alone" else view, percent)


def with_adapter(view: View, percent: int) -> Workspace:
    """Return the workspace with the open adapter in its edit, at a strength in percent."""
    (adapter := required_adapter(view)).require_applicable(view.model)
    chosen = view.draft.adapter.but(digest=adapter.digest, in_use=True, strength=percent)
    return view.workspace.with_draft(adapter=chosen, guest=None)


def _draw_losses(adapter: MqarAdapter) -> go.Figure:
    return loss_curves(adapter._training.losses, adapter._training.recipe)
