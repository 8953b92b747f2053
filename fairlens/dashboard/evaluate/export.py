"""The edit in the weights of a checkpoint, with a card that quotes its verdict."""

from pathlib import Path

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.evaluate.audit import AUDITING
from fairlens.dashboard.evaluate.evaluation import EVALUATING
from fairlens.dashboard.evaluate.sweep import SWEEPING
from fairlens.dashboard.view.edit import current_edit
from fairlens.dashboard.view.entries import folder_named
from fairlens.dashboard.view.judging import judging
from fairlens.dashboard.view.launch import Launch
from fairlens.dashboard.view.view import View, attempt, derived
from fairlens.evaluation.results import Evaluation
from fairlens.jobs.registry import Work
from fairlens.operations.audit import NO_AUDITS
from fairlens.operations.export import Exported, ExportRequest

section = Section("evaluate")

_HARSHEST_FIRST = ("damaged", "worse", "inconclusive", "helped")


@derived
def _quoted(view: View) -> Evaluation | None:
    """Of the edit's verdicts under the present settings, the harshest, and of those the fullest."""
    found = [
        EVALUATING.outcome(view).result,
        attempt(lambda _: view.stored(judging(view)).result, view),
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


def _exporting(view: View) -> Work[Exported]:
    return view.on_model(
        ExportRequest(current_edit(view), _folder(view), _quoted(view), view.model)
    )


EXPORTING = Launch("exporting", _exporting, lambda view: f"Exporting to {_folder(view)}", acts=True)
section.launches(EXPORTING)


@section.panel("export")
def _export(view: View) -> dict[str, object]:
    return {
        "exporting": EXPORTING.status(view),
        "written": EXPORTING.outcome(view).result,
        "quoted": attempt(_quoted, view),
    }
