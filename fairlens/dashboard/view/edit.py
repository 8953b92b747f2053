"""The edit that the page runs: the selection, with any other parts that are in use."""

from functools import lru_cache
from pathlib import Path

from fairlens.dashboard.view.choice import own_choice, require_usable
from fairlens.dashboard.view.repairing import used_repair
from fairlens.dashboard.view.view import View, derived
from fairlens.dashboard.workspace.record import Workspace
from fairlens.edits.edit import NO_EDIT, Edit, named_for
from fairlens.edits.part import Part
from fairlens.errors import FairLensError
from fairlens.operations.mqar import NO_TRAINING
from fairlens.repairs.mqar.part import MqarAdapter

CANNOT_HOLD = "The page cannot hold this kind of edit. Download it, and use the command line."


def offered_adapter(view: View) -> MqarAdapter | None:
    """The one on the Repair tab, whether or not it is in use."""
    chosen = view.draft.adapter
    if chosen.folder:
        view.require_local(NO_TRAINING)
        return _load(chosen.folder, chosen.digest)
    hosts = view.host.adapter
    if chosen.in_use and (hosts is None or hosts.digest != chosen.digest):
        raise FairLensError("The server no longer offers the edit's adapter. Reset the edit.")
    return hosts


def named_edit(view: View) -> Edit:
    """It may have been made for another model."""
    draft, edit = view.draft, own_choice(view).edit
    if draft.adapter.in_use and (adapter := offered_adapter(view)):
        edit = edit.with_part(weakened(adapter, draft.adapter.strength))
    if draft.repair and (lora := used_repair(view)):
        edit = edit.with_part(weakened(lora, draft.repair.strength))
    return edit


def weakened(part: Part, percent: int) -> Part:
    return part if percent == 100 else _weakened(part, percent, id(part))


def unedited(view: View) -> View:
    """A look at the workspace without its edit, for something to take the whole edit's place."""
    return view.at(view.workspace.but(draft=view.draft.unedited, guest=None))


@derived
def current_edit(view: View) -> Edit:
    require_usable(edit := named_edit(view), view.model)
    return edit


def edit_if(view: View, wanted: bool) -> Edit:
    if wanted and not current_edit(view):
        raise FairLensError("There is no edit to compare with. Select neurons, or untick that.")
    return current_edit(view) if wanted else NO_EDIT


def using(view: View, edit: Edit) -> Workspace:
    """The workspace with the neurons of an edit from elsewhere, if it fits the model."""
    require_usable(edit, view.model)
    return own_choice(view).taking(named_for(edit, view.model.name)).but(guest=None)


@lru_cache(maxsize=8)
def _weakened(part: Part, percent: int, identity: int) -> Part:
    """A large part's digest takes time. Equal parts may have other controls, hence `identity`."""
    return part.at_strength(percent / 100)


@lru_cache(maxsize=4)
def _load(folder: str, digest: str) -> MqarAdapter:
    if (adapter := MqarAdapter.load(Path(folder))).digest != digest:
        raise FairLensError(f"{folder} now holds another adapter. Load it again on the Repair tab.")
    return adapter
