"""Explore's heatmap and scatter of scores, and selecting neurons by pointing at them."""

import json
from functools import lru_cache, partial
from typing import Literal

import plotly.graph_objects as go

from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.explore import causes
from fairlens.dashboard.explore.causes import Neurons
from fairlens.dashboard.view.choice import NeuronChoice, shown_choice
from fairlens.dashboard.view.closeup import labels_of, with_neuron_tab
from fairlens.dashboard.view.view import View, attempt
from fairlens.dashboard.workspace.record import NeuronPick, Workspace
from fairlens.edits.identity import ModelInfo
from fairlens.edits.neurons import Neuron, parse_head, parse_neurons, require_within
from fairlens.figures.heatmaps import category_heatmap, neuron_heatmap, relative_heatmap
from fairlens.figures.scatter import POINTS, Axes, neuron_scatter
from fairlens.figures.style import NeuronValues, category_labels, naming_experts
from fairlens.locate.record import Site
from fairlens.locate.scores import CAUSAL, Scores, control_of

section = Section("explore")

ScoresByCategory = tuple[tuple[str, Scores], ...]

_AXES: dict[Axes, str] = {
    "depth": "Score by layer",
    "position": "Position",
    "importance": "Against importance",
    "control": "Against the control",
}


@section.panel("heatmap-view")
@section.panel("heatmap-caption")
def _heatmap_view(view: View) -> dict[str, object]:
    has_control = attempt(_has_control, view) is not False
    return {"has_control": has_control, "relative": has_control and view.workspace.explore.relative}


@section.panel("scatter-view")
@section.panel("scatter-caption")
def _scatter_view(view: View) -> dict[str, object]:
    if causes.are_shown(view):
        return causes.scatter_view(view)
    offered = attempt(_offered_axes, view) or _AXES
    axes = view.workspace.explore.axes
    return {"offered": offered, "axes": axes if axes in offered else "depth", "points": POINTS}


@section.figure("heatmap")
def _heatmap(view: View) -> Drawing:
    choice, relative, marked = shown_choice(view), _is_relative(view), _marked(view)
    if causes.are_shown(view):
        return causes.heatmap(view, marked)
    if view.workspace.explore.heatmap == "neurons":
        pick = _ranked_by(choice)
        shown = pick.but(ranking="specificity") if relative else pick
        return partial(_by_neuron, choice.scores, shown, marked)
    if relative:
        return partial(_against_controls, _rows(view), choice.category, marked)
    with_control = choice.control is not None
    return partial(_by_category, _rows(view), choice.category, choice.site, with_control, marked)


@section.figure("scatter")
def _scatter(view: View) -> Drawing:
    if causes.are_shown(view):
        return causes.scatter(view, _marked(view))
    choice, axes = shown_choice(view), view.workspace.explore.axes
    axes = axes if axes in _offered_axes(view) else "depth"
    return partial(_each_neuron, choice.scores, _ranked_by(choice), axes, _marked(view))


@section.panel("scatter-words")
def _scatter_words(view: View) -> dict[str, object]:
    """Give the tooltips their words apart from the figure, which need not wait for those."""
    _, drawn = view.session.figures.get("scatter", (None, ""))
    scores = attempt(lambda: shown_choice(view).scores) if drawn else None
    dots = (attempt(_dots, drawn, scores.model) if scores else None) or {}
    labels = labels_of(view, scores.model, [*dots]) if scores else ()
    return {"words": dict(zip(dots.values(), labels, strict=False))}


@lru_cache(maxsize=16)
def _dots(drawn: str, model: ModelInfo) -> dict[Neuron, str]:
    """Return the neurons that a figure's JSON has as dots, in order and with their names."""
    traces = (each for each in json.loads(drawn)["data"] if each.get("name") == "neurons")
    neurons = parse_neurons(" ".join(name for each in traces for name in each["customdata"]), model)
    require_within(neurons, model)
    return {neuron: neuron.name_in(model) for neuron in sorted(neurons)}


