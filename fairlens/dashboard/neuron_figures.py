"""Explore, step 2: the scores as figures, and the controls that say which scores."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gradio as gr
import plotly.graph_objects as go

from fairlens.dashboard.components import heading
from fairlens.dashboard.page import Page
from fairlens.dashboard.scoring_status import add_scoring_status
from fairlens.dashboard.selection import point_at
from fairlens.dashboard.visit import Visit
from fairlens.dashboard.work import score_set
from fairlens.figures.heatmaps import category_heatmap, neuron_heatmap
from fairlens.figures.scatter import POINTS, neuron_scatter
from fairlens.figures.style import Measure
from fairlens.jobs.runner import Runner
from fairlens.locate.record import SITES, Unequal
from fairlens.locate.scores import RANKING_NAMES, Scores

_RANKINGS = [(name, ranking) for ranking, name in RANKING_NAMES.items() if ranking != "control"]
_AXES = [
    ("Score by layer", "depth"),
    ("Position", "position"),
    ("Against importance", "importance"),
    ("Against the control", "control"),
]
_UNEQUAL = [("Leave out", "skip"), ("Align", "align")]


def add_neuron_figures(page: Page) -> None:
    runner = page.runner
    heading(
        "2",
        "Find the attribute-sensitive neurons",
        "A high score means that a neuron reacts to the changed words. Many of the highest react "
        "to any changed word, which the control shows.",
    )
    with gr.Row():
        category = page.show(
            partial(gr.Radio, label="Category", scale=5, min_width=320), _category_choices
        )
        ranking = page.show(
            partial(gr.Radio, label="Rank by", scale=3, min_width=320),
            partial(_offered, "ranking", _RANKINGS),
            lambda visit: (_unavailable(visit), visit.set_ups),
        )
    with gr.Accordion("Advanced scoring settings", open=False), gr.Row():
        site = page.control(
            partial(gr.Dropdown, list(SITES), label="Site", info="Where activations are read"),
            lambda visit: visit.site,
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
            by_category = page.figure(
                "category-heatmap",
                "Layer × category",
                "Brighter layers react more. The control is the chosen category's sentences with "
                "neutral words. Click a cell for its top neuron; ◇ marks the selection.",
                _by_category,
                lambda visit: (visit.selection_inputs, visit.scores, visit.pair_scores),
            )
            by_neuron = page.figure(
                "neuron-heatmap",
                "Layer × neuron",
                "Each cell is the top neuron among its neighbours. Click one, or drag a box.",
                _by_neuron,
                lambda visit: visit.selection_inputs,
            )
        with gr.Column(min_width=340, elem_classes="card"):
            scatter = page.figure(
                "scatter",
                "Neurons",
                f"Dots are the top {POINTS:,} neurons, and any grey shading is all of them. Click "
                "or lasso dots; Shift adds.",
                _scatter,
                lambda visit: (visit.selection_inputs, visit.axes),
            )
            axes = page.show(
                partial(gr.Radio, label="Axes", container=False),
                partial(_offered, "axes", _AXES),
                lambda visit: (_unavailable(visit), visit.set_ups),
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


def _unavailable(visit: Visit) -> set[str]:
    """The rankings and axes that the scores shown cannot give."""
    if (scores := visit.shown_scores) is None:
        return set()
    without_weights = set() if scores.has_importance else {"fairness", "importance"}
    return without_weights | ({"specificity", "control"} if visit.control is None else set())


def _offered(name: str, choices: list[tuple[str, str]], visit: Visit) -> dict[str, Any]:
    chosen, unavailable = getattr(visit, name), _unavailable(visit)
    return {
        "choices": [choice for choice in choices if choice[1] not in unavailable],
        "value": choices[0][1] if chosen in unavailable else chosen,
    }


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


def _measure(visit: Visit, scores: Scores) -> Measure:
    match visit.usable_ranking:
        case "fairness":
            return Measure("FairnessPruningScore", visit.fairness(scores), logarithmic=False)
        case "specificity":
            return Measure("Specificity", scores.specificity(visit.category), logarithmic=False)
    return Measure("BiasScore", scores.bias(visit.category, site=visit.site), logarithmic=True)


def _by_category(visit: Visit) -> go.Figure | None:
    if (category := visit.category) is None:
        return None
    bias = {
        name: each.bias(name, site=visit.site) for name, each in visit.scores_by_category.items()
    }
    if (control := visit.control) is not None:
        bias.setdefault("Control" if "Control" not in bias else f"Control of {category}", control)
    return category_heatmap(bias, category, visit.selection)


def _by_neuron(visit: Visit) -> go.Figure | None:
    scores = visit.shown_scores
    return neuron_heatmap(_measure(visit, scores), visit.selection) if scores else None


def _scatter(visit: Visit) -> go.Figure | None:
    if (scores := visit.shown_scores) is None:
        return None
    against = None
    if visit.axes == "importance" and scores.has_importance:
        against = Measure("Importance", scores.importance(), logarithmic=False)
    elif visit.axes == "control" and (control := visit.control) is not None:
        against = Measure("The control's BiasScore", control, logarithmic=True)
    axes = visit.axes if against or visit.axes == "position" else "depth"
    return neuron_scatter(_measure(visit, scores), visit.selection, axes, against)
