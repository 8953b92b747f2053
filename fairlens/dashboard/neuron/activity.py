"""What the neuron does in the model: on each token, on each pair, and to the next token."""

from functools import partial

import plotly.graph_objects as go

from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.view.closeup import (
    MEASURING,
    differences_request,
    inspected_neuron,
    profile,
    profile_request,
    require_loaded_as,
)
from fairlens.dashboard.view.entries import number
from fairlens.dashboard.view.view import NotYetError, View
from fairlens.dashboard.workspace.record import Workspace
from fairlens.figures.neuron import difference_bars, next_token_bars, token_bars
from fairlens.operations.closeups import GainRequest
from fairlens.pairs.checking import contrast
from fairlens.pairs.pair import Pair

section = Section("neuron")

_GAINS = -2, 3
# Where each start of work is charged, all the slider's steps are measured at once.
_SLIDER = tuple(tenths / 10 for tenths in range(10 * _GAINS[0], 10 * _GAINS[1] + 1))

_Prompts = tuple[tuple[str, str], ...]

section.simple_panel("neuron-gain", gains=_GAINS)


@section.figure("token-bars")
def _token_bars(view: View) -> Drawing:
    return partial(token_bars, profile(view))


@section.figure("next-tokens")
def _next_tokens(view: View) -> Drawing:
    profiled, gain = profile_request(view), view.workspace.neuron.gain
    gains = _SLIDER if view.metered and gain in _SLIDER else (gain,)
    request = GainRequest(profiled.model_name, profiled.neuron, profiled.prompts, gains)
    return partial(next_token_bars, view.need(view.on_model(request), MEASURING)[gain])


@section.figure("difference-bars")
def _differences(view: View) -> Drawing:
    shown = inspected_neuron(view)
    request = differences_request(shown.scores, shown.category)
    if not request.pairs:
        raise NotYetError("Imported scores come without their pairs, so there is nothing to draw.")
    require_loaded_as(view, shown.scores.model)
    signed = view.need(view.on_model(request), MEASURING)
    return partial(_by_pair, tuple(signed[:, *shown.neuron].tolist()), request.pairs)


@section.action("try-gain")
def _set_gain(view: View, typed: str) -> Workspace:
    return view.workspace.with_field("neuron.gain", number(typed, "The gain", *_GAINS))


def _by_pair(differences: tuple[float, ...], pairs: _Prompts) -> go.Figure:
    return difference_bars(differences, [" / ".join(contrast(Pair(*each))) for each in pairs])
