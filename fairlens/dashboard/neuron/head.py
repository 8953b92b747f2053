"""One attention head: where it attends, and how much of each gap it causes."""

from functools import partial

from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.view.closeup import MEASURING, inspected_set, require_loaded_as
from fairlens.dashboard.view.pairs import usable_pair
from fairlens.dashboard.view.view import NotYetError, View
from fairlens.edits.neurons import Head
from fairlens.figures.causes import attention_heatmaps
from fairlens.locate.tracing.units import unit_rows
from fairlens.operations.closeups import HeadRequest

section = Section("neuron")


@section.figure("head-attention")
def _attention(view: View) -> Drawing:
    request = HeadRequest(_head(view), view.draft.prompts)
    require_loaded_as(view, inspected_set(view).scores.model)
    usable_pair(view)
    attention = view.need(view.on_model(request), MEASURING)
    return partial(attention_heatmaps, attention)


@section.panel("head-effects")
def _effects(view: View) -> dict[str, object]:
    head = _head(view)
    rows = {
        category: unit_rows(trace, [head])[0]
        for category, trace in inspected_set(view).traces.items()
        if head in trace.top_heads(trace.head_effect.size)
    }
    return {"head": head, "rows": rows}


def _head(view: View) -> Head:
    if (head := view.workspace.neuron.head) is None:
        raise NotYetError("A neuron is open.")
    return head
