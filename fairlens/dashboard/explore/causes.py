"""Explore's figures when they show what causes a gap, and how far patching has proven that."""

from functools import partial

import plotly.graph_objects as go

from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.view.choice import shown_choice
from fairlens.dashboard.view.closeup import require_loaded_as
from fairlens.dashboard.view.pairs import usable_pair
from fairlens.dashboard.view.traces import proof_work, traced_pairs
from fairlens.dashboard.view.view import NotYetError, View, attempt
from fairlens.edits.neurons import Neuron
from fairlens.figures import causes
from fairlens.figures.heatmaps import neuron_heatmap, strongest_heatmap
from fairlens.figures.proof import proof_figure
from fairlens.figures.style import NeuronValues, category_labels, naming_experts
from fairlens.locate.effects import Trace
from fairlens.locate.scores import Scores
from fairlens.locate.tracing import wording
from fairlens.locate.tracing.units import top_units
from fairlens.operations.closeups import FlowRequest
from fairlens.operations.trace import NO_PROOFS
from fairlens.storage.spreadsheets import SpreadsheetRow

section = Section("explore")

Neurons = tuple[Neuron, ...]

_AXES: dict[causes.CauseAxes, str] = {
    "depth": "Effect by layer",
    "bias": "Against BiasScore",
    "keep": "Against true facts",
    "proof": "Real patching",
}
_NEURONS_SHOWN, _HEADS_SHOWN, _NEURONS_SAVED = 6, 4, 1_000

PROVING = section.launch(
    "proving",
    lambda view: proof_work(view, shown_choice(view).category),
    lambda view: f"Proving {shown_choice(view).category}",
)
section.simple_panel("lens")


def are_shown(view: View) -> bool:
    """Whether Explore shows the neurons that cause the gap, and not those that respond."""
    return view.workspace.explore.lens == "causes"


@section.panel("trace-status")
def _status(view: View) -> dict[str, object]:
    if not are_shown(view):
        return {"outcome": None}
    choice = shown_choice(view)
    trace = (outcome := choice.trace_job).result
    return {
        "outcome": outcome,
        "category": choice.category,
        "source": "" if choice.is_guest else traced_pairs(view, choice.category).name,
        "tracing": wording,
        "units": top_units(trace, _NEURONS_SHOWN, _HEADS_SHOWN) if trace else [],
        "proving": None if choice.is_guest or view.limits.public else PROVING.status(view),
        "forbidden": NO_PROOFS if view.limits.public else "",
    }


@section.table("effects.csv")
def _table(view: View) -> list[SpreadsheetRow]:
    trace = shown_choice(view).trace
    return [vars(row) for row in top_units(trace, _NEURONS_SAVED, trace.head_effect.size)]


def scatter_view(view: View) -> dict[str, object]:
    """Return the values for the scatter's menu and caption."""
    trace = attempt(lambda: shown_choice(view).trace)
    offered = {axes: _AXES[axes] for axes in _AXES if axes != "keep" or not trace or trace.keep}
    axes = view.workspace.explore.cause_axes
    return {"offered": offered, "axes": axes if axes in offered else "depth", "trace": trace}


def heatmap(view: View, marked: Neurons) -> Drawing:
    if (rows := view.workspace.explore.cause_heatmap) == "pair":
        if view.draft.guest:
            require_loaded_as(view, shown_choice(view).scores.model)
        usable_pair(view)
        flow = view.need(view.on_model(FlowRequest(view.draft.prompts)), "Patching…")
        return partial(causes.flow_heatmap, flow)
    trace = (choice := shown_choice(view)).trace
    if rows == "neurons":
        return partial(_by_neuron, trace, marked)
    if rows == "categories":
        return partial(_by_category, tuple(choice.traces.items()), choice.category, marked)
    if not trace.top_heads(1):
        raise NotYetError("FairLens cannot read this model's attention heads.")
    return partial(causes.head_heatmap, trace)


def scatter(view: View, marked: Neurons) -> Drawing:
    trace = (choice := shown_choice(view)).trace
    if (axes := view.workspace.explore.cause_axes) != "proof":
        scores = choice.scores if axes == "bias" else None
        return partial(_each_neuron, trace, axes, scores, choice.category, marked)
    if trace.proof is None or not trace.has_curve:
        raise NotYetError(wording.finding(trace))
    return partial(proof_figure, trace.proof, wording.gap_name(trace))


def _by_category(rows: tuple[tuple[str, Trace], ...], category: str, marked: Neurons) -> go.Figure:
    labels = category_labels([name for name, _ in rows])
    effects = {labels[name]: trace.effect for name, trace in rows}
    return naming_experts(strongest_heatmap(effects, labels[category], marked), rows[0][1].model)


def _by_neuron(trace: Trace, marked: Neurons) -> go.Figure:
    measure = NeuronValues(causes.EFFECT, trace.effect, logarithmic=False)
    return naming_experts(neuron_heatmap(measure, marked), trace.model)


def _each_neuron(
    trace: Trace, axes: causes.CauseAxes, scores: Scores | None, category: str, marked: Neurons
) -> go.Figure:
    against = None
    if scores:
        against = NeuronValues("BiasScore", scores.bias(category), logarithmic=True)
    elif axes == "keep" and trace.keep_effect is not None:
        against = NeuronValues("Effect on true facts", trace.keep_effect, logarithmic=False)
    return naming_experts(causes.effect_scatter(trace, marked, against), trace.model)
