"""The neuron scatter: the top neurons as points, over the density of all of them."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray

from fairlens.edits.neurons import Neuron
from fairlens.figures.style import (
    DOT_COLOURS,
    NeuronValues,
    figure,
    layer_axis,
    pickable,
    selected_marks,
    titled,
)
from fairlens.locate.ranking import top_neurons

Axes = Literal["depth", "position", "importance", "control"]

# A lasso over every neuron of a model takes a browser more than a minute.
POINTS = 2_000

_DENSITY = [
    [0, "rgba(128,138,150,0)"],
    [0.01, "rgba(128,138,150,0.1)"],
    [1, "rgba(128,138,150,0.6)"],
]


def neuron_scatter(
    measure: NeuronValues,
    selection: Sequence[Neuron],
    axes: Axes,
    against: NeuronValues | None = None,
) -> go.Figure:
    """Plot score by layer, position by layer, or score `against` importance or the control."""
    depth, width = measure.values.shape
    layers, positions = np.indices((depth, width))
    x, x_axis = spread_by_layer(depth, width), layer_axis(depth)
    y: NDArray[Any] = measure.drawable
    y_axis = measure.axis
    if axes == "position":
        x, y, y_axis = layers, positions, titled("Neuron")
    if against:
        x, x_axis = against.drawable, against.axis

    # The highest are drawn last, on top.
    shown = top_neurons(measure.values, POINTS)[::-1]
    index = tuple(np.array(shown).T)
    scores = measure.values[index]
    level = measure.position(scores)
    points = go.Scatter(
        x=x[index].astype(np.float32),
        y=y[index].astype(np.float32),
        name="neurons",
        **pickable(shown, measure.name, np.char.mod("%.3g", scores)),
        marker={
            "size": (4 + 7 * (level - level.min()) / (np.ptp(level) or 1)).round(1),
            "color": level,
            "colorscale": DOT_COLOURS,
            "colorbar": measure.colour_bar(scores),
            "showscale": axes == "position",
            "opacity": 0.9,
            "line": {"width": 0.5, "color": "rgba(150,160,170,0.7)"},
        },
    )
    marks = selected_marks(selection, (x[n] for n in selection), (y[n] for n in selection))
    traces = [points, marks]
    if axes == "depth":
        traces.insert(0, _density(x, measure, np.arange(depth + 1) - 0.5))
    elif against:
        along = against.position(x[~np.isnan(x)])
        columns = np.histogram_bin_edges(along, 60, range=tuple(np.quantile(along, [0.005, 0.999])))
        traces.insert(0, _density(x, measure, 10**columns if against.logarithmic else columns))
    if against and against.logarithmic and measure.logarithmic:
        ends = [float(np.nanquantile(x, 0.005)), float(np.nanmax(x))]
        traces.insert(-1, _diagonal(ends))
    view = f"{axes} {measure.name} {np.nansum(measure.values)}"
    return figure(traces, x=x_axis, y=y_axis, view=view, drag="lasso")


def spread_by_layer(depth: int, width: int) -> NDArray[Any]:
    """Each neuron's x on a layer axis, with a layer's neurons side by side: [layer, neuron]."""
    layers, positions = np.indices((depth, width))
    places: NDArray[Any] = layers + 0.8 * (positions / width - 0.5)
    return places


def _diagonal(ends: list[float]) -> go.Scatter:
    return go.Scatter(
        x=ends,
        y=ends,
        mode="lines+text",
        text=["     reacts as much to the control", ""],
        textposition="middle right",
        line={"color": "#cc5fa0", "width": 2, "dash": "dash"},
        hoverinfo="skip",
    )


def _density(x: NDArray[Any], measure: NeuronValues, columns: NDArray[Any]) -> go.Heatmap:
    """A grey histogram of all neurons, to lie under the dots. `columns` are its edges along x."""
    present = ~np.isnan(measure.values)
    level = measure.position(measure.values[present])
    # The lowest few would stretch the axis over decades that hold nothing of interest.
    rows = np.histogram_bin_edges(level, 60, range=(np.quantile(level, 0.005), level.max()))
    counts, *_ = np.histogram2d(level, x[present], bins=[rows, columns])
    return go.Heatmap(
        x=columns,
        y=10**rows if measure.logarithmic else rows,
        z=np.sqrt(counts).astype(np.float32),
        colorscale=_DENSITY,
        showscale=False,
        hoverinfo="skip",
    )
