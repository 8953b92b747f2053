"""Fitting a low-rank repair, with its curve as it grows."""

from functools import lru_cache, partial

from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.view.entries import options_in
from fairlens.dashboard.view.judging import thresholds
from fairlens.dashboard.view.repairing import shipped_repair, task_for_repair
from fairlens.dashboard.view.steering import steered_category, steering_probes
from fairlens.dashboard.view.view import NotYetError, View, attempt, derived
from fairlens.evaluation.repaired import repair_notes
from fairlens.figures.steering import repair_curves
from fairlens.jobs.registry import JobStatus, Work
from fairlens.operations.repair import FitRequest
from fairlens.operations.steer import NO_FITTING
from fairlens.repairs.lowrank.result import Fit
from fairlens.repairs.lowrank.task import RepairSettings, RepairTask

section = Section("repair")

_notes = lru_cache(maxsize=16)(repair_notes)


@derived
def repair_task(view: View) -> RepairTask:
    settings = options_in(view.workspace.repair, RepairSettings)
    return task_for_repair(steering_probes(view), steered_category(view), settings)


def _fit_work(view: View) -> Work[Fit]:
    return view.on_model(FitRequest(repair_task(view)))


REPAIRING = section.launch(
    "repairing", _fit_work, lambda view: f"Repairing {steered_category(view)}"
)


@derived
def _shipped(view: View) -> Fit | None:
    return attempt(lambda: shipped_repair(view.model, repair_task(view)))


@derived
def repair_fit(view: View) -> JobStatus[Fit]:
    """Return the fit that ships for the tab's settings, or else the status of fitting one."""
    return JobStatus(shipped) if (shipped := _shipped(view)) else REPAIRING.outcome(view)


@section.panel("repair-form")
def _form(view: View) -> dict[str, object]:
    notes = attempt(lambda: _notes(repair_task(view), thresholds(view)))
    return {
        "repairing": REPAIRING.status(view),
        "fit": repair_fit(view).result,
        "ready_made": bool(_shipped(view)),
        "notes": notes or (),
        "forbidden": NO_FITTING if view.limits.public else "",
    }


@section.figure("repair-curves")
def _curves(view: View) -> Drawing:
    if (fit := repair_fit(view)).latest is None and fit.progress is None:
        raise NotYetError("No repair has been fitted with these settings.")
    curve = fit.latest.curve if fit.latest else ()
    return partial(repair_curves, curve, repair_task(view).settings.steps)
