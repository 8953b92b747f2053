"""Undo and Redo. Steps are found by comparing workspaces, so no action can forget to make one."""

from collections.abc import Collection

from fairlens.dashboard.workspace.record import UNDO_STEPS, Draft, Workspace
from fairlens.errors import FairLensError

_SUBJECTS = {
    "the set of pairs": {"pairs", "unequal"},
    "the prompts": {"prompt_1", "prompt_2"},
    "the chat settings": {"prompting"},
    "the edit": {"scored", "pick", "adapter", "repair"},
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
    return workspace.but(draft=draft, past=past, future=future, gesture="", guest=None)


def redone(workspace: Workspace) -> Workspace:
    if not workspace.future:
        raise FairLensError("There is nothing to redo.")
    *future, draft = workspace.future
    past = (*workspace.past, workspace.draft)[-UNDO_STEPS:]
    return workspace.but(draft=draft, past=past, future=future, gesture="", guest=None)


def difference(one: Draft, other: Draft) -> str:
    """Name what differs between two drafts, such as "the prompts and the edit"."""
    changed = {name for name, value in one.work if value != getattr(other.work, name)}
    return " and ".join(name for name, fields in _SUBJECTS.items() if fields & changed) or "nothing"


def without(workspace: Workspace, lost: Collection[str]) -> Workspace:
    """Return the workspace without whatever refers to a blob with one of the `lost` digests."""

    def intact(drafts: tuple[Draft, ...]) -> list[Draft]:
        return [draft for draft in drafts if not any(each.digest in lost for each in draft.blobs)]

    draft, guest = workspace.draft, workspace.guest
    if draft.repair and any(
        ref == draft.repair.pairs and ref.digest in lost for ref in draft.blobs
    ):
        draft = draft.but(repair=None)
    for ref in (each for each in draft.blobs if each.digest in lost):
        is_set = ref == draft.pairs
        draft = draft.but(pairs=Draft().pairs) if is_set else draft.with_field("pick.edit", None)
    if guest and guest.pick.edit and guest.pick.edit.digest in lost:
        guest = guest.with_field("pick.edit", None)
    uploaded = [each for each in workspace.compare.uploaded if each.digest not in lost]
    past, future = intact(workspace.past), intact(workspace.future)
    reduced = workspace.but(draft=draft, guest=guest, past=past, future=future)
    if (unread := workspace.pairs.unread) and unread.file.digest in lost:
        reduced = reduced.with_field("pairs.unread", None)
    return reduced.with_field("compare.uploaded", uploaded)