@section.action("point")
def _point(
    view: View, figure: str, how: Literal["click", "add", "replace"], names: list[str], y: float
) -> Workspace:
    """Select the neurons pointed at. A click in another category's row opens that category too."""
    if any(map(parse_head, names)):
        return with_neuron_tab(view, names[0]) if how == "click" else view.workspace
    choice, form = shown_choice(view), view.workspace.explore
    neurons, causal = choice.parse(" ".join(names)), causes.are_shown(view)
    if (figure, form.cause_heatmap if causal else form.heatmap) != ("heatmap", "categories"):
        return choice.with_pointed(how, neurons)
    # These neurons are chosen with an eye on the pairs of every row.
    if causal:
        rows = {name: trace.pair_hashes for name, trace in choice.traces.items()}
    else:
        rows = {name: scores.top(1, name).origin.pair_hashes for name, scores in _rows(view)}
    shown = [each for hashes in rows.values() for each in hashes]
    category = [*rows][int(y)] if how == "click" and 0 <= y < len(rows) else choice.category
    workspace = choice.with_pointed(how, neurons, shown, category)
    return workspace.with_field(f"{choice.path}.category", category)


def _has_control(view: View) -> bool:
    return shown_choice(view).control is not None


def _is_relative(view: View) -> bool:
    return _has_control(view) and view.workspace.explore.relative


def _offered_axes(view: View) -> dict[Axes, str]:
    has = {"importance": shown_choice(view).scores.has_importance, "control": _has_control(view)}
    return {axes: name for axes, name in _AXES.items() if has.get(axes, True)}


def _marked(view: View) -> Neurons:
    return attempt(lambda: shown_choice(view).neurons) or ()


def _rows(view: View) -> ScoresByCategory:
    """Return the heatmap's rows: each scored category, if it has a control where that is needed."""
    relative, scored = _is_relative(view), shown_choice(view).scored.items()
    return tuple(
        (name, scores)
        for name, scores in scored
        if not relative or control_of(scores, name) is not None
    )


def _ranked_by(choice: NeuronChoice) -> NeuronPick:
    """Reduce the pick to what a figure's values depend on, so that selecting changes no more."""
    ranking = "bias" if choice.ranking in CAUSAL else choice.ranking
    return choice.pick.but(
        category=choice.category, ranking=ranking, site=choice.site, top=0, edit=None
    )


def _ranking_values(scores: Scores, pick: NeuronPick) -> NeuronValues:
    if pick.ranking == "specificity":
        return NeuronValues("Specificity", scores.specificity(pick.category), logarithmic=False)
    if pick.ranking == "bias":
        bias = scores.bias(pick.category, site=pick.site)
        return NeuronValues("BiasScore", bias, logarithmic=True)
    values = scores.fairness(
        pick.category, site=pick.site, alpha=pick.alpha, per_layer=pick.per_layer
    )
    return NeuronValues("FairnessPruningScore", values, logarithmic=False)


def _by_category(
    rows: ScoresByCategory, category: str, site: Site, with_control: bool, marked: Neurons
) -> go.Figure:
    labels = category_labels([name for name, _ in rows])
    bias = {labels[name]: scores.bias(name, site=site) for name, scores in rows}
    if with_control:
        label = f"Control of {category}" if "Control" in bias else "Control"
        bias.setdefault(label, dict(rows)[category].control(category))
    return naming_experts(category_heatmap(bias, labels[category], marked), rows[0][1].model)


def _against_controls(rows: ScoresByCategory, category: str, marked: Neurons) -> go.Figure:
    labels = category_labels([name for name, _ in rows])
    both = {labels[name]: (scores.bias(name), scores.control(name)) for name, scores in rows}
    return naming_experts(relative_heatmap(both, labels[category], marked), rows[0][1].model)


def _by_neuron(scores: Scores, pick: NeuronPick, marked: Neurons) -> go.Figure:
    return naming_experts(neuron_heatmap(_ranking_values(scores, pick), marked), scores.model)


def _each_neuron(scores: Scores, pick: NeuronPick, axes: Axes, marked: Neurons) -> go.Figure:
    against = None
    if axes == "importance":
        against = NeuronValues("Importance", scores.importance(), logarithmic=False)
    elif axes == "control":
        control = scores.control(pick.category)
        against = NeuronValues("The control's BiasScore", control, logarithmic=True)
    figure = neuron_scatter(_ranking_values(scores, pick), marked, axes, against)
    return naming_experts(figure, scores.model)
