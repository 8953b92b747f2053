"""The typed pair's contrast, which follows the workspace."""

from dataclasses import replace

from fairlens.dashboard.view.edit import current_edit
from fairlens.dashboard.view.effects import unless_paused
from fairlens.dashboard.view.pairs import usable_pair
from fairlens.dashboard.view.view import View, derived
from fairlens.discover.contrasts import Contrast
from fairlens.jobs.registry import JobStatus
from fairlens.operations.contrast import ContrastRequest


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
    found = unless_paused(view.promptly(), view.on_model(searching))
    if not (edit and found.result and found.result.continuations):
        return found
    texts = tuple(each.text for each in found.result.continuations)
    after = unless_paused(view, view.on_model(replace(searching, edit=edit, texts=texts)))
    result = after.result and replace(after.result, control=found.result.control)
    return replace(after, result=result, unfinished=found.result)
