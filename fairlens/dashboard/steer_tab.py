"""The Steer tab: fitting gains, and trying the result at any strength."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import gradio as gr
import plotly.graph_objects as go

from fairlens.dashboard import steer_choice
from fairlens.dashboard.components import heading, render
from fairlens.dashboard.directions import add_directions
from fairlens.dashboard.evaluation_form import settings_of
from fairlens.dashboard.forms import EvaluationForm
from fairlens.dashboard.held import Download, Notice, TabRequest
from fairlens.dashboard.page import Page
from fairlens.dashboard.running import run_job, stop_job
from fairlens.dashboard.trials import add_trial_controls, add_verdict, run_trial
from fairlens.dashboard.visit import Visit
from fairlens.edits.edit import Edit, edit_file_bytes
from fairlens.errors import FairLensError
from fairlens.figures.steering import fit_curves
from fairlens.jobs.runner import Runner
from fairlens.operations.evaluate import EvaluateRequest
from fairlens.operations.steer import NO_FITTING, SteerRequest
from fairlens.progress import Progress
from fairlens.repairs.steering.recipe import MAX_NEURONS, RECIPE
from fairlens.repairs.steering.result import Steering


def add_steer_tab(page: Page) -> None:
    add_directions(page)
    _add_fitting(page)
    _add_trying(page)


def _add_fitting(page: Page) -> None:
    runner = page.runner
    most = min(MAX_NEURONS, runner.limits.neurons)
    heading(
        "2",
        "Fit gains",
        "Neurons are scaled to lower the stereotype margin, while true distinctions and ordinary "
        "text are held in place.",
    )
    with gr.Row(elem_classes="level"):
        together = page.show(
            partial(gr.CheckboxGroup, label="Together with", scale=5, min_width=320),
            _companions,
            lambda visit: (steer_choice.subject(visit), visit.set_ups),
        )
        neurons = page.control(
            partial(gr.Number, label="Most neurons", info=f"Up to {most:,}"),
            lambda visit: visit.steer_form.neurons,
        )
        seed = page.control(
            partial(gr.Number, label="Seed", info="The same seed gives the same edit"),
            lambda visit: visit.steer_form.seed,
        )
    with gr.Row(elem_classes="toolbar"):
        start = page.show(
            partial(gr.Button, "Fit", variant="primary"),
            lambda visit: {"interactive": not (runner.limits.public or visit.fitting)},
        )
        stop = page.show(
            partial(gr.Button, "Stop fitting"), lambda visit: {"interactive": bool(visit.fitting)}
        )
        page.html(
            lambda visit: render(
                "trial_status",
                progress=visit.fitting and visit.fitting.progress,
                reason=NO_FITTING if runner.limits.public else None,
                outdated=False,
            ),
            lambda visit: visit.fitting and visit.fitting.progress,
            elem_id="fitting-status",
        )
    page.notices("fitting")
    with gr.Row(elem_classes="level"):
        with gr.Column(scale=2, min_width=340, elem_classes="card"):
            page.figure(
                "fit-curves",
                "The fit, step by step",
                "Step 0 is the unedited model. Each step is measured on another part of the fitted "
                "probes and text, so the lines wobble.",
                _draw_curves,
                _shown_inputs,
            )
        with gr.Column(min_width=340):
            page.html(_draw_summary, _shown_inputs, elem_id="fit-summary")

    controls = [together, neurons, seed]
    page.on([together.input, neurons.change, seed.change], _read_form, controls, place="fitting")
    page.on([start.click], partial(_fit, runner), controls, place="fitting")
    page.on([stop.click], partial(stop_job, "fitting"), place="fitting")


def _add_trying(page: Page) -> None:
    heading("3", "Try it", "The result is an ordinary edit, which Explore and Evaluate can run.")
    with gr.Row(elem_classes="level"):
        slider = partial(
            gr.Slider,
            0,
            100,
            step=5,
            label="Strength, %",
            info="From the unedited model to the whole edit. Moving it replaces the current edit.",
            buttons=[],
            scale=2,
            min_width=340,
        )
        strength = page.control(slider, lambda visit: visit.strength)
        with gr.Column(min_width=340):
            use = page.html(
                lambda visit: render("steer_use", edit=_edit(visit), current=visit.edit),
                lambda visit: (_edit_inputs(visit), visit.selection_inputs),
                elem_id="steer-use",
            )
    page.notices("strength")
    judge = partial(judge_steering, page.runner)
    add_trial_controls(page, "testing", "Judge the steering", judge, (), _asked)
    add_verdict(page, "testing", "It uses the test part of the probes, which no fit has seen.")

    page.on([strength.input], _set_strength, [strength], place="strength")
    page.on_action([use], _act, place="strength")


def _companions(visit: Visit) -> dict[str, object]:
    offered = steer_choice.companions(visit)
    return {"choices": offered, "value": [c for c in offered if c in visit.steer_form.together]}


def _read_form(
    visit: Visit, together: list[str], neurons: float | None, seed: float | None
) -> None:
    visit.steer_form = replace(
        visit.steer_form, together=tuple(together), neurons=neurons, seed=seed
    )


def _fit(
    runner: Runner, visit: Visit, together: list[str], neurons: float | None, seed: float | None
) -> Iterator[None]:
    _read_form(visit, together, neurons, seed)
    yield from fit_gains(runner, visit)


def fit_gains(runner: Runner, visit: Visit) -> Iterator[None]:
    task = steer_choice.task(visit)
    visit.unfinished, visit.being_fitted, edit_before = None, task.categories, visit.edit
    for found in run_job(runner, visit, "fitting", SteerRequest(task), Progress("Fitting")):
        if found and len(found.curve) <= task.recipe.steps:
            visit.unfinished = found
        elif found and found.edit.origin.revision == (visit.model and visit.model.revision):
            visit.fits = {**visit.fits, task.digest: found}
            _offer(visit, found, edit_before)
        yield


def _offer(visit: Visit, fitted: Steering, edit_before: Edit) -> None:
    """Use a finished fit, unless the visitor has moved on meanwhile."""
    if steer_choice.steering(visit) is fitted and visit.edit == edit_before:
        visit.use(fitted.edit.at_strength(visit.strength / 100))
    else:
        text = (
            f"The {fitted.edit.origin.method} is ready. With those settings, you can use it below."
        )
        visit.notify("fitting", Notice(text))


def _shown(visit: Visit) -> Steering | None:
    return visit.unfinished if visit.fitting else steer_choice.steering(visit)


def _shown_inputs(visit: Visit) -> object:
    return (
        (visit.being_fitted, visit.unfinished) if visit.fitting else steer_choice.fit_subject(visit)
    )


def _draw_curves(visit: Visit) -> go.Figure | None:
    steering = _shown(visit)
    return fit_curves(steering.curve if steering else (), RECIPE.steps)


def _draw_summary(visit: Visit) -> str:
    if visit.fitting:
        return render("fit_summary", steering=None, busy=visit.being_fitted)
    try:
        task = steer_choice.task(visit)
    except FairLensError as error:
        # A fault in the probes is already shown above.
        problem = str(error) if steer_choice.categories(visit) else ""
        return render("fit_summary", steering=None, busy=(), problem=problem)
    steering = steer_choice.steering(visit)
    ready_made = steering == steer_choice.shipped(visit, task)
    return render("fit_summary", steering=steering, ready_made=ready_made, busy=(), problem="")


def _edit(visit: Visit) -> Edit | None:
    steering = steer_choice.steering(visit)
    return steering.edit.at_strength(visit.strength / 100) if steering else None


def _edit_inputs(visit: Visit) -> object:
    return steer_choice.fit_subject(visit), visit.strength


def _required_edit(visit: Visit) -> Edit:
    steer_choice.task(visit)
    if (edit := _edit(visit)) is None:
        raise FairLensError("No edit has been fitted with these settings yet. Press Fit first.")
    return edit


def _set_strength(visit: Visit, strength: float | None) -> None:
    visit.strength = min(max(strength or 0, 0), 100)
    visit.use(_required_edit(visit))


def _act(visit: Visit, action: str, value: object) -> None:
    edit = _required_edit(visit)
    if action == "download" and edit:
        visit.download = Download("steering.json", edit_file_bytes(edit))
        return
    visit.use(edit)
    if action == "explore":
        visit.tab = TabRequest("explore")


def _form(visit: Visit) -> EvaluationForm:
    chosen = visit.form
    return EvaluationForm(
        probes=visit.steer_form.probes, seed=chosen.seed, thresholds=chosen.thresholds
    )


def _asked(visit: Visit) -> object:
    return _form(visit), steer_choice.subject(visit), visit.steer_form, visit.strength


def judge_steering(runner: Runner, visit: Visit) -> Iterator[None]:
    if not (edit := _required_edit(visit)):
        raise FairLensError("At no strength there is nothing to judge. Raise the strength.")
    settings = settings_of(visit, _form(visit), None)
    yield from run_trial(runner, visit, "testing", _asked(visit), EvaluateRequest(settings, edit))
