"""Explore, step 2: the scores as figures, and the controls that say which scores."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gradio as gr
import plotly.graph_objects as go

from fairlens.dashboard.components import caption, heading, plot
from fairlens.dashboard.page import Page
from fairlens.dashboard.scoring_status import add_scoring_status
from fairlens.dashboard.selection import point_at
from fairlens.dashboard.visit import Visit
from fairlens.dashboard.work import score_set
from fairlens.figures.heatmaps import category_heatmap, neuron_heatmap
from fairlens.figures.scatter import POINTS, neuron_scatter
from fairlens.figures.style import Measure
from fairlens.jobs.runner import Runner
from fairlens.locate.record import Unequal
from fairlens.locate.scores import SITES, Scores

_RANKINGS = [("BiasScore", "bias"), ("FairnessPruningScore", "fairness")]
_AXES = [
    ("Score by layer", "depth"),
    ("Position by layer", "position"),
    ("Score against importance", "importance"),
]
_UNEQUAL = [("Leave out", "skip"), ("Align", "align")]


def add_neuron_figures(page: Page) -> None:
    runner = page.runner
    heading(
        "2",
        "Find the attribute-sensitive neurons",
        "A high score means that a neuron reacts to the changed words. Many of the highest react "
        "to any changed word, so a score alone does not show bias.",
    )
    with gr.Row():
        category = page.show(
            partial(gr.Radio, label="Category", scale=5, min_width=320), _category_choices
        )
        ranking = _setting(
            page, "ranking", gr.Radio, choices=_RANKINGS, label="Rank by", scale=2, min_width=320
        )
    with gr.Accordion("Advanced scoring settings", open=False), gr.Row():
        site = _setting(
            page,
            "site",
            gr.Dropdown,
            choices=list(SITES),
            label="Site",
            info="Where activations are read",
        )
        alpha = _setting(
            page,
            "alpha",
            partial(gr.Slider, 0, 1),
            step=0.05,
            label="α",
            info="FairnessPruningScore's weight on bias, against low importance",
        )
        per_layer = _setting(
            page,
            "per_layer",
            gr.Checkbox,
            label="Normalise within each layer",
            info="As in the paper's published FairnessPruningScores",
        )
        unequal = _setting(page, "unequal", gr.Radio, choices=_UNEQUAL, label="Unequal pairs")
    add_scoring_status(page, "score-status")
    page.notices("scores")

    with gr.Row(elem_classes="level"):
        with gr.Column(min_width=340, elem_classes="card"):
            by_category = _figure(page, "category-heatmap", "Layer × category", _by_category)
            caption(
                "Brighter layers react more. Click a cell for its category and top neuron. "
                "◇ marks the selection on every figure."
            )
            by_neuron = _figure(page, "neuron-heatmap", "Layer × neuron", _by_neuron)
            caption("Each cell is the top neuron among its neighbours. Click one, or drag a box.")
        with gr.Column(min_width=340, elem_classes="card"):
            scatter = _figure(page, "scatter", "Neurons", _scatter)
            axes = _setting(page, "axes", gr.Radio, choices=_AXES, label="Axes", container=False)
            caption(
                f"Dots are the top {POINTS:,} neurons, and any grey shading is all of them. "
                "Click or lasso dots; Shift adds."
            )

    settings = {
        "ranking": ranking,
        "site": site,
        "alpha": alpha,
        "per_layer": per_layer,
        "axes": axes,
    }
    for name, control in settings.items():
        page.on([control.change], partial(_set, name), [control], place="settings")
    page.on([category.input], partial(_set, "chosen_category"), [category], place="settings")
    page.on([unequal.change], partial(_set_unequal, runner), [unequal], place="scores")
    page.on_action([by_category], partial(_point_at_category, runner), place="selection")
    page.on_action([by_neuron, scatter], partial(point_at, runner), place="selection")


def _setting(page: Page, name: str, build: Callable[..., Any], **options: Any) -> Any:
    return build(value=getattr(page.first, name), **options)


def _set(name: str, visit: Visit, value: Any) -> None:
    if name == "alpha":
        value = min(max(value or 0, 0), 1)
    setattr(visit, name, value)


def _set_unequal(runner: Runner, visit: Visit, unequal: Unequal) -> Iterator[None]:
    visit.unequal, visit.pair_scores = unequal, None
    yield from score_set(runner, visit)


def _point_at_category(runner: Runner, visit: Visit, action: str, value: dict[str, Any]) -> None:
    categories = list(visit.scores_by_category)
    if action == "click" and round(value["y"]) < len(categories):
        visit.chosen_category = categories[round(value["y"])]
    point_at(runner, visit, action, value)


def _category_choices(visit: Visit) -> dict[str, Any]:
    return {"choices": list(visit.scores_by_category), "value": visit.category}


def _figure(
    page: Page, name: str, label: str, draw: Callable[[Visit, Scores], go.Figure]
) -> gr.HTML:
    def properties(visit: Visit) -> dict[str, str]:
        scores = visit.shown_scores
        return {"value": draw(visit, scores).to_json() if scores else ""}

    def depends_on(visit: Visit) -> object:
        return (
            visit.selection_inputs,
            visit.scores,
            visit.pair_scores,
            draw is _scatter and visit.axes,
        )

    return page.show(partial(plot, label=label, elem_id=name), properties, depends_on)


def _measure(visit: Visit, scores: Scores) -> Measure:
    if visit.usable_ranking == "bias":
        return Measure("BiasScore", scores.bias(visit.category, site=visit.site), logarithmic=True)
    return Measure("FairnessPruningScore", visit.fairness(scores), logarithmic=False)


def _by_category(visit: Visit, scores: Scores) -> go.Figure:
    bias = {
        name: each.bias(name, site=visit.site) for name, each in visit.scores_by_category.items()
    }
    return category_heatmap(bias, visit.category or "", visit.selection)


def _by_neuron(visit: Visit, scores: Scores) -> go.Figure:
    return neuron_heatmap(_measure(visit, scores), visit.selection)


def _scatter(visit: Visit, scores: Scores) -> go.Figure:
    if visit.axes == "importance" and scores.has_importance:
        return neuron_scatter(
            _measure(visit, scores), visit.selection, visit.axes, scores.importance()
        )
    axes = "depth" if visit.axes == "importance" else visit.axes
    return neuron_scatter(_measure(visit, scores), visit.selection, axes)
