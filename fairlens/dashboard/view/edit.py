"""The edit that the page runs: the selected neurons, with any adapter or repair that is in use."""

from functools import lru_cache
from pathlib import Path

from fairlens.dashboard.view.choice import own_choice, require_usable
from fairlens.dashboard.view.repairing import used_repair
from fairlens.dashboard.view.view import View, derived
from fairlens.dashboard.workspace.record import Workspace
from fairlens.edits.edit import NO_EDIT, Edit, bound_to_model
from fairlens.edits.part import Part
from fairlens.errors import FairLensError
from fairlens.operations.mqar import NO_TRAINING
from fairlens.repairs.mqar.part import MqarAdapter

CANNOT_HOLD = "The page cannot hold this kind of edit. Download it, and use the command line."


def offered_adapter(view: View) -> MqarAdapter | None:
    """Return the adapter on the Repair tab, whether or not it is in use."""
    chosen = view.draft.adapter
    if chosen.folder:
        view.require_local(NO_TRAINING)
        return _load(chosen.folder, chosen.digest)
    served = view.host.adapter
    if chosen.in_use and (served is None or served.digest != chosen.digest):
        raise FairLensError("The server no longer offers the edit's adapter. Reset the edit.")
    return served


def workspace_edit(view: View) -> Edit:
    """Return the edit that the workspace names, which may have been made for another model."""
    draft, edit = view.draft, own_choice(view).edit
    if draft.adapter.in_use and (adapter := offered_adapter(view)):
        edit = edit.with_part(at_percent(adapter, draft.adapter.strength))
    if draft.repair and (lora := used_repair(view)):
        edit = edit.with_part(at_percent(lora, draft.repair.strength))
    return edit


def at_percent(part: Part, percent: int) -> Part:
    """Return a part of an edit at a strength in percent."""
    return part if percent == 100 else _at_percent(part, percent, id(part))


def unedited_view(view: View) -> View:
    """Return a view of the workspace with no edit, so that another can take the whole's place."""
    return view.at(view.workspace.but(draft=view.draft.unedited.but(guest=None)))


@derived
def current_edit(view: View) -> Edit:
    """Return the workspace's edit, or raise if it does not fit the loaded model."""
    require_usable(edit := workspace_edit(view), view.model)
    return edit


def edit_to_compare(view: View, wanted: bool) -> Edit:
    """Return the edit if a before and after is `wanted`, and otherwise the empty edit."""
    if wanted and not current_edit(view):
        raise FairLensError("There is no edit to compare with. Select neurons, or untick that.")
    return current_edit(view) if wanted else NO_EDIT


def with_neurons_of(view: View, edit: Edit) -> Workspace:
    """Return the workspace with the neurons of an edit from elsewhere, if it fits the model."""
    require_usable(edit, view.model)
    return own_choice(view).with_edit(bound_to_model(edit, view.model.name)).with_draft(guest=None)


@lru_cache(maxsize=8)
def _at_percent(part: Part, percent: int, identity: int) -> Part:
    """Cached, since a large part's digest is slow.

    Equal parts may have different controls, so the part's `identity` is in the key too.
    """
    return part.at_strength(percent / 100)


@lru_cache(maxsize=4)
def _load(folder: str, digest: str) -> MqarAdapter:
    if (adapter := MqarAdapter.load(Path(folder))).digest != digest:
        raise FairLensError(f"{folder} now holds another adapter. Load it again on the Repair tab.")
    return adapter
