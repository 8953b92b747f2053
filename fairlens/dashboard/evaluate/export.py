"""Exporting a checkpoint with the edit in its weights, and a card that quotes its verdict."""

from collections.abc import Iterable
from pathlib import Path

from fairlens.auditing.audit import Audit
from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.evaluate.audit import AUDITING
from fairlens.dashboard.evaluate.evaluation import EVALUATING
from fairlens.dashboard.evaluate.sweep import SWEEPING
from fairlens.dashboard.view.edit import current_edit
from fairlens.dashboard.view.entries import folder_named
from fairlens.dashboard.view.judging import thresholds, verdict_work
from fairlens.dashboard.view.view import View, attempt, derived
from fairlens.evaluation.display import thresholds_of
from fairlens.evaluation.repaired import Repair
from fairlens.evaluation.results import Evaluation, Sweep
from fairlens.jobs.registry import Work
from fairlens.operations.audit import NO_AUDITS
from fairlens.operations.export import Exported, ExportRequest

section = Section("evaluate")

_HARSHEST_FIRST = ("damaged", "worse", "inconclusive", "helped")


@derived
def _quoted_evaluation(view: View) -> Evaluation | None:
    """Pick the harshest of the edit's verdicts by these limits, and of those the fullest.

    Any that this page has asked for counts, whichever tasks or category are chosen now.
    """
    asked = *view.session.started_before, *(each.job for each in view.session.started.values())
    results = [
        *(launch.outcome(view).result for launch in (EVALUATING, SWEEPING, AUDITING)),
        attempt(lambda: view.stored(verdict_work(view)).result),
        *(job.outcome.result for job in asked),
    ]
    limits = thresholds(view)
    found = [
        each
        for result in results
        for each in _evaluations_in(result)
        if each.model == view.model and thresholds_of(each) == limits
    ]
    digest = current_edit(view).digest
    ranked = {
        (_HARSHEST_FIRST.index(each.verdict.outcome), -len(each.tasks)): each
        for each in reversed(found)
        if each.verdict and each.edit.digest == digest
    }
    return ranked[min(ranked)] if ranked else None


def _evaluations_in(result: object) -> Iterable[Evaluation]:
    if isinstance(result, Sweep | Audit):
        return result.evaluations.values()
    found = result.evaluation if isinstance(result, Repair) else result
    return [found] if isinstance(found, Evaluation) else []


def _folder(view: View) -> Path:
    view.require_local(NO_AUDITS)
    return folder_named(view.workspace.evaluation.folder, "Type where the checkpoint should go.")


def _export_work(view: View) -> Work[Exported]:
    request = ExportRequest(current_edit(view), _folder(view), _quoted_evaluation(view), view.model)
    return view.on_model(request)


EXPORTING = section.launch(
    "exporting", _export_work, lambda view: f"Exporting to {_folder(view)}", repeats=True
)


@section.panel("export")
def _export(view: View) -> dict[str, object]:
    return {
        "exporting": EXPORTING.status(view),
        "written": EXPORTING.outcome(view).result,
        "quoted": attempt(_quoted_evaluation, view),
    }
