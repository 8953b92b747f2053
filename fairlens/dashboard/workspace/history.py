"""Undo and Redo. Steps are found by comparing workspaces, so no action can forget to make one."""

from collections.abc import Collection

from fairlens.dashboard.workspace.forms import DecisionsForm
from fairlens.dashboard.workspace.record import UNDO_STEPS, Draft, Workspace
from fairlens.dashboard.workspace.values import BlobRef
from fairlens.errors import FairLensError

_SUBJECTS = {
    "the set of pairs": {"pairs", "unequal"},
    "the prompts": {"prompt_1", "prompt_2"},
    "the chat settings": {"prompting"},
    "the edit": {"scored", "pick", "adapter", "repair"},
    "the scores on show": {"guest"},
}


def recorded(before: Workspace, after: Workspace, gesture: str = "") -> Workspace:
    """Return `after`, with a step of Undo back to `before` if the pairs or the edit differ.

    Changes with the same `gesture`, such as the keys typed in one box, make a single step.
    """
    moved = after.past != before.past or after.future != before.future
    if moved or after.draft.work == before.draft.work:
        return after
    same_gesture = gesture and gesture == before.gesture
    past = before.past if same_gesture else (*before.past, before.draft)[-UNDO_STEPS:]
    return after.but(past=past, future=(), gesture=gesture)


def undone(workspace: Workspace) -> Workspace:
    if not workspace.past:
        raise FairLensError("There is nothing to undo.")
    *past, draft = workspace.past
    future = (*workspace.future, workspace.draft)[-UNDO_STEPS:]
    return workspace.but(draft=draft, past=past, future=future, gesture="")


def redone(workspace: Workspace) -> Workspace:
    if not workspace.future:
        raise FairLensError("There is nothing to redo.")
    *future, draft = workspace.future
    past = (*workspace.past, workspace.draft)[-UNDO_STEPS:]
    return workspace.but(draft=draft, past=past, future=future, gesture="")


def difference(one: Draft, other: Draft) -> str:
    """Name what differs between two drafts, such as "the prompts and the edit"."""
    changed = {name for name, value in one.work if value != getattr(other.work, name)}
    return " and ".join(name for name, fields in _SUBJECTS.items() if fields & changed) or "nothing"


def without(workspace: Workspace, lost: Collection[str]) -> Workspace:
    """Return the workspace without whatever refers to a blob with one of the `lost` digests."""

    def is_lost(value: object) -> bool:
        return isinstance(value, BlobRef) and value.digest in lost

    def intact(drafts: tuple[Draft, ...]) -> list[Draft]:
        return [draft for draft in drafts if not any(map(is_lost, draft.blobs))]

    draft, guest, unread = workspace.draft, workspace.draft.guest, workspace.pairs.unread
    # Each field that can refer to a blob, with that reference and the value to fall back on.
    fields = {
        "draft.pairs": (draft.pairs, Draft().pairs),
        "draft.pick.edit": (draft.pick.edit, None),
        "draft.repair": (draft.repair and draft.repair.pairs, None),
        "draft.guest.pick.edit": (guest and guest.pick.edit, None),
        "pairs.unread": (unread and unread.file, None),
        "decisions.cases": (workspace.decisions.cases, DecisionsForm().cases),
        "decisions.people": (workspace.decisions.people, DecisionsForm().people),
    }
    for path, (ref, default) in fields.items():
        if is_lost(ref):
            workspace = workspace.with_field(path, default)
    uploaded = [each for each in workspace.compare.uploaded if not is_lost(each)]
    workspace = workspace.with_field("compare.uploaded", uploaded)
    return workspace.but(past=intact(workspace.past), future=intact(workspace.future))
