"""Which neuron is shown, and where the scores rank it."""

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.view.closeup import (
    inspected_neuron,
    inspected_set,
    neuron_columns,
    with_inspected,
)
from fairlens.dashboard.view.view import View, attempt
from fairlens.dashboard.workspace.forms import OWN_SCORES
from fairlens.dashboard.workspace.record import Workspace
from fairlens.locate.ranking import rank_of
from fairlens.locate.scores import control_of
from fairlens.storage.spreadsheets import SpreadsheetRow

section = Section("neuron")


@section.panel("neuron-status")
def _status(view: View) -> dict[str, object]:
    form = view.workspace.neuron
    return {"subject": attempt(inspected_neuron, view), "own": form.scores == OWN_SCORES}


@section.panel("ranks")
def _ranks(view: View) -> dict[str, object]:
    neuron, scores = inspected_neuron(view).neuron, inspected_neuron(view).scores
    return {
        "neuron": neuron,
        "within": neuron.expert_in(scores.model),
        "rows": _rows(view),
        "total": scores.model.total,
        "dangerous": neuron in scores.position_0_neurons,
    }


@section.table("ranks.csv")
def _rows(view: View) -> list[SpreadsheetRow]:
    neuron, rows = inspected_neuron(view).neuron, list[SpreadsheetRow]()
    traces = inspected_set(view).traces
    for category, scores in inspected_neuron(view).scored.items():
        trace = traces.get(category)
        bias, control = scores.bias(category), control_of(scores, category)
        ranks: SpreadsheetRow = {
            "category": category,
            "bias_score": float(bias[neuron]),
            "rank": rank_of(bias, neuron),
            "rank_in_control": None if control is None else rank_of(control, neuron),
            "effect": float(trace.effect[neuron]) if trace else None,
            "rank_by_effect": rank_of(trace.effect, neuron) if trace else None,
        }
        rows.append({**neuron_columns(neuron, scores.model), **ranks})
    return rows


@section.action("neuron")
def _type(view: View, typed: str) -> Workspace:
    form = view.workspace.neuron
    workspace = with_inspected(view, typed, form.scores, form.category)
    if not workspace.neuron.head:
        inspected_neuron(view.at(workspace))
    return workspace


@section.action("follow-selection")
def _follow(view: View) -> Workspace:
    form = view.workspace.neuron.but(neuron=None, head=None, scores=OWN_SCORES, category=None)
    return view.workspace.but(neuron=form)
