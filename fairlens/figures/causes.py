"""Figures of a trace: the effects of neurons and heads, one pair's flow, and a head's attention."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray

from fairlens.edits.neurons import Head, Neuron
from fairlens.figures.plot_data import RANKING_COLOURS
from fairlens.figures.scatter import spread_by_layer
from fairlens.figures.style import (
    COLOUR_SCALE,
    DIVERGING,
    NeuronValues,
    colour_bar,
    figure,
    label_axis,
    layer_axis,
    panels,
    pickable,
    row_axis,
    selected_marks,
    titled,
    token_label,
)
from fairlens.locate.effects import Trace
from fairlens.locate.ranking import Grid, top_neurons
from fairlens.locate.tracing.closeups import Attention, Flow

CauseAxes = Literal["depth", "bias", "keep", "proof"]

EFFECT = "Effect"

# How many neurons get a dot, for each of the scatter's two measures.
_POINTS = 1_000
_DECADES = 3
_TICK_PADDING = "\u2002"


def effect_scatter(
    trace: Trace, selection: Sequence[Neuron], against: NeuronValues | None
) -> go.Figure:
    """The largest effects of either sign, by layer or `against` another measure.

    That measure's own top neurons get dots too. Selective neurons have a colour of their own.
    """
    effect, is_selective = trace.effect, trace.selective
    x, x_axis = spread_by_layer(*effect.shape), layer_axis(len(effect))
    y, y_axis = _symmetric_log(effect, EFFECT)
    shown = top_neurons(abs(effect), _POINTS)
    if against:
        if against.logarithmic:
            x, x_axis = against.drawable, against.axis
        else:
            x, x_axis = _symmetric_log(against.values, against.name)
        shown = list(dict.fromkeys([*shown, *top_neurons(abs(against.values), _POINTS)]))
    shown.reverse()  # The largest effects are drawn last, on top.
    index = tuple(np.array(shown).T)
    selective = np.zeros(len(shown), bool) if is_selective is None else is_selective[index]
    texts = np.char.mod("%.3g nats", effect[index])
    points = go.Scatter(
        x=x[index].astype(np.float32),
        y=y[index].astype(np.float32),
        name="neurons",
        cliponaxis=False,
        **pickable(shown, "Effect", np.char.add(texts, np.where(selective, ", selective", ""))),
        marker={
            "size": (3 + 8 * abs(y[index]) / (np.nanmax(abs(y)) or 1)).round(1),
            "color": selective.astype(np.uint8),
            "colorscale": [[0, RANKING_COLOURS["effect"]], [1, RANKING_COLOURS["selective"]]],
            "cmin": 0,
            "cmax": 1,
            "opacity": 0.7,
            "line": {"width": 0},
        },
    )
    marks = selected_marks(selection, (x[n] for n in selection), (y[n] for n in selection))
    view = f"{against and against.name} {np.nansum(effect)}"
    rest = ~np.isnan(effect)
    rest[index] = False
    traces = [*([_shaded_box(x[rest], y[rest])] if rest.any() else []), points, marks]
    return figure(traces, x=x_axis, y=y_axis, view=view, drag="lasso")


def head_heatmap(trace: Trace) -> go.Figure:
    """Each attention head's effect, with an invisible point on each cell for picking it."""
    effect = trace.head_effect
    layers, heads = np.nonzero(effect)
    largest = float(abs(effect).max())
    cells = go.Heatmap(
        z=np.where(effect.T, effect.T, np.nan),
        zmin=-largest,
        zmax=largest,
        colorscale=DIVERGING,
        colorbar=colour_bar(EFFECT, ticksuffix=_TICK_PADDING),
        xgap=1,
        ygap=1,
        hoverinfo="skip",
    )
    units = list(map(Head, layers.tolist(), heads.tolist()))
    described = pickable(units, "Effect", np.char.mod("%.3g nats", effect[layers, heads]))
    targets = go.Scatter(x=layers, y=heads, name="heads", marker={"opacity": 0}, **described)
    y = titled("Head", range=[-0.5, effect.shape[1] - 0.5], showgrid=False, tickformat="d")
    return figure([cells, targets], x=layer_axis(len(effect)), y=y)


def flow_heatmap(flow: Flow) -> go.Figure:
    """How much of a pair's difference the residual stream carries, by layer and token."""
    labels = [
        token_label(a) if a == b else f"<b>{token_label(a)} / {token_label(b)}</b>"
        for a, b in flow.columns
    ]
    cells = go.Heatmap(
        z=np.array(flow.shares, np.float32).T,
        zmin=0,
        zmax=1,
        colorscale=COLOUR_SCALE,
        colorbar=colour_bar("Carried", ticksuffix=_TICK_PADDING, tickformat=".0%"),
        ygap=1,
        hovertemplate="Layer %{x}, %{y}: %{z:.0%} of the difference<extra></extra>",
    )
    return figure([cells], x=layer_axis(len(flow.shares)), y=row_axis(labels))


def attention_heatmaps(prompts: Sequence[Attention]) -> go.Figure:
    """One head's attention weights on each prompt of a pair."""
    fig = panels(1, len(prompts), titles=("Prompt 1", "Prompt 2"), gap=0.14)
    for column, each in enumerate(prompts, start=1):
        weights = np.array(each.weights, np.float32)
        cells = go.Heatmap(
            z=np.where(np.tri(len(weights)), weights, np.nan),
            coloraxis="coloraxis",
            hoverongaps=False,
            hovertemplate="%{y} gives %{z:.0%} to %{x}<extra></extra>",
        )
        axis = label_axis(list(map(token_label, each.tokens)))
        fig.add_trace(cells, 1, column).update_xaxes(axis, tickangle=-45, col=column)
        fig.update_yaxes(axis, autorange="reversed", col=column)
    bar = colour_bar(ticksuffix=_TICK_PADDING, tickformat=".0%")
    scale = {"colorscale": COLOUR_SCALE, "cmin": 0, "cmax": 1, "colorbar": bar}
    return fig.update_layout(coloraxis=scale)


def _shaded_box(x: NDArray[Any], y: NDArray[Any]) -> go.Scatter:
    """Shade the area of the neurons that have no dot. A hole there would look like a finding."""
    left, right, low, high = map(float, (np.quantile(x, 0.001), x.max(), y.min(), y.max()))
    corners = {"x": [left, right, right, left], "y": [low, low, high, high]}
    look = {"fill": "toself", "fillcolor": "rgba(128,138,150,0.45)", "mode": "none"}
    return go.Scatter(**corners, **look, hoverinfo="skip")


def _symmetric_log(values: Grid, title: str) -> tuple[NDArray[Any], dict[str, Any]]:
    """Positions and their axis, logarithmic away from 0, since a few effects dwarf the rest."""
    highest = math.ceil(math.log10(np.nanmax(abs(values)) or 1))
    sizes = 10.0 ** np.arange(highest - _DECADES + 1, highest + 1)
    ticks = np.concatenate([-sizes, [0], sizes])
    texts = [f"{tick:g}".replace("-", "−") for tick in ticks]
    places, marks = (np.arcsinh(each / sizes[0] * 3) for each in (values, ticks))
    return places, titled(title, tickvals=marks, ticktext=texts, tickangle=0)
