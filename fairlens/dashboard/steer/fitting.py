"""Fitting gains, and trying the result at any strength."""

from functools import partial

from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.components.wording import edit_name
from fairlens.dashboard.view import steering
from fairlens.dashboard.view.choice import own_choice
from fairlens.dashboard.view.edit import using
from fairlens.dashboard.view.entries import whole_number
from fairlens.dashboard.view.launch import Launch
from fairlens.dashboard.view.view import NotYetError, View, attempt, derived
from fairlens.dashboard.workspace.record import Workspace
from fairlens.edits.edit import Edit, edit_file_bytes
from fairlens.evaluation.results import Evaluation, results_file_bytes
from fairlens.figures.steering import fit_curves
from fairlens.jobs.board import Outcome, Work
from fairlens.operations.steer import NO_FITTING
from fairlens.repairs.steering.recipe import RECIPE
from fairlens.repairs.steering.result import Steering

section = Section("steer")

_NO_FIT = "No edit has been fitted with these settings."


@derived
def _fit(view: View) -> Outcome[Steering]:
    shipped = attempt(steering.ready_made, view)
    return Outcome(shipped) if shipped else FITTING.outcome(view)


@derived
def _offered(view: View) -> Edit:
    if (fit := _fit(view).result) is None:
        raise NotYetError(_NO_FIT)
    return fit.edit.at_strength(view.draft.strength / 100)


def _testing(view: View) -> Work[Evaluation]:
    return steering.testing(view, _offered(view))


FITTING = Launch(
    "fitting",
    steering.fitting,
    lambda view: f"Fitting {', '.join(steering.fitting_task(view).categories)}",
)
TESTING = Launch("testing", _testing, lambda view: f"Judging “{edit_name(_offered(view))}”")
section.launches(FITTING)
section.launches(TESTING)


@section.panel("fit-form")
def _form(view: View) -> dict[str, object]:
    return {
        "companions": steering.companions(view),
        "most": steering.most_neurons(view),
        "fitting": FITTING.status(view),
        "fitted": _fit(view).result is not None,
        "has_probes": bool(steering.steered_category(view)),
        "forbidden": NO_FITTING if view.limits.public else "",
    }


@section.figure("fit-curves")
def _curves(view: View) -> Drawing:
    if (fit := _fit(view)).latest is None and fit.progress is None:
        raise NotYetError(_NO_FIT)
    return partial(fit_curves, fit.latest.curve if fit.latest else (), RECIPE.steps)


@section.panel("fit-summary")
def _summary(view: View) -> dict[str, object]:
    if (fit := _fit(view)).result is None:
        fitting = "The first step comes after a look at every probe. You can use the other tabs."
        raise NotYetError(fitting if fit.progress else _NO_FIT)
    return {"steering": fit.result, "ready_made": bool(attempt(steering.ready_made, view))}


@section.panel("steer-use")
def _use(view: View) -> dict[str, object]:
    return {"edit": _offered(view), "in_use": _is_in_use(view)}


@section.panel("testing-verdict")
def _verdict(view: View) -> dict[str, object]:
    return {"testing": TESTING.status(view), "evaluation": TESTING.outcome(view).result}


@section.action("strength")
def _set_strength(view: View, typed: str) -> Workspace:
    """The edit follows the slider only if it is this fit."""
    workspace = view.workspace.drafting(strength=whole_number(typed, "Strength", 1, 100))
    _offered(after := view.at(workspace))
    return using(after, _offered(after)) if _is_in_use(view) else workspace


@section.action("use-fit")
def _take(view: View) -> Workspace:
    return using(view, _offered(view))


@section.action("steering.json")
def _download(view: View) -> None:
    view.reply.downloads.append(("steering.json", edit_file_bytes(_offered(view))))


@section.action("testing.json")
def _download_results(view: View) -> None:
    view.reply.downloads.append(("results.json", results_file_bytes(TESTING.result(view))))


def _is_in_use(view: View) -> bool:
    own = attempt(lambda _: own_choice(view).edit, view)
    return own is not None and own.digest == _offered(view).digest
