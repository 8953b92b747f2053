"""Running an evaluation from the page: its buttons, its progress, and whether it is current."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import gradio as gr
from gradio.components import Component

from fairlens.dashboard.components import render
from fairlens.dashboard.forms import EvaluationForm
from fairlens.dashboard.held import Download, Slot, Trial
from fairlens.dashboard.page import Page
from fairlens.dashboard.running import run_job, stop_job
from fairlens.dashboard.visit import THIS_PAGE, Visit
from fairlens.evaluation.benchmarks.catalogue import PROBES
from fairlens.evaluation.display import sources_of
from fairlens.evaluation.results import Sweep, results_file_bytes
from fairlens.jobs.runner import Runner
from fairlens.operations.evaluate import EvaluateRequest, SweepRequest
from fairlens.progress import Progress

# By the label of its button, each file that can be had of a finished trial.
Downloads = Mapping[str, Callable[[Trial], Download]]

_RESULTS: Downloads = {
    "Download the results": lambda trial: Download("results.json", results_file_bytes(trial.first))
}


def add_trial_controls(
    page: Page,
    slot: Slot,
    label: str,
    start: Callable[..., Iterator[None]],
    inputs: Sequence[Component],
    asked: Callable[[Visit], object],
    downloads: Downloads = _RESULTS,
) -> None:
    """`asked` gives what the result depends on, so that the page can say when it is out of date."""

    def button(text: str, usable: Callable[[Visit], object], **options: Any) -> gr.Button:
        build = partial(gr.Button, text, **options)
        return page.show(build, lambda visit: {"interactive": bool(usable(visit))})

    def status(visit: Visit) -> dict[str, object]:
        job, trial = getattr(visit, slot), visit.trials.get(slot)
        return {
            "progress": job and job.progress,
            "reason": visit.weights_missing,
            "outdated": trial is not None and trial.asked != asked(visit),
        }

    def download(file_of: Callable[[Trial], Download], visit: Visit) -> None:
        if trial := visit.trials.get(slot):
            visit.download = file_of(trial)

    with gr.Row(elem_classes="toolbar"):
        run = button(
            label,
            lambda visit: not (getattr(visit, slot) or visit.weights_missing),
            variant="primary",
        )
        doing = "judging" if slot == "testing" else slot
        stop = button(f"Stop {doing}", lambda visit: getattr(visit, slot), elem_id=f"{slot}-stop")
        saves = [button(text, lambda visit: slot in visit.trials) for text in downloads]
        page.html(
            lambda visit: render("trial_status", **status(visit)), status, elem_id=f"{slot}-status"
        )
    page.notices(slot)
    page.on([run.click], start, inputs, place=slot)
    page.on([stop.click], partial(stop_job, slot), place=slot)
    for save, file_of in zip(saves, downloads.values(), strict=True):
        page.on([save.click], partial(download, file_of), place=slot)


def add_job_controls(
    page: Page,
    slot: Slot,
    label: str,
    start: Callable[..., Iterator[None]],
    inputs: Sequence[Component],
) -> None:
    """The same buttons and progress, for work whose result is no trial."""
    add_trial_controls(page, slot, label, start, inputs, lambda _: None, downloads={})


def run_trial(
    runner: Runner, visit: Visit, slot: Slot, asked: object, request: EvaluateRequest | SweepRequest
) -> Iterator[None]:
    job: Iterator[Any] = run_job(runner, visit, slot, request, Progress("Loading the tasks"))
    for found in job:
        evaluations = found.evaluations if isinstance(found, Sweep) else {("selection", 0): found}
        if found and (trial := Trial(asked, evaluations)).first.model == runner.state.in_use:
            visit.trials = {**visit.trials, slot: trial}
        yield


def form_inputs(visit: Visit, form: EvaluationForm) -> object:
    return form, visit.category, visit.pairs if form.probes == THIS_PAGE else None


def add_verdict(page: Page, slot: Slot, placeholder: str) -> None:
    def draw(visit: Visit) -> str:
        evaluation = trial.first if (trial := visit.trials.get(slot)) else None
        return render(
            "verdict",
            evaluation=evaluation,
            method=evaluation and evaluation.edit.origin.method,
            probes=evaluation and sources_of(evaluation)[PROBES],
            placeholder=placeholder,
        )

    page.html(draw, lambda visit: visit.trials.get(slot), elem_id=f"{slot}-verdict")
