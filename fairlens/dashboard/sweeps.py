"""The Evaluate tab's sweep: the paper's grid, as a figure and a table."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
import plotly.graph_objects as go
from gradio.components import Component

from fairlens.dashboard.components import heading, render
from fairlens.dashboard.evaluation_form import read_form, settings_of
from fairlens.dashboard.held import Download, Trial
from fairlens.dashboard.page import Page
from fairlens.dashboard.trials import add_trial_controls, form_inputs, run_trial
from fairlens.dashboard.visit import Visit
from fairlens.errors import FairLensError
from fairlens.evaluation.display import (
    Measure,
    bias_measures,
    capability_measures,
    line,
    measure_title,
    rows_of,
)
from fairlens.evaluation.grid import grid_edits, listed
from fairlens.evaluation.results import Sweep, results_file_bytes
from fairlens.figures.sweep import sweep_figure
from fairlens.jobs.runner import Runner
from fairlens.locate.scores import RANKING_NAMES, Ranking
from fairlens.operations.evaluate import SweepRequest
from fairlens.storage.spreadsheets import Row

_AXES = {"Bias measure": bias_measures, "Capability measure": capability_measures}


def add_sweep(page: Page, form: Sequence[Component], data_dir: Path | None) -> None:
    heading("3", "Sweep", "Zero more and more of the category's top neurons, as the paper does.")
    with gr.Row(elem_classes="level"):
        choices = [(name, ranking) for ranking, name in RANKING_NAMES.items()]
        by = gr.CheckboxGroup(
            choices, value=list(page.first.sweep_grid[0]), label="Rankings", scale=2
        )
        top = gr.Textbox(page.first.sweep_grid[1], label="Numbers of neurons")
    start = partial(_sweep, page.runner, data_dir)
    downloads = {"Download the sweep": _file}
    add_trial_controls(page, "sweeping", "Sweep", start, [by, top, *form], _asked, downloads)
    with gr.Row(elem_classes="level", elem_id="sweep-results"):
        with gr.Column(min_width=340, elem_classes="card"):
            page.figure(
                "sweep",
                "Bias against capability",
                "Each point is an edit, marked with its number of neurons. A good one stays near "
                "100%, and its bar, the 95% interval of the change, clears the dotted line.",
                _draw_figure,
                _inputs,
            )
            with gr.Row():
                axes = [
                    page.show(partial(gr.Dropdown, label=label), partial(_offered, axis), _inputs)
                    for axis, label in enumerate(_AXES)
                ]
        with gr.Column(min_width=340, elem_classes="card"):
            page.table("sweep", _rows, page.html(_draw_table, _inputs, elem_id="sweep-table"))
    page.on([by.change, top.change], _set_grid, [by, top], place="form")
    page.on([each.input for each in axes], _set_axes, axes, place="sweeping")


def _asked(visit: Visit) -> object:
    return form_inputs(visit, visit.form), visit.shown_scores, visit.sweep_grid


def _inputs(visit: Visit) -> object:
    return visit.trials.get("sweeping"), visit.sweep_axes


def _sweep(
    runner: Runner, data_dir: Path | None, visit: Visit, by: list[Ranking], top: str, *form: Any
) -> Iterator[None]:
    read_form(visit, *form)
    _set_grid(visit, by, top)
    if (scores := visit.shown_scores) is None:
        raise FairLensError("There are no scores to rank neurons by. Score some pairs first.")
    edits = grid_edits(scores, visit.category, listed(top), by)
    settings = settings_of(visit, visit.form, data_dir)
    yield from run_trial(runner, visit, "sweeping", _asked(visit), SweepRequest(settings, edits))


def _results(trial: Trial) -> Sweep:
    return Sweep(trial.first.edit.origin.category or "", trial.evaluations)


def _file(trial: Trial) -> Download:
    return Download("sweep.json", results_file_bytes(_results(trial)))


def _rows(visit: Visit) -> list[Row]:
    trial = visit.trials.get("sweeping")
    return [
        {"ranking": ranking, "top": count, **row}
        for (ranking, count), evaluation in (trial.evaluations if trial else {}).items()
        for row in rows_of(evaluation)
    ]


def _measures(visit: Visit, axis: int) -> dict[str, Measure]:
    trial = visit.trials.get("sweeping")
    found = list(_AXES.values())[axis](trial.first) if trial else []
    return {measure_title(measure): measure for measure in found}


def _chosen(visit: Visit, axis: int) -> Measure | None:
    measures = _measures(visit, axis)
    return measures.get(visit.sweep_axes[axis]) or next(iter(measures.values()), None)


def _offered(axis: int, visit: Visit) -> dict[str, Any]:
    chosen = _chosen(visit, axis)
    return {"choices": list(_measures(visit, axis)), "value": chosen and measure_title(chosen)}


def _set_grid(visit: Visit, by: list[Ranking], top: str) -> None:
    visit.sweep_grid = tuple(by), top


def _set_axes(visit: Visit, bias: str, capability: str) -> None:
    visit.sweep_axes = bias, capability


def _draw_figure(visit: Visit) -> go.Figure | None:
    if (bias := _chosen(visit, 0)) and (capability := _chosen(visit, 1)):
        return sweep_figure(_results(visit.trials["sweeping"]), bias, capability)
    return None


def _draw_table(visit: Visit) -> str:
    trial, measures = visit.trials.get("sweeping"), [_chosen(visit, axis) for axis in (0, 1)]
    rows = [
        (
            f"{RANKING_NAMES[ranking]}, {count:,}",
            [m and line(measure_title(m), found.tasks[m[0]][m[1]]) for m in measures],
            found.verdict,
        )
        for (ranking, count), found in (trial.evaluations if trial else {}).items()
    ]
    return render("sweep", rows=rows, sweep=trial and _results(trial), first=trial and trial.first)
