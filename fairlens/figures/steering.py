"""Figures for repairs: which way each neuron pushes the stereotype, and training curves."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray

from fairlens.edits.neurons import Neuron
from fairlens.figures.scatter import POINTS, spread_by_layer
from fairlens.figures.style import (
    GREY,
    LINE,
    LOG_AXIS,
    PANEL_TITLE,
    TOP_LEGEND,
    figure,
    layer_axis,
    panels,
    pickable,
    selected_marks,
    titled,
)
from fairlens.locate.ranking import Grid, top_neurons
from fairlens.locate.signed import SignedScores
from fairlens.repairs.lowrank.result import Step
from fairlens.repairs.steering.result import FitMetrics

SignedAxes = Literal["bias", "signed", "depth"]

# From the Okabe–Ito palette, apart from the prompts' colours. The shapes differ too.
_KINDS = (("Amplifiers", "#cc5fa0", "triangle-up"), ("Suppressors", "#009e73", "triangle-down"))
_MARKED_STEPS = 16


def attribution_scatter(
    scores: SignedScores,
    axes: SignedAxes,
    bias: Grid | None,
    top: Sequence[Neuron],
    selection: Sequence[Neuron],
) -> go.Figure:
    """Plot attribution against the unsigned BiasScore (`bias`), the signed BiasScore, or depth.

    Amplifiers raise the stereotype margin, and suppressors lower it. The `top` neurons by the
    paper's BiasScore are drawn larger.
    """
    depth, width = scores.attribution.shape
    x: NDArray[Any]
    if axes == "depth":
        x, x_axis = spread_by_layer(depth, width), layer_axis(depth)
    elif axes == "bias" and bias is not None:
        # The lowest few would stretch the axis over decades that hold nothing of interest.
        x = np.maximum(bias, np.nanquantile(bias, 0.005))
        x_axis = titled("BiasScore, as in the paper", **LOG_AXIS)
    else:
        x, x_axis = _symmetric_log(scores.bias, "Signed BiasScore (prompt 1 − prompt 2)")
    y, y_axis = _symmetric_log(scores.attribution, "Attribution, in nats per unit of gain")

    shown = dict.fromkeys([*top_neurons(np.abs(scores.attribution), POINTS), *selection, *top])
    large = set(top)
    traces = []
    for neurons, (name, colour, symbol) in zip(scores.split(shown), _KINDS, strict=True):
        is_top = np.array([neuron in large for neuron in neurons], dtype=bool)
        points = go.Scatter(
            x=np.array([x[neuron] for neuron in neurons], np.float32),
            y=np.array([y[neuron] for neuron in neurons], np.float32),
            name=name,
            **pickable(neurons, "Attribution", [f"{scores.attribution[n]:+.3g}" for n in neurons]),
            marker={
                "color": colour,
                "symbol": symbol,
                "size": np.where(is_top, 13, 6),
                "opacity": np.where(is_top, 1, 0.5).astype(np.float32),
                "line": {"width": 0},
            },
        )
        traces.append(points)
    marks = selected_marks(selection, (x[n] for n in selection), (y[n] for n in selection))
    traces.append(marks.update(showlegend=False, marker_size=6))
    y_axis |= {"zeroline": True, "zerolinecolor": GREY}
    fig = figure(traces, x=x_axis, y=y_axis, view=f"{axes} {scores.margin}", drag="lasso")
    if axes == "bias" and bias is not None and top:
        fig.add_vline(float(bias[top[-1]]), line={"color": GREY, "width": 1, "dash": "dash"})
    legend = TOP_LEGEND | {"x": 0, "itemsizing": "constant"}
    return fig.update_layout(showlegend=True, legend=legend, margin_t=36)


def fit_curves(curve: Sequence[FitMetrics], steps: int) -> go.Figure:
    """Steering's loss and its three terms by step, with room for the steps still to come."""
    margins = [None if r.stereotype_change is None else 1 + r.stereotype_change for r in curve]
    return _curves(curve, "Stereotype", margins, range(steps + 1))


def repair_curves(curve: Sequence[Step], steps: int) -> go.Figure:
    """A low-rank repair's loss and its three terms by step, laid out like `fit_curves`."""
    left = [None if step.change is None else 1 + step.change for step in curve]
    return _curves(curve, "Difference left", left, range(1, steps + 1))


def _curves(
    curve: Sequence[FitMetrics | Step], title: str, left: Sequence[float | None], steps: range
) -> go.Figure:
    """`left` is the share of the bias that remains at each step, and `title` its name."""
    few = len(steps) <= _MARKED_STEPS
    series: dict[str, tuple[Sequence[float | None], str]] = {
        "Loss": ([step.loss for step in curve], ".2f"),
        title: (left, ".0%"),
        "True facts kept": ([step.keep_retention for step in curve], ".0%"),
        "Drift, nats a token": ([step.drift for step in curve], ".2~r"),
    }
    grid = panels(2, 2, gap=0.16, row_gap=0.16).update_layout(margin_t=36)
    for place, (name, (values, style)) in enumerate(series.items()):
        cell = {"row": place // 2 + 1, "col": place % 2 + 1}
        line = go.Scatter(
            y=values,
            x0=steps[0],
            name=name,
            mode="lines+markers" if few else "lines",
            line={"color": LINE, "width": 2 if few else 1.5},
            hovertemplate=f"step %{{x}}<br>{name} %{{y:{style}}}<extra></extra>",
        )
        highest = max((value for value in values if value), default=0.01)
        grid.add_trace(line, **cell)
        grid.add_annotation(PANEL_TITLE | {"text": name}, **cell)
        grid.update_yaxes(tickformat=style, range=[0, 1.15 * highest], nticks=5, **cell)
    span = [steps[0] - 0.3, steps[-1] + 0.3]
    grid.update_xaxes(range=span, dtick=2 if few else None, showticklabels=False)
    return grid.update_xaxes(titled("Step", showticklabels=True), row=2)


def _symmetric_log(values: Grid, title: str) -> tuple[NDArray[Any], dict[str, Any]]:
    """Positions on an axis that is linear near 0 and logarithmic beyond, and that axis."""
    largest = float(np.abs(values).max()) or 1.0
    highest = int(np.floor(np.log10(largest)))
    ticks = [sign * 10.0**power for sign in (-1, 1) for power in range(highest - 2, highest + 2)]
    unit = 10.0 ** (highest - 2)
    places = np.arcsinh(np.array([0, *ticks]) / unit).tolist()
    labels = ["0", *(f"{tick:+g}".replace("-", "−") for tick in ticks)]
    return np.arcsinh(values / unit), titled(title, tickvals=places, ticktext=labels)
