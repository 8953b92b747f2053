"""Heatmaps along a model's depth. Each cell stands for its top neuron, named in `customdata`."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike

from fairlens.edits.neurons import Neuron
from fairlens.figures.style import (
    COLOUR_SCALE,
    Measure,
    figure,
    layer_axis,
    literal,
    selected_marks,
    titled,
)
from fairlens.locate.ranking import Grid

# With more, a cell would be too thin to point at.
_BINS = 48


def category_heatmap(
    bias: Mapping[str, Grid], category: str, selection: Sequence[Neuron]
) -> go.Figure:
    """Mean BiasScore by layer and category. The selection is marked in `category`'s row."""
    means = np.stack([values.mean(axis=1) for values in bias.values()])
    measure = Measure("Mean BiasScore", means, logarithmic=True)
    rows, layers = np.indices(means.shape).reshape(2, -1)
    tops = np.concatenate([values.argmax(axis=1) for values in bias.values()])
    neurons = [str(Neuron(layer, top)) for layer, top in zip(layers, tops, strict=True)]
    names = list(bias)
    texts = [
        f"{literal(names[row])}, layer {layer}<br>mean {means[row, layer]:.3g}<br>top neuron {top}"
        for row, layer, top in zip(rows, layers, neurons, strict=True)
    ]
    marked = sorted({neuron.layer for neuron in selection})
    traces = [
        go.Heatmap(
            z=measure.position(means),
            colorscale=COLOUR_SCALE,
            colorbar=measure.colour_bar(means),
            ygap=2,
            hoverinfo="skip",
        ),
        _targets(layers, rows, neurons, texts),
        selected_marks(marked, [names.index(category)] * len(marked)),
    ]
    labels = [f"<b>{literal(name)}</b>" if name == category else literal(name) for name in names]
    y = {
        "tickvals": list(range(len(names))),
        "ticktext": labels,
        "ticklabelstandoff": 4,
        "range": [len(names) - 0.5, -0.5],
        "showgrid": False,
    }
    view = f"{means.shape}"
    return figure(traces, x=layer_axis(means.shape[1]), y=y, view=view, drag="select")


def neuron_heatmap(measure: Measure, selection: Sequence[Neuron]) -> go.Figure:
    """Layer against neuron. A screen has too few pixels, so a cell is the maximum of a bin."""
    depth, width = measure.values.shape
    size = math.ceil(width / _BINS)
    padded = np.pad(measure.values, [(0, 0), (0, -width % size)], constant_values=-np.inf)
    bins = padded.reshape(depth, -1, size)
    peaks = bins.max(axis=2)
    starts = np.arange(bins.shape[1]) * size
    tops = bins.argmax(axis=2) + starts
    centres = starts + (size - 1) / 2
    layers, cells = np.indices(peaks.shape).reshape(2, -1)
    neurons = [str(Neuron(layer, top)) for layer, top in zip(layers, tops.ravel(), strict=True)]
    texts = [
        f"neuron {neuron}<br>{measure.name} {peak:.3g}"
        for neuron, peak in zip(neurons, peaks.ravel(), strict=True)
    ]
    traces = [
        go.Heatmap(
            y=centres,
            z=measure.position(peaks.T),
            colorscale=COLOUR_SCALE,
            colorbar=measure.colour_bar(peaks),
            hoverinfo="skip",
        ),
        _targets(layers, centres[cells], neurons, texts),
        selected_marks(
            (each.layer for each in selection), (centres[each.neuron // size] for each in selection)
        ),
    ]
    y = titled("Neuron", range=[-0.5, padded.shape[1] - 0.5], showgrid=False)
    return figure(traces, x=layer_axis(depth), y=y, view=f"{depth}×{width}", drag="select")


def _targets(x: ArrayLike, y: ArrayLike, neurons: list[str], texts: list[str]) -> go.Scatter:
    # Plotly cannot select a heatmap's cells, so an unseen point lies on each.
    return go.Scatter(
        x=x,
        y=y,
        name="neurons",
        customdata=neurons,
        text=texts,
        mode="markers",
        marker={"color": "#334155", "opacity": 0, "size": 4},
        hovertemplate="%{text}<extra></extra>",
    )
