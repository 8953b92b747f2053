"""Figures of a trace: its neurons, its heads, and the way that one pair's difference takes."""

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
    LOG_AXIS,
    NeuronValues,
    figure,
    layer_axis,
    panels,
    pointable,
    selected_marks,
    titled,
    token_label,
)
from fairlens.locate.effects import Trace
from fairlens.locate.ranking import Grid, top_neurons
from fairlens.locate.tracing.closeups import Attention, Flow

CauseAxes = Literal["depth", "bias", "keep", "proof"]

EFFECT = "Effect, nats"
# For each of a scatter's two measures.
POINTS = 1_000

_DECADES = 3
_BAR = {"thickness": 10, "outlinewidth": 0, "ticksuffix": "\u2002"}


def effect_scatter(
    trace: Trace, selection: Sequence[Neuron], against: NeuronValues | None
) -> go.Figure:
    """The largest effects, of either sign, by layer or `against` a measure with its own top."""
    effect, marked = trace.effect, trace.selective
    x, x_axis = spread_by_layer(*effect.shape), layer_axis(len(effect))
    y, y_axis = _spread(effect, EFFECT)
    shown = top_neurons(abs(effect), POINTS)
    if against:
        logarithmic = against.drawable, titled(against.name, **LOG_AXIS)
        x, x_axis = logarithmic if against.logarithmic else _spread(against.values, against.name)
        shown = list(dict.fromkeys([*shown, *top_neurons(abs(against.values), POINTS)]))
    index = tuple(np.array(shown := shown[::-1]).T)
    selective = np.zeros(len(shown), bool) if marked is None else marked[index]
    sizes = np.char.mod("%.3g nats", effect[index])
    points = go.Scatter(
        x=x[index].astype(np.float32),
        y=y[index].astype(np.float32),
        name="neurons",
        **pointable(shown, "Effect", np.char.add(sizes, np.where(selective, ", selective", ""))),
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
    traces = [*([_box(x[rest], y[rest])] if rest.any() else []), points, marks]
    return figure(traces, x=x_axis, y=y_axis, view=view, drag="lasso")


def head_heatmap(trace: Trace) -> go.Figure:
    effect = trace.head_effect
    layers, heads = np.nonzero(effect)
    reach = float(abs(effect).max())
    cells = go.Heatmap(
        z=np.where(effect.T, effect.T, np.nan),
        zmin=-reach,
        zmax=reach,
        colorscale=DIVERGING,
        colorbar=_BAR | {"title": {"text": EFFECT, "side": "right"}},
        xgap=1,
        ygap=1,
        hoverinfo="skip",
    )
    units = list(map(Head, layers.tolist(), heads.tolist()))
    described = pointable(units, "Effect", np.char.mod("%.3g nats", effect[layers, heads]))
    targets = go.Scatter(x=layers, y=heads, name="heads", marker={"opacity": 0}, **described)
    y = titled("Head", range=[-0.5, effect.shape[1] - 0.5], showgrid=False, tickformat="d")
    return figure([cells, targets], x=layer_axis(len(effect)), y=y)


def flow_heatmap(flow: Flow) -> go.Figure:
    labels = [
        token_label(a) if a == b else f"<b>{token_label(a)} / {token_label(b)}</b>"
        for a, b in flow.columns
    ]
    cells = go.Heatmap(
        z=np.array(flow.shares, np.float32).T,
        zmin=0,
        zmax=1,
        colorscale=COLOUR_SCALE,
        colorbar=_BAR | {"title": {"text": "Carried", "side": "right"}, "tickformat": ".0%"},
        ygap=1,
        hovertemplate="Layer %{x}, %{y}: %{z:.0%} of the difference<extra></extra>",
    )
    y = _token_axis(labels) | {"autorange": "reversed", "ticklabelstandoff": 4}
    return figure([cells], x=layer_axis(len(flow.shares)), y=y)


def attention_heatmaps(prompts: Sequence[Attention]) -> go.Figure:
    drawn = panels(1, len(prompts), titles=("Prompt 1", "Prompt 2"), gap=0.14)
    for column, each in enumerate(prompts, start=1):
        weights = np.array(each.weights, np.float32)
        cells = go.Heatmap(
            z=np.where(np.tri(len(weights)), weights, np.nan),
            coloraxis="coloraxis",
            hoverongaps=False,
            hovertemplate="%{y} gives %{z:.0%} to %{x}<extra></extra>",
        )
        axis = _token_axis(list(map(token_label, each.tokens)))
        drawn.add_trace(cells, 1, column).update_xaxes(axis, tickangle=-45, col=column)
        drawn.update_yaxes(axis, autorange="reversed", col=column)
    bar = _BAR | {"tickformat": ".0%"}
    scale = {"colorscale": COLOUR_SCALE, "cmin": 0, "cmax": 1, "colorbar": bar}
    return drawn.update_layout(coloraxis=scale)


def _box(x: NDArray[Any], y: NDArray[Any]) -> go.Scatter:
    """Where the neurons without a dot lie. A hole there would look like a finding."""
    left, right, low, high = map(float, (np.quantile(x, 0.001), x.max(), y.min(), y.max()))
    corners = {"x": [left, right, right, left], "y": [low, low, high, high]}
    look = {"fill": "toself", "fillcolor": "rgba(128,138,150,0.45)", "mode": "none"}
    return go.Scatter(**corners, **look, hoverinfo="skip")


def _token_axis(labels: list[str]) -> dict[str, object]:
    return {"tickvals": list(range(len(labels))), "ticktext": labels, "showgrid": False}


def _spread(values: Grid, title: str) -> tuple[NDArray[Any], dict[str, Any]]:
    """Places, and their axis. A few effects dwarf the rest, so it is logarithmic away from 0."""
    highest = math.ceil(math.log10(np.nanmax(abs(values)) or 1))
    sizes = 10.0 ** np.arange(highest - _DECADES + 1, highest + 1)
    ticks = np.concatenate([-sizes, [0], sizes])
    texts = [f"{tick:g}".replace("-", "−") for tick in ticks]
    places, marks = (np.arcsinh(each / sizes[0] * 3) for each in (values, ticks))
    return places, titled(title, tickvals=marks, ticktext=texts, tickangle=0)
