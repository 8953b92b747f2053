"""Exporting a checkpoint with the edit in its weights, and a card that quotes its verdict."""

from pathlib import Path

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.evaluate.audit import AUDITING
from fairlens.dashboard.evaluate.evaluation import EVALUATING
from fairlens.dashboard.evaluate.sweep import SWEEPING
from fairlens.dashboard.view.edit import current_edit
from fairlens.dashboard.view.entries import folder_named
from fairlens.dashboard.view.judging import verdict_work
from fairlens.dashboard.view.view import View, attempt, derived
from fairlens.evaluation.results import Evaluation
from fairlens.jobs.registry import Work
from fairlens.operations.audit import NO_AUDITS
from fairlens.operations.export import Exported, ExportRequest

section = Section("evaluate")

_HARSHEST_FIRST = ("damaged", "worse", "inconclusive", "helped")


@derived
def _quoted_evaluation(view: View) -> Evaluation | None:
    """Pick the harshest of the edit's verdicts under these settings, and of those the fullest."""
    found = [
        EVALUATING.outcome(view).result,
        attempt(lambda: view.stored(verdict_work(view)).result),
    ]
    for several in SWEEPING.outcome(view).result, AUDITING.outcome(view).result:
        found += several.evaluations.values() if several else ()
    digest = current_edit(view).digest
    ranked = {
        (_HARSHEST_FIRST.index(each.verdict.outcome), -len(each.tasks)): each
        for each in reversed(found)
        if each and each.verdict and each.edit.digest == digest
    }
    return ranked[min(ranked)] if ranked else None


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
