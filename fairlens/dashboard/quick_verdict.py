"""Explore, step 5: the verdict, on request."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from fairlens.dashboard.components import heading
from fairlens.dashboard.evaluation_form import settings_of
from fairlens.dashboard.forms import EvaluationForm
from fairlens.dashboard.page import Page
from fairlens.dashboard.trials import add_trial_controls, add_verdict, form_inputs, run_trial
from fairlens.dashboard.visit import Visit
from fairlens.errors import FairLensError
from fairlens.jobs.runner import Runner
from fairlens.operations.evaluate import EvaluateRequest


def add_quick_verdict(page: Page) -> None:
    heading(
        "5",
        "Ask whether it helped",
        "On probes that did not choose the edit, against controls such as random neurons.",
    )
    add_trial_controls(page, "judging", "Judge the edit", partial(_judge, page.runner), (), _asked)
    add_verdict(page, "judging", "This needs no download. The Evaluate tab adds benchmarks.")


def _form(visit: Visit) -> EvaluationForm:
    return replace(visit.form, bias=(), capability=(), others="", limit=None)


def _asked(visit: Visit) -> object:
    return form_inputs(visit, _form(visit)), visit.change.digest


def _judge(runner: Runner, visit: Visit) -> Iterator[None]:
    if not visit.change:
        raise FairLensError("No neuron is selected, so there is nothing to judge. Select some.")
    settings = settings_of(visit, _form(visit), None)
    yield from run_trial(
        runner, visit, "judging", _asked(visit), EvaluateRequest(settings, visit.change)
    )
