"""The typed pair's contrast, which follows the workspace."""

from dataclasses import replace

from fairlens.dashboard.view.edit import current_edit
from fairlens.dashboard.view.effects import texts, unless_paused
from fairlens.dashboard.view.pairs import usable_pair
from fairlens.dashboard.view.view import View, derived
from fairlens.discover.contrasts import Continuation, Contrast
from fairlens.jobs.registry import JobStatus, Work
from fairlens.operations.contrast import ContrastRequest
from fairlens.progress import Progress


@derived
def contrast(view: View) -> JobStatus[Contrast]:
    """Follow the search, which is `unfinished` until the edit has been tried on what it found.

    A new selection then needs no new search, unless a second start of work would be charged.
    """
    usable_pair(view)
    searching, edit = ContrastRequest(view.draft.prompts), current_edit(view)
    whole = view.on_model(replace(searching, edit=edit))
    if view.metered or view.stored(whole).result:
        return unless_paused(view, whole)
    found = _in_turn(view.promptly(), view.on_model(searching))
    if not (edit and found.result and found.result.continuations):
        return found
    ends = tuple(each.text for each in found.result.continuations)
    after = _in_turn(view, view.on_model(replace(searching, edit=edit, texts=ends)))
    result = after.result and replace(after.result, control=found.result.control)
    return replace(after, result=result, unfinished=found.result)


def strongest(view: View) -> Continuation | None:
    """Return the continuation with the largest ratio, once there is one."""
    found = contrast(view).latest
    return max(found.continuations if found else (), key=lambda e: abs(e.log_ratio), default=None)


def _in_turn(view: View, work: Work[Contrast]) -> JobStatus[Contrast]:
    """Follow the work. In a crowd it lets the texts go first, which share a batch as it cannot."""
    is_new = work not in view.session.following and view.stored(work).result is None
    if is_new and view.is_crowded and texts(view).progress:
        return JobStatus(progress=Progress("Waiting for the texts"))
    return unless_paused(view, work)
