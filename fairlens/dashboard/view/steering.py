"""The Repair tab's pairs and category, and steering's work, which a lesson asks for too."""

from functools import lru_cache

from fairlens.dashboard.view.choice import own_choice
from fairlens.dashboard.view.entries import entered
from fairlens.dashboard.view.judging import evaluation_work, probe_set, probe_settings
from fairlens.dashboard.view.traces import categories_in
from fairlens.dashboard.view.view import View, derived
from fairlens.edits.edit import Edit
from fairlens.evaluation.results import Evaluation
from fairlens.jobs.registry import Work
from fairlens.operations.opening import OPENING_CATEGORY
from fairlens.operations.steer import SteerRequest
from fairlens.pairs.pair import PairSet
from fairlens.repairs.steering.result import Steering, shipped_steering
from fairlens.repairs.steering.task import SteeringTask, steering_task

_task = lru_cache(maxsize=16)(steering_task)


def steering_probes(view: View) -> PairSet:
    return probe_set(view, view.workspace.steer.probes)


def steered_category(view: View) -> str:
    """Return the category chosen on the Repair tab, else Explore's, else any of the pairs'."""
    known = steering_probes(view).categories
    wanted = view.workspace.steer.category, own_choice(view).category, OPENING_CATEGORY
    return next((each for each in (*wanted, *known) if each in known), "")


def other_categories(view: View) -> list[str]:
    """List the categories that could be fitted together with the steered one."""
    chosen = steered_category(view)
    return [each for each in categories_in(steering_probes(view)) if each != chosen]


def has_probes(view: View) -> bool:
    """Whether the tab's pairs have probes of its category, without which nothing is steered."""
    return steered_category(view) in categories_in(steering_probes(view))


@derived
def chosen_task(view: View) -> SteeringTask:
    form = view.workspace.steer
    together = (each for each in other_categories(view) if each in form.together)
    names = steered_category(view), *together
    neurons = entered(form, "neurons", view.limits.neurons)
    return _task(steering_probes(view), names, neurons, entered(form, "seed"))


def _request(view: View) -> SteerRequest:
    return SteerRequest(chosen_task(view), view.workspace.steer.by)


def fit_work(view: View) -> Work[Steering]:
    return view.on_model(_request(view))


def shipped_fit(view: View) -> Steering | None:
    """Return the fit that ships for these settings and this model, in whichever precision."""
    if not _request(view).may_be_shipped:
        return None
    found = shipped_steering(view.model.name, chosen_task(view))
    return found[0] if found and found[1].revision == view.model.revision else None


def verdict_work(view: View, edit: Edit) -> Work[Evaluation]:
    """Return the work of judging a fitted edit, by the test part of the probes that fitted it."""
    settings = probe_settings(view, edit.origin.category or "", steering_probes(view))
    return evaluation_work(view, settings, edit)
