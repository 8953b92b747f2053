"""Steer, step 1: signed scores, and how the paper's top neurons split between the two signs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import gradio as gr
import plotly.graph_objects as go

from fairlens.dashboard import steer_choice
from fairlens.dashboard.components import heading, render
from fairlens.dashboard.evaluation_form import PROBE_SETS
from fairlens.dashboard.page import Page
from fairlens.dashboard.running import run_job, stop_job
from fairlens.dashboard.selection import point_at
from fairlens.dashboard.visit import Visit
from fairlens.edits.neurons import Neuron
from fairlens.errors import FairLensError
from fairlens.evaluation.grid import DEFAULT_TOPS
from fairlens.figures.scatter import POINTS
from fairlens.figures.steering import SignedAxes, attribution_scatter
from fairlens.jobs.runner import Runner
from fairlens.locate.ranking import Grid, top_neurons
from fairlens.locate.signed import probe_hashes
from fairlens.operations.signed import SignedRequest
from fairlens.progress import Progress
from fairlens.storage.spreadsheets import Row

_AXES = [("BiasScore", "bias"), ("Signed BiasScore", "signed"), ("Layer", "depth")]


def add_directions(page: Page) -> None:
    heading(
        "1",
        "See which way each neuron pushes",
        "BiasScore has no sign, so its top mixes neurons that amplify a stereotype with neurons "
        "that suppress it.",
    )
    with gr.Row(elem_classes="level"):
        source = page.control(
            partial(gr.Radio, PROBE_SETS, label="Probes to steer by", scale=3, min_width=320),
            lambda visit: visit.steer_form.probes,
        )
        category = page.show(
            partial(gr.Radio, label="Category to steer", scale=5, min_width=320),
            lambda visit: {
                "choices": steer_choice.categories(visit),
                "value": steer_choice.category(visit),
            },
            steer_choice.subject,
        )
    page.html(_draw_problem, steer_choice.subject, elem_id="steer-problem", elem_classes="optional")
    with gr.Row(elem_classes="level"):
        with gr.Column(scale=2, min_width=340, elem_classes="card"):
            scatter = page.figure(
                "attribution",
                "Amplifiers and suppressors",
                f"The {POINTS:,} neurons that move the margin most. Large marks are the paper's "
                "top, and ◇ is the selection. Click or lasso to select. Small values near 0 are "
                "stretched.",
                _draw_scatter,
                lambda visit: (_inputs(visit), visit.selection_inputs, visit.signed_axes),
            )
            axes = gr.Radio(_AXES, value=page.first.signed_axes, label="Across", container=False)
        with gr.Column(min_width=340):
            split = page.html(
                _draw_split,
                lambda visit: (_inputs(visit), visit.signing and visit.signing.progress),
                elem_id="split",
            )
            page.table("split", _split, split)
            page.notices("directions")

    page.on([source.input], _set_probes, [source], place="directions")
    page.on([category.input], _set_category, [category], place="directions")
    page.on([axes.input], _set_axes, [axes], place="directions")
    page.on_action([split], partial(_measure, page.runner), place="directions")
    page.on_action([scatter], partial(_point_at, page.runner), place="directions")


def _inputs(visit: Visit) -> object:
    return steer_choice.subject(visit), tuple(visit.signed.values()), visit.scores, visit.top


def _set_probes(visit: Visit, source: str) -> None:
    visit.steer_form = replace(visit.steer_form, probes=source)


def _set_category(visit: Visit, category: str) -> None:
    visit.chosen_category = category


def _set_axes(visit: Visit, axes: SignedAxes) -> None:
    visit.signed_axes = axes


def _measure(runner: Runner, visit: Visit, action: str, value: object) -> Iterator[None]:
    if action == "stop":
        stop_job("signing", visit)
        return
    request = SignedRequest(steer_choice.signed_probes(visit))
    for found in run_job(runner, visit, "signing", request, Progress("Measuring", 0)):
        if found and found.model == runner.state.in_use:
            visit.signed = {**visit.signed, request.probes: found}
        yield


def _point_at(runner: Runner, visit: Visit, action: str, value: dict[str, Any]) -> None:
    if scores := steer_choice.signed(visit):
        visit.dismiss_guest()
        point_at(runner, visit, action, value, probe_hashes(scores))


def _paper_bias(visit: Visit) -> Grid | None:
    category = steer_choice.category(visit)
    scored = visit.scores is not None and category in visit.scores.categories
    return visit.scores.bias(category) if visit.scores and scored else None


def _paper_tops(visit: Visit) -> dict[int, list[Neuron]]:
    if (bias := _paper_bias(visit)) is None:
        return {}
    counts = sorted(count for count in {*DEFAULT_TOPS, visit.top} if 0 < count <= bias.size)
    return {count: top_neurons(bias, count) for count in counts}


def _draw_problem(visit: Visit) -> str:
    try:
        steer_choice.signed_probes(visit)
    except FairLensError as error:
        return render("steer_problem", text=str(error))
    return render("steer_problem", text="")


def _draw_scatter(visit: Visit) -> go.Figure | None:
    if (scores := steer_choice.signed(visit)) is None:
        return None
    top = max(_paper_tops(visit).values(), key=len, default=[])
    selection = [] if visit.guest else visit.selection
    return attribution_scatter(scores, visit.signed_axes, _paper_bias(visit), top, selection)


def _split(visit: Visit) -> list[Row]:
    if (scores := steer_choice.signed(visit)) is None:
        return []
    columns = "top", "amplifiers", "suppressors"
    return [
        dict(zip(columns, (count, *map(len, scores.split(top))), strict=True))
        for count, top in _paper_tops(visit).items()
    ]


def _draw_split(visit: Visit) -> str:
    return render(
        "split",
        scores=steer_choice.signed(visit),
        category=steer_choice.category(visit),
        rows=_split(visit),
        pairs=visit.pairs.name,
        job=visit.signing,
    )
