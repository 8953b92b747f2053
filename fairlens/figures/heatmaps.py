"""Heatmaps along a model's depth. Each cell stands for its top neuron, named in `customdata`."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike, NDArray

from fairlens.edits.neurons import Neuron
from fairlens.figures.style import (
    COLOUR_SCALE,
    NeuronValues,
    figure,
    label_axis,
    layer_axis,
    literal,
    pickable,
    selected_marks,
    titled,
)
from fairlens.locate.ranking import Grid, mean_of

# With more bins in a layer, a cell would be too thin to point at.
_BINS = 48
_LEAST = 1e-12
# Effects come as near to 0 as they like, which would use up a logarithmic scale.
_LEAST_SHARE = 0.01


def category_heatmap(
    bias: Mapping[str, Grid], category: str, selection: Sequence[Neuron]
) -> go.Figure:
    """Mean BiasScore by layer and category. The selection is marked in `category`'s row."""
    means = np.stack([mean_of(values, 1) for values in bias.values()])
    cells, texts = _log_cells("Mean BiasScore", means), np.char.mod("%.3g", means)
    return _by_category(cells, bias, "Layer's mean", texts, category, selection)


def strongest_heatmap(
    effects: Mapping[str, Grid], category: str, selection: Sequence[Neuron]
) -> go.Figure:
    """The effect of each layer's strongest neuron, as a share of the category's strongest."""
    peaks = np.stack([np.nanmax(values, axis=1) for values in effects.values()])
    shares = peaks / np.maximum(peaks.max(axis=1, keepdims=True), _LEAST)
    cells = _log_cells("Strength", np.maximum(shares, _LEAST_SHARE), "{:.0%}\u2002")
    return _by_category(cells, effects, "Effect", np.char.mod("%.3g", peaks), category, selection)


def relative_heatmap(
    scores: Mapping[str, tuple[Grid, Grid]], category: str, selection: Sequence[Neuron]
) -> go.Figure:
    """Each layer's mean BiasScore divided by its control's. `scores` has both, by category.

    A cell stands for the neuron that is furthest above its own control.
    """
    means = np.array([[mean_of(grid, 1) for grid in both] for both in scores.values()])
    ratios = np.maximum(means[:, 0], _LEAST) / np.maximum(means[:, 1], _LEAST)
    cells = _log_cells("Against the control", ratios, "{:g}×\u2002")
    excess = {name: bias - control for name, (bias, control) in scores.items()}
    texts = np.char.mod("%.2f× the control's", ratios)
    return _by_category(cells, excess, "Layer's mean", texts, category, selection)


def _log_cells(name: str, values: Grid, label: str = "{:g}") -> go.Heatmap:
    scale = NeuronValues(name, values, logarithmic=True)
    bar = scale.colour_bar(values, label)
    return go.Heatmap(z=scale.position(values), colorscale=COLOUR_SCALE, colorbar=bar)


def _by_category(
    cells: go.Heatmap,
    ranked: Mapping[str, Grid],
    what: str,
    texts: NDArray[np.str_],
    category: str,
    selection: Sequence[Neuron],
) -> go.Figure:
    """Finish a heatmap of category against layer. Each cell picks its top neuron in `ranked`."""
    names, (rows, layers) = list(ranked), np.indices(texts.shape).reshape(2, -1)
    tops = np.concatenate([np.nanargmax(values, axis=1) for values in ranked.values()])
    neurons = [Neuron(layer, top) for layer, top in zip(layers, tops, strict=True)]
    marked = sorted({neuron.layer: neuron for neuron in selection}.values())
    traces = [
        cells.update(ygap=2, hoverinfo="skip"),
        _targets(layers, rows, neurons, what, texts.ravel()),
        selected_marks(marked, (n.layer for n in marked), [names.index(category)] * len(marked)),
    ]
    labels = [f"<b>{literal(name)}</b>" if name == category else literal(name) for name in names]
    y = label_axis(labels, range=[len(names) - 0.5, -0.5], ticklabelstandoff=4)
    return figure(traces, x=layer_axis(texts.shape[1]), y=y, view=f"{texts.shape}", drag="select")


def neuron_heatmap(measure: NeuronValues, selection: Sequence[Neuron]) -> go.Figure:
    """Scores by layer and neuron. A screen has too few pixels, so a cell is a bin's maximum."""
    depth, width = measure.values.shape
    size = math.ceil(width / _BINS)
    known = np.nan_to_num(measure.values, nan=-np.inf)
    padded = np.pad(known, [(0, 0), (0, -width % size)], constant_values=-np.inf)
    bins = padded.reshape(depth, -1, size)
    peaks = bins.max(axis=2)
    starts = np.arange(bins.shape[1]) * size
    tops = bins.argmax(axis=2) + starts
    centres = starts + (size - 1) / 2
    layers, cells = np.nonzero(filled := np.isfinite(peaks))
    neurons = [Neuron(layer, top) for layer, top in zip(layers.tolist(), tops[filled], strict=True)]
    shown, peaks = np.where(filled, peaks, np.nan), peaks[filled]
    selected_centres = [centres[each.neuron // size] for each in selection]
    traces = [
        go.Heatmap(
            y=centres,
            z=measure.position(shown.T),
            colorscale=COLOUR_SCALE,
            colorbar=measure.colour_bar(peaks),
            # On a linear scale, a few cells would leave all the others dark.
            zmin=None if measure.logarithmic else float(peaks.min()),
            zmax=None if measure.logarithmic else float(np.quantile(peaks, 0.99)),
            hoverinfo="skip",
        ),
        _targets(layers, centres[cells], neurons, measure.name, np.char.mod("%.3g", peaks)),
        selected_marks(selection, (each.layer for each in selection), selected_centres),
    ]
    y = titled("Neuron", range=[-0.5, padded.shape[1] - 0.5], showgrid=False)
    return figure(traces, x=layer_axis(depth), y=y, view=f"{depth}×{width}", drag="select")


def _targets(
    x: ArrayLike, y: ArrayLike, neurons: list[Neuron], what: str, texts: ArrayLike
) -> go.Scatter:
    # Plotly cannot select a heatmap's cells, so an invisible point lies on each.
    marker = {"color": "#334155", "opacity": 0, "size": 4}
    return go.Scatter(x=x, y=y, name="neurons", marker=marker, **pickable(neurons, what, texts))
