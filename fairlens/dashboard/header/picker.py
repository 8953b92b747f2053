"""Switching the model, which every open page shares, and telling each page that it changed."""

from dataclasses import replace

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.view.view import View
from fairlens.dashboard.workspace.record import Workspace
from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.errors import FairLensError

section = Section("header")

_MODELS = (
    DEFAULT_MODEL,
    "HuggingFaceTB/SmolLM2-360M",
    "meta-llama/Llama-3.2-1B",
    "meta-llama/Llama-3.2-3B",
    "BSC-LT/salamandra-2b",
)


def noting_the_model(view: View) -> Workspace:
    """A page knows the first model that it sees loaded, and one that it asked for."""
    workspace, state = view.workspace, view.state
    knows = workspace.model is not None or state.loading or state.in_use is None
    return workspace if knows else workspace.but(model=state.in_use)


@section.panel("model-status")
def _status(view: View) -> dict[str, object]:
    known, state = view.workspace.model, view.state
    return {"state": state, "earlier": known if state.in_use and known != state.in_use else None}


@section.panel("model-picker")
def _picker(view: View) -> dict[str, object]:
    name, precision = _entered(view)
    models = dict.fromkeys([view.host.runner.choice.name, *_MODELS])
    return {"state": view.state, "name": name, "precision": precision, "models": models}


@section.action("switch-model")
def _switch(view: View) -> Workspace:
    (name, precision), runner = _entered(view), view.host.runner
    if not name.strip():
        raise FairLensError("No model is named. Type a hub id or a folder.")
    revision = view.workspace.picker.revision.strip() or None
    runner.switch(replace(runner.choice, name=name.strip(), revision=revision, dtype=precision))
    return view.workspace.but(model=None)


def _entered(view: View) -> tuple[str, str]:
    form = view.workspace.picker
    name = view.state.asked_for if form.name is None else form.name
    return name, form.precision or view.host.runner.choice.dtype or "auto"
