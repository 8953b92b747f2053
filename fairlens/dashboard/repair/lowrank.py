"""Fitting a low-rank repair, with its curve as it grows."""

from functools import lru_cache, partial

from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.view.entries import options_in
from fairlens.dashboard.view.judging import probe_settings
from fairlens.dashboard.view.launch import Launch
from fairlens.dashboard.view.repairing import ready_made, task_of
from fairlens.dashboard.view.steering import steered_category, steering_probes
from fairlens.dashboard.view.view import NotYetError, View, attempt, derived
from fairlens.evaluation.repaired import notes_on
from fairlens.figures.steering import repair_curves
from fairlens.jobs.registry import JobStatus, Work
from fairlens.operations.repair import FitRequest
from fairlens.operations.steer import NO_FITTING
from fairlens.repairs.lowrank.result import Fit
from fairlens.repairs.lowrank.task import RepairSettings, RepairTask

section = Section("repair")

_notes = lru_cache(maxsize=16)(notes_on)


@derived
def repair_task(view: View) -> RepairTask:
    fitting = options_in(view.workspace.repair, RepairSettings)
    return task_of(steering_probes(view), steered_category(view), fitting)


def _repairing(view: View) -> Work[Fit]:
    return view.on_model(FitRequest(repair_task(view)))


REPAIRING = Launch("repairing", _repairing, lambda view: f"Repairing {steered_category(view)}")
section.launches(REPAIRING)


@derived
def _shipped(view: View) -> Fit | None:
    return attempt(lambda _: ready_made(view.model, repair_task(view)), view)


@derived
def repair_fit(view: View) -> JobStatus[Fit]:
    return JobStatus(shipped) if (shipped := _shipped(view)) else REPAIRING.outcome(view)


@section.panel("repair-form")
def _form(view: View) -> dict[str, object]:
    notes = attempt(lambda _: _notes(repair_task(view), probe_settings(view, "").thresholds), view)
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
    return partial(repair_curves, curve, repair_task(view).fitting.steps)
