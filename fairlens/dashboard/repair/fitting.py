"""Fitting steering's gains, with their curve as it grows."""

from functools import partial

from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.view import steering
from fairlens.dashboard.view.view import NotYetError, View, attempt, derived
from fairlens.figures.steering import fit_curves
from fairlens.jobs.registry import JobStatus
from fairlens.operations.steer import NO_FITTING
from fairlens.repairs.steering.recipe import RECIPE
from fairlens.repairs.steering.result import Steering

section = Section("repair")

_NO_FIT = "No edit has been fitted with these settings."


@derived
def steering_fit(view: View) -> JobStatus[Steering]:
    """Return the fit that ships for the tab's settings, or else the status of fitting one."""
    shipped = attempt(steering.shipped_fit, view)
    return JobStatus(shipped) if shipped else FITTING.outcome(view)


FITTING = section.launch(
    "fitting",
    steering.fit_work,
    lambda view: f"Fitting {', '.join(steering.chosen_task(view).categories)}",
)


@section.panel("fit-form")
def _form(view: View) -> dict[str, object]:
    return {
        "companions": steering.other_categories(view),
        "fitting": FITTING.status(view),
        "fitted": steering_fit(view).result is not None,
        "has_probes": steering.has_probes(view),
        "forbidden": NO_FITTING if view.limits.public else "",
    }


@section.figure("fit-curves")
def _curves(view: View) -> Drawing:
    if (fit := steering_fit(view)).latest is None and fit.progress is None:
        raise NotYetError(_NO_FIT)
    return partial(fit_curves, fit.latest.curve if fit.latest else (), RECIPE.steps)


@section.panel("fit-summary")
def _summary(view: View) -> dict[str, object]:
    if (fit := steering_fit(view)).result is None:
        under_way = "The first step comes after a look at every probe. You can use the other tabs."
        raise NotYetError(under_way if fit.progress else _NO_FIT)
    return {"steering": fit.result, "ready_made": bool(attempt(steering.shipped_fit, view))}
