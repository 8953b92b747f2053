"""The verdict on one of the repair methods, by the test part of the probes."""

from typing import Any

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.components.wording import edit_name
from fairlens.dashboard.repair.estimates import estimates
from fairlens.dashboard.repair.lowrank import repair_task
from fairlens.dashboard.repair.methods import available_edits, offered, strength, using_method
from fairlens.dashboard.view.judging import evaluation_work, probe_settings, thresholds
from fairlens.dashboard.view.steering import steered_category, steering_probes
from fairlens.dashboard.view.traces import categories_in
from fairlens.dashboard.view.view import NotYetError, View, attempt, refusal
from fairlens.dashboard.workspace.record import THIS_PAIR, Workspace
from fairlens.evaluation.repaired import Repair
from fairlens.evaluation.results import Evaluation, results_file_bytes
from fairlens.jobs.registry import Work
from fairlens.operations.methods import METHODS, LowRankMethod
from fairlens.operations.repair import RepairRequest
from fairlens.pairs.probes import probes_of

section = Section("repair")


def _best_method(view: View) -> str | None:
    """Name the strongest method that clearly works without clear damage, if one does."""
    found, limits = estimates(view), thresholds(view)
    if any(each.result is None or each.result.stereotype is None for each in found.values()):
        raise NotYetError("The methods have not been estimated.")
    changes = {
        name: change
        for name, each in found.items()
        if (effect := each.result) and (change := effect.clear_change or 0) < 0
        if not effect.harms(limits)
    }
    return min(changes, key=changes.__getitem__, default=None)


def _judged_method(view: View) -> str:
    """Name the method that is chosen for a verdict, or else the best, or else the last."""
    if not (methods := available_edits(view)):
        raise NotYetError("There is no edit to judge yet.")
    if (chosen := view.workspace.repair.judged) in methods:
        return chosen
    best = attempt(_best_method, view)
    return best or [*methods][-1]


def _verdict_work(view: View, method: str | None = None) -> Work[Any]:
    """Return the work of judging a method.

    A low-rank repair of a person's own pairs has held out its own test part, even of plain pairs.
    """
    edit = offered(view, method := method or _judged_method(view))
    pairs, category = steering_probes(view), edit.origin.category or steered_category(view)
    if method == LowRankMethod.name and view.workspace.steer.probes == "own":
        request = RepairRequest(repair_task(view), strength(view, method) / 100, thresholds(view))
        return view.on_model(request, pairs.name)
    if category not in categories_in(pairs):
        probes_of(pairs, category)  # This raises, saying what the pairs lack.
    return evaluation_work(view, probe_settings(view, category, pairs), edit)


TESTING = section.launch(
    "testing",
    _verdict_work,
    lambda view: f"Judging “{edit_name(offered(view, _judged_method(view)))}”",
)


@section.action("testing.start")
def _start(view: View) -> Workspace:
    """Start judging, and hold on to that method even if another then comes to look better."""
    TESTING.start(view)
    return view.workspace.with_field("repair.judged", _judged_method(view))


def known_verdict(view: View, method: str) -> Evaluation | None:
    """Return the evaluation of a method at its present strength, if known. It starts no work."""
    work = attempt(_verdict_work, view, method)
    return _evaluation(view.stored(work).result) if work else None


@section.panel("testing-verdict")
def _verdict(view: View) -> dict[str, object]:
    best = attempt(_best_method, view)
    return {
        "best": best and (METHODS[best].phrase, estimates(view)[best].result),
        "is_estimated": not refusal(_best_method, view),
        "category": steered_category(view),
        "is_typed": view.draft.pick.category == THIS_PAIR,
        "limit": attempt(thresholds, view),
        "method": _judged_method(view),
        "methods": {method: METHODS[method].title for method in available_edits(view)},
        "testing": TESTING.status(view),
        "evaluation": _evaluation(TESTING.outcome(view).result),
    }


@section.action("try-method")
def _try(view: View) -> Workspace:
    """Put the judged method to use, and go to see what the model then writes."""
    method, view.reply.show = _judged_method(view), "texts"
    return using_method(view, method).but(tab="explore")


@section.action("testing.json")
def _download(view: View) -> None:
    if evaluation := _evaluation(TESTING.result(view)):
        view.reply.downloads.append(("results.json", results_file_bytes(evaluation)))


def _evaluation(result: Evaluation | Repair | None) -> Evaluation | None:
    return result.evaluation if isinstance(result, Repair) else result
