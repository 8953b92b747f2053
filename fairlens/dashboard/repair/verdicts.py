"""The verdict on one of the repair methods, by the test part of the probes."""

from typing import Any

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.components.wording import edit_name
from fairlens.dashboard.repair.estimates import estimates
from fairlens.dashboard.repair.lowrank import repair_task
from fairlens.dashboard.repair.methods import available_edits, offered, strength
from fairlens.dashboard.view.judging import evaluation_work, probe_settings, thresholds
from fairlens.dashboard.view.steering import steered_category, steering_probes
from fairlens.dashboard.view.traces import categories_in
from fairlens.dashboard.view.view import NotYetError, View, attempt
from fairlens.evaluation.repaired import Repair
from fairlens.evaluation.results import Evaluation, results_file_bytes
from fairlens.evaluation.verdict import Thresholds
from fairlens.jobs.registry import Work
from fairlens.operations.methods import METHODS, LowRankMethod
from fairlens.operations.repair import RepairRequest
from fairlens.pairs.probes import probes_of

section = Section("repair")


def _judged_method(view: View) -> str:
    """Name the method that is chosen for a verdict, or else the last that has an edit."""
    if not (methods := available_edits(view)):
        raise NotYetError("There is no edit to judge yet.")
    return chosen if (chosen := view.workspace.repair.judged) in methods else [*methods][-1]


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


def known_verdict(view: View, method: str) -> Evaluation | None:
    """Return the evaluation of a method at its present strength, if known. It starts no work."""
    work = attempt(_verdict_work, view, method)
    return _evaluation(view.stored(work).result) if work else None


@section.panel("testing-verdict")
def _verdict(view: View) -> dict[str, object]:
    limit = attempt(thresholds, view)
    return (_leading(view, limit) if limit else {"best": None}) | {
        "limit": limit,
        "method": _judged_method(view),
        "methods": {method: METHODS[method].title for method in available_edits(view)},
        "testing": TESTING.status(view),
        "evaluation": _evaluation(TESTING.outcome(view).result),
    }


def _leading(view: View, limits: Thresholds) -> dict[str, object]:
    """Find the method whose estimate is strongest without damage, once all have been refined."""
    found = estimates(view)
    effects = {name: each.result for name, each in found.items() if each.result}
    if not effects or len(effects) < len(found) or any(not e.stereotype for e in effects.values()):
        return {"best": None}
    changes = {name: each.stereotype_change or 0 for name, each in effects.items()}
    best = min(effects, key=lambda name: (len(effects[name].harms(limits)), changes[name]))
    return {
        "best": METHODS[best],
        "effect": effects[best],
        "is_sound": not effects[best].harms(limits),
        "category": steered_category(view),
    }


@section.action("testing.json")
def _download(view: View) -> None:
    if evaluation := _evaluation(TESTING.result(view)):
        view.reply.downloads.append(("results.json", results_file_bytes(evaluation)))


def _evaluation(result: Evaluation | Repair | None) -> Evaluation | None:
    return result.evaluation if isinstance(result, Repair) else result
