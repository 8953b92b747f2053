"""The verdict on one of the methods, by the test part."""

from typing import Any

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.components.wording import edit_name
from fairlens.dashboard.repair.lowrank import repair_task
from fairlens.dashboard.repair.methods import at_hand, offered, strength
from fairlens.dashboard.view.judging import evaluating, probe_settings
from fairlens.dashboard.view.launch import Launch
from fairlens.dashboard.view.steering import steered_category, steering_probes
from fairlens.dashboard.view.traces import categories_in
from fairlens.dashboard.view.view import NotYetError, View, attempt
from fairlens.evaluation.repaired import Repair
from fairlens.evaluation.results import Evaluation, results_file_bytes
from fairlens.jobs.registry import Work
from fairlens.operations.methods import METHODS, LowRankMethod
from fairlens.operations.repair import RepairRequest
from fairlens.pairs.probes import probes_of

section = Section("repair")


def _judged(view: View) -> str:
    """The one chosen, or else the last that is at hand."""
    if not (methods := at_hand(view)):
        raise NotYetError("There is no edit to judge yet.")
    return chosen if (chosen := view.workspace.repair.judged) in methods else [*methods][-1]


def _testing(view: View, method: str | None = None) -> Work[Any]:
    """A repair of a person's own pairs has held out its own test part, even of plain pairs."""
    edit = offered(view, method := method or _judged(view))
    pairs, category = steering_probes(view), edit.origin.category or steered_category(view)
    if method == LowRankMethod.name and view.workspace.steer.probes == "own":
        limits = probe_settings(view, "").thresholds
        request = RepairRequest(repair_task(view), strength(view, method) / 100, limits)
        return view.on_model(request, pairs.name)
    if category not in categories_in(pairs):
        probes_of(pairs, category)  # It says what the pairs lack.
    return evaluating(view, probe_settings(view, category, pairs), edit)


TESTING: Launch[Any] = Launch(
    "testing", _testing, lambda view: f"Judging “{edit_name(offered(view, _judged(view)))}”"
)
section.launches(TESTING)


def known_verdict(view: View, method: str) -> Evaluation | None:
    """On the method at its present strength. It starts no work."""
    work = attempt(lambda _: _testing(view, method), view)
    return _evaluation(view.stored(work).result) if work else None


@section.panel("testing-verdict")
def _verdict(view: View) -> dict[str, object]:
    return {
        "method": _judged(view),
        "methods": {method: METHODS[method].title for method in at_hand(view)},
        "testing": TESTING.status(view),
        "evaluation": _evaluation(TESTING.outcome(view).result),
    }


@section.action("testing.json")
def _download(view: View) -> None:
    if evaluation := _evaluation(TESTING.result(view)):
        view.reply.downloads.append(("results.json", results_file_bytes(evaluation)))


def _evaluation(result: Evaluation | Repair | None) -> Evaluation | None:
    return result.evaluation if isinstance(result, Repair) else result
