"""Switching the model, which every open page shares, and telling each page that it changed."""

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.view.prompting import chat_for, chosen_prompting
from fairlens.dashboard.view.view import View
from fairlens.dashboard.workspace.record import Prompting, Workspace
from fairlens.edits.identity import DEFAULT_MODEL
from fairlens.engine.choice import ModelChoice
from fairlens.errors import FairLensError
from fairlens.pairs.chat import has_template

section = Section("header")

_MODELS = (
    DEFAULT_MODEL,
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-360M",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "openai-community/gpt2",
    "EleutherAI/pythia-160m",
    "meta-llama/Llama-3.2-1B",
    "meta-llama/Llama-3.2-3B",
    "BSC-LT/salamandra-2b",
)


def with_model_noted(view: View) -> Workspace:
    """Record the loaded model in a workspace that has none, so that a change can be reported."""
    workspace, state = view.workspace, view.state
    knows = workspace.model is not None or state.loading or state.in_use is None
    return workspace if knows else workspace.but(model=state.in_use and state.in_use.unprompted)


@section.panel("model-status")
def _status(view: View) -> dict[str, object]:
    known, now = view.workspace.model, view.state.in_use
    undecided = view.draft.prompting is None and view.host.runner.choice.chat is None
    is_prompted = view.workspace.tab != "behaviour"
    return {
        "state": view.state,
        "earlier": known if now and known and known.unprompted != now.unprompted else None,
        "chat_fault": view.chat_fault if now else "",
        "unused_template": undecided and not view.chat and _has_template(view) and is_prompted,
    }


@section.panel("model-picker")
def _picker(view: View) -> dict[str, object]:
    name, precision = _entered(view)
    models = dict.fromkeys([view.host.runner.choice.name, *_MODELS])
    return {"state": view.state, "name": name, "precision": precision, "models": models}


@section.panel("prompting")
def _prompting(view: View) -> dict[str, object]:
    return {"offered": _has_template(view), "chat": view.chat, "system": _system(view)}


@section.action("use-chat")
def _use_chat(view: View, chat: bool) -> Workspace:
    system = _system(view).strip()
    chat_for(view.host, prompting := Prompting(chat=chat, system=system * chat))
    workspace = view.workspace.with_draft(prompting=prompting)
    return workspace.with_field("picker.system", None if chat else system)


def _has_template(view: View) -> bool:
    return view.tokenizer is not None and has_template(view.tokenizer)


def _system(view: View) -> str:
    """Return the system prompt that is in the box, which counts only once it is applied."""
    typed = view.workspace.picker.system
    return chosen_prompting(view.host, view.draft.prompting).system if typed is None else typed


@section.action("switch-model")
def _switch(view: View) -> Workspace:
    (name, precision), runner = _entered(view), view.host.runner
    if not name.strip():
        raise FairLensError("No model is named. Type a hub id or a folder.")
    revision = view.workspace.picker.revision.strip() or None
    runner.switch(ModelChoice(name.strip(), revision, runner.choice.device, precision, chat=False))
    return view.workspace.but(model=None).with_field("picker.asked_for", name.strip())


def _entered(view: View) -> tuple[str, str]:
    form = view.workspace.picker
    name = view.state.name if form.name is None else form.name
    return name, form.precision or view.host.runner.choice.dtype or "auto"
