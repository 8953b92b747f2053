"""The bar that names the model and the edit, and the actions that belong to no tab."""

from pydantic import JsonValue

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.components.wording import edit_name
from fairlens.dashboard.view.choice import own_choice
from fairlens.dashboard.view.edit import current_edit, unedited_view, workspace_edit
from fairlens.dashboard.view.prompting import declines_template
from fairlens.dashboard.view.view import NotYetError, View, attempt
from fairlens.dashboard.workspace import history
from fairlens.dashboard.workspace.record import Workspace
from fairlens.errors import FairLensError
from fairlens.figures.markup import category_name
from fairlens.pairs.chat import has_template

section = Section("header")


@section.panel("model-name")
def _model(view: View) -> dict[str, object]:
    return {"state": view.state, "prompted": _how_prompted(view)}


def _how_prompted(view: View) -> str:
    """Say how the open tab's prompts reach the model."""
    decides = view.workspace.tab == "behaviour"
    if decides and view.workspace.decisions.responder != "model":
        return "not used on this tab"
    if view.chat:
        return "chat, system prompt" if view.chat.system else "chat"
    can_chat = view.tokenizer is not None and has_template(view.tokenizer)
    if decides and can_chat and not declines_template(view.host, view.draft.prompting):
        return "chat template for cases"
    return "plain prompts"


@section.panel("edit-name")
def _edit(view: View) -> dict[str, object]:
    workspace, draft = view.workspace, view.draft
    edit, note = attempt(workspace_edit, view), ""
    try:
        current_edit(view)
    except NotYetError:
        note = "" if edit is not None else "needs scores"
    except FairLensError:
        note = "not applied"
    return {
        "name": _intended_name(view) if edit is None else edit_name(edit),
        "note": note,
        "edited": draft.edited,
        "undo": workspace.past and history.difference(workspace.past[-1], draft),
        "redo": workspace.future and history.difference(workspace.future[-1], draft),
    }


def _intended_name(view: View) -> str:
    """Name the edit from the workspace alone, for while it cannot be worked out."""
    pick, choice = view.draft.pick, attempt(own_choice, view)
    category = category_name(choice.category if choice else pick.category)
    parts = {
        "Low-rank repair": view.draft.repair,
        "Adapter": view.draft.adapter.in_use,
        f"{category}, top {pick.top}": pick.top,
        "Your neurons": pick.edit,
    }
    return " + ".join(name for name in parts if parts[name]) or "No edit"


@section.action("set")
def _set(view: View, path: str, value: JsonValue) -> Workspace:
    """Set any field of the workspace, for a control that needs no check beyond the field's own."""
    return view.workspace.with_field(path, value)


@section.action("show")
def _show(view: View, element: str) -> None:
    view.reply.show = element


@section.action("undo")
def _undo(view: View) -> Workspace:
    workspace = history.undone(view.workspace)
    view.reply.notice = f"Undid a change to {history.difference(workspace.draft, view.draft)}."
    return workspace


@section.action("redo")
def _redo(view: View) -> Workspace:
    workspace = history.redone(view.workspace)
    view.reply.notice = f"Redid a change to {history.difference(workspace.draft, view.draft)}."
    return workspace


@section.action("reset")
def _reset(view: View) -> Workspace:
    return unedited_view(view).workspace


@section.action("start-over")
def _start_over(view: View) -> Workspace:
    workspace = view.workspace
    view.reply.notice = "Started over. Undo brings back your pairs and your edit."
    fresh = Workspace(past=workspace.past, future=workspace.future, model=workspace.model)
    # Undo could not bring these back.
    return fresh.with_field("compare.uploaded", workspace.compare.uploaded)


@section.action("retry")
def _retry(view: View) -> None:
    """Forget the jobs that failed, so that their panels start them again."""
    following = view.session.following
    view.session.following = {work: job for work, job in following.items() if not job.outcome.error}
