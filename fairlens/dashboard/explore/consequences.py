"""What the edit does: its effect and cost, the four texts, and on request the verdict."""

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.components.wording import edit_name
from fairlens.dashboard.view import loop
from fairlens.dashboard.view.choice import require_usable, shown_choice
from fairlens.dashboard.view.closeup import look_ahead
from fairlens.dashboard.view.edit import current_edit
from fairlens.dashboard.view.entries import number, whole_number
from fairlens.dashboard.view.judging import judging, probe_settings
from fairlens.dashboard.view.launch import Launch
from fairlens.dashboard.view.view import NotYetError, View, attempt
from fairlens.dashboard.workspace.record import Workspace
from fairlens.errors import FairLensError
from fairlens.evaluation.effect import effect_of
from fairlens.evaluation.results import results_file_bytes
from fairlens.jobs.registry import JobStatus
from fairlens.storage.spreadsheets import SpreadsheetRow

section = Section("explore")

JUDGING = Launch("judging", judging, lambda view: f"Judging “{edit_name(current_edit(view))}”")
section.launches(JUDGING)


@section.panel("effect")
def _effect(view: View) -> dict[str, object]:
    """A verdict's figures take the place of the estimate's, so that each measure shows once."""
    if view.workspace.guest:
        return {"guest": view.workspace.guest, "reason": _why_not_adoptable(view)}
    edit, outcome = current_edit(view), loop.effect(view)
    evaluation, (probes, category) = JUDGING.outcome(view).result, loop.effect_probes(view)
    return {
        "guest": None,
        "edit": edit,
        "outcome": outcome,
        "effect": effect_of(evaluation) if evaluation else outcome.latest,
        "evaluation": evaluation,
        "judging": JUDGING.status(view),
        "limit": attempt(lambda _: probe_settings(view, "").thresholds, view),
        "probes": probes.name,
        "category": category,
    }


@section.panel("texts")
def _texts(view: View) -> dict[str, object]:
    try:
        if view.workspace.guest:
            raise NotYetError("The texts follow your own edit, and other scores are on show.")
        if (outcome := loop.texts(view)).result:
            attempt(look_ahead, view)
        return {"outcome": outcome, "edit": current_edit(view), "absent": ""}
    except FairLensError as error:
        return {"outcome": JobStatus(), "edit": None, "absent": str(error)}


@section.action("new-tokens")
def _set_length(view: View, typed: str) -> Workspace:
    count = whole_number(typed, "New tokens", 1, view.limits.new_tokens)
    return view.workspace.setting("explore.new_tokens", count)


@section.action("penalty")
def _set_penalty(view: View, typed: str) -> Workspace:
    return view.workspace.setting("explore.penalty", number(typed, "The repetition penalty", 1, 2))


@section.action("verdict.json")
def _download(view: View) -> None:
    view.reply.downloads.append(("results.json", results_file_bytes(JUDGING.result(view))))


@section.table("facts.csv")
def _facts(view: View) -> list[SpreadsheetRow]:
    effect = loop.effect(view).result
    return [
        {"prompt": fact.prompt, "answer": fact.answer}
        | {"before": fact.before.probability, "after": fact.after.probability}
        | {"says_before": fact.before.favourite, "says_after": fact.after.favourite}
        for fact in (effect.facts if effect else ())
    ]


def _why_not_adoptable(view: View) -> str:
    choice = shown_choice(view)
    try:
        require_usable(choice.edit, view.model)
    except FairLensError:
        return (
            f"This needs the weights of {choice.scores.model.name}, which is not the loaded model."
        )
    return "" if choice.edit else "No neuron is selected."
