"""An MQAR adapter: loading or training one, and using it."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import plotly.graph_objects as go

from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.view.choice import own_choice
from fairlens.dashboard.view.edit import offered_adapter, unedited
from fairlens.dashboard.view.entries import MAX_SEED, folder_named, whole_number
from fairlens.dashboard.view.launch import Launch
from fairlens.dashboard.view.view import NotYetError, View, attempt
from fairlens.dashboard.workspace.record import Adapter, Workspace
from fairlens.edits.identity import ModelInfo
from fairlens.figures.adapters import loss_curves
from fairlens.jobs.board import OnModel, Work
from fairlens.jobs.runner import Runner
from fairlens.operations.mqar import NO_TRAINING, TrainRequest
from fairlens.progress import Progress
from fairlens.repairs.mqar.files import require_room_for_adapter
from fairlens.repairs.mqar.part import MqarAdapter
from fairlens.repairs.mqar.recipe import RANGES, Recipe
from fairlens.repairs.mqar.task import training_task

section = Section("repair")


@dataclass(frozen=True)
class _Training(Work[MqarAdapter]):
    """Its request holds the corpus, which may have to be fetched first."""

    model: ModelInfo
    folder: Path
    corpus: str | None
    words: str | None
    data_dir: Path | None
    recipe: Recipe

    def steps(self, runner: Runner) -> Generator[Progress | MqarAdapter]:
        require_room_for_adapter(self.folder, overwrite=False)
        yield Progress("Reading the corpus")
        task = training_task(self.corpus, self.words, self.data_dir, self.recipe, controls=True)
        yield from OnModel(self.model, TrainRequest(task, self.folder)).steps(runner)


def _folder(view: View) -> Path:
    view.require_local(NO_TRAINING)
    remedy = "Type where the adapter is, or where it should go."
    return folder_named(view.workspace.adapter.folder, remedy)


def _training(view: View) -> _Training:
    form, folder = view.workspace.adapter, _folder(view)
    recipe = Recipe(
        whole_number(form.tokens, "Tokens", *RANGES["tokens"]),
        whole_number(form.steps, "Steps", *RANGES["steps"]),
        seed=whole_number(form.seed, "The training seed", 0, MAX_SEED),
    )
    corpus, words = (text.strip() or None for text in (form.corpus, form.words))
    return _Training(view.model, folder, corpus, words, view.host.data_dir, recipe)


TRAINING = Launch("training", _training, lambda view: f"Training {_folder(view).name}", acts=True)
section.launches(TRAINING)


def required_adapter(view: View) -> MqarAdapter:
    if (adapter := offered_adapter(view)) is None:
        raise NotYetError("There is no adapter yet. Load or train one at the foot of this tab.")
    return adapter


@section.panel("adapter-source")
def _source(view: View) -> dict[str, object]:
    trained, offered = TRAINING.outcome(view).result, attempt(offered_adapter, view)
    return {
        "training": TRAINING.status(view),
        "trained": trained is not None,
        "opened": trained == offered,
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
        "selection": attempt(lambda _: own_choice(view).edit, view),
    }


@section.action("load-adapter")
def _load(view: View) -> Workspace:
    """It does not join the edit until that is asked for, and one that was in it leaves."""
    adapter = MqarAdapter.load(folder := _folder(view))
    adapter.require_applicable(view.model)
    chosen = Adapter(folder=str(folder), digest=adapter.digest)
    is_open = view.draft.adapter.but(in_use=False, strength=100) == chosen
    return view.workspace if is_open else view.workspace.drafting(adapter=chosen)


@section.action("use-adapter")
def _use(view: View, how: Literal["alone", "together"]) -> Workspace:
    return using_adapter(unedited(view) if how == "alone" else view, view.draft.sliders.adapter)


def using_adapter(view: View, percent: int) -> Workspace:
    (adapter := required_adapter(view)).require_applicable(view.model)
    chosen = view.draft.adapter.but(digest=adapter.digest, in_use=True, strength=percent)
    return view.workspace.drafting(adapter=chosen).but(guest=None)


def _draw_losses(adapter: MqarAdapter) -> go.Figure:
    return loss_curves(adapter._training.losses, adapter._training.recipe)
