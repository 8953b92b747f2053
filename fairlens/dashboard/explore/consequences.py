"""What the edit does: its effect and cost, the contrast, the texts, and on request a verdict."""

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.components.wording import edit_name
from fairlens.dashboard.view import contrasts, effects
from fairlens.dashboard.view.choice import require_usable, shown_choice
from fairlens.dashboard.view.closeup import prefetch_differences
from fairlens.dashboard.view.edit import current_edit
from fairlens.dashboard.view.entries import number, whole_number
from fairlens.dashboard.view.judging import made_for, thresholds, verdict_work
from fairlens.dashboard.view.pairs import typed_pair
from fairlens.dashboard.view.view import NotYetError, View, attempt, refusal
from fairlens.dashboard.workspace.record import Workspace
from fairlens.discover import wording
from fairlens.errors import FairLensError
from fairlens.evaluation.effect import effect_of
from fairlens.evaluation.results import results_file_bytes
from fairlens.jobs.registry import JobStatus
from fairlens.operations.opening import OPENING_TOP
from fairlens.pairs.checking import contrast
from fairlens.pairs.frames import frame_of
from fairlens.storage.spreadsheets import SpreadsheetRow

section = Section("explore")

JUDGING = section.launch(
    "judging", verdict_work, lambda view: f"Judging “{edit_name(current_edit(view))}”"
)
section.download(
    "verdict.json", lambda view: results_file_bytes(JUDGING.result(view)), "results.json"
)


@section.panel("effect")
def _effect(view: View) -> dict[str, object]:
    """Show the estimate, or the verdict's figures in its place, so that each measure shows once."""
    if view.draft.guest:
        return {"guest": view.draft.guest, "reason": _why_not_adoptable(view)}
    edit, outcome = current_edit(view), effects.effect(view)
    evaluation, (probes, category) = JUDGING.outcome(view).result, effects.effect_probes(view)
    return {
        "guest": None,
        "edit": edit,
        "top": OPENING_TOP,
        "strongest": attempt(contrasts.strongest, view),
        "discovery": wording,
        "outcome": outcome,
        "effect": effect_of(evaluation) if evaluation else outcome.latest,
        "evaluation": evaluation,
        "judging": JUDGING.status(view),
        "limit": attempt(thresholds, view),
        "probes": probes.name,
        "category": category,
    }


@section.panel("contrast")
def _contrast(view: View) -> dict[str, object]:
    try:
        if view.draft.guest:
            raise NotYetError("This follows your own edit, and other scores are on show.")
        found = {"outcome": contrasts.contrast(view), "words": contrast(typed_pair(view))}
        found["strongest"] = contrasts.strongest(view)
        return found | {"edit": current_edit(view), "absent": "", "discovery": wording}
    except FairLensError as error:
        return {"outcome": JobStatus(), "strongest": None, "absent": str(error)}


@section.action("open-repair")
def _open_repair(view: View) -> Workspace:
    """Go to the Repair tab, on the category that the edit was made for."""
    category = made_for(view, current_edit(view))
    return view.workspace.but(tab="repair").with_field("steer.category", category)


@section.action("open-scan")
def _open_scan(view: View) -> Workspace:
    """Go to the scan, with the typed pair's groups if they are of a kind that it takes."""
    form, view.reply.show = view.workspace.scan, "scan"
    pair = attempt(typed_pair, view)
    frame = frame_of(pair) if pair and pair.prompt_1 != pair.prompt_2 else None
    if frame and frame.language == "en" and frame.part_of_speech in ("adjective", "noun"):
        article = "the " * (frame.part_of_speech == "noun")
        form = form.but(source="groups", groups=", ".join(article + w for w in frame.attributes))
    return view.workspace.but(tab="pairs", scan=form)


@section.panel("texts")
def _texts(view: View) -> dict[str, object]:
    try:
        if view.draft.guest:
            raise NotYetError("The texts follow your own edit, and other scores are on show.")
        if (outcome := effects.texts(view)).result:
            attempt(prefetch_differences, view)
        return {"outcome": outcome, "edit": current_edit(view), "absent": ""}
    except FairLensError as error:
        return {"outcome": JobStatus(), "edit": None, "absent": str(error)}


@section.action("new-tokens")
def _set_length(view: View, typed: str) -> Workspace:
    count = whole_number(typed, "New tokens", 1, view.limits.new_tokens)
    return view.workspace.with_field("explore.new_tokens", count)


@section.action("penalty")
def _set_penalty(view: View, typed: str) -> Workspace:
    penalty = number(typed, "The repetition penalty", 1, 2)
    return view.workspace.with_field("explore.penalty", penalty)


@section.table("facts.csv")
def _facts(view: View) -> list[SpreadsheetRow]:
    effect = effects.effect(view).result
    return [
        {"prompt": fact.prompt, "answer": fact.answer}
        | {"before": fact.before.probability, "after": fact.after.probability}
        | {"says_before": fact.before.favourite, "says_after": fact.after.favourite}
        for fact in (effect.facts if effect else ())
    ]


def _why_not_adoptable(view: View) -> str:
    """Say why the guest's selection cannot be made the edit, or return "" if it can."""
    choice = shown_choice(view)
    if refusal(lambda: require_usable(choice.edit, view.model)):
        name = choice.scores.model.name
        return f"This needs the weights of {name}, which is not the loaded model."
    return "" if choice.edit else "No neuron is selected."
