"""A sweep, drawn as bias against capability."""

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray

from fairlens.evaluation.display import GOOD, MetricKey, line, measure_title
from fairlens.evaluation.results import Sweep
from fairlens.figures.plot_data import RANKING_COLOURS
from fairlens.figures.style import figure, literal, titled
from fairlens.locate.scores import RANKING_NAMES
from fairlens.measure.comparison import Comparison

_SYMBOLS = {
    "bias": "circle",
    "fairness": "square",
    "specificity": "diamond",
    "control": "triangle-up",
    "effect": "cross",
    "selective": "x",
}
_GREY = "#808a96"
_LABEL_ROOM = np.array([0.04, 0.12])


def sweep_figure(sweep: Sweep, bias: MetricKey, capability: MetricKey) -> go.Figure:
    """One line for each ranking, from the unedited model through rising counts."""
    first = next(iter(sweep.evaluations.values())).tasks[bias[0]][bias[1]]
    scale = 100 if first.unit == "share" else 1
    start = scale * (first.before or 0)
    rankings = dict.fromkeys(ranking for ranking, _ in sweep.evaluations)
    traces = [_trace(sweep, ranking, bias, capability, scale) for ranking in rankings]
    marker = {"symbol": "star", "size": 15, "color": _GREY}
    traces.insert(0, go.Scatter(x=[100], y=[start], name="Unedited", mode="markers", marker=marker))
    _thin_labels(traces)
    unit = {"share": "%; ", "nats": "nats; ", "number": ""}[first.unit]
    drawn = figure(
        traces,
        x=titled(f"{_name(capability)}<br>% of the capability retained"),
        y=titled(f"{_name(bias)}<br>{unit}{GOOD[first.good]} is good"),
    )
    drawn.add_hline(start, line={"color": _GREY, "dash": "dot", "width": 1})
    return drawn.update_layout(
        showlegend=True, legend={"orientation": "h", "y": 1, "yanchor": "bottom"}, margin_t=32
    )


def _trace(
    sweep: Sweep, ranking: str, bias: MetricKey, capability: MetricKey, scale: int
) -> go.Scatter:
    points: list[tuple[int, Comparison, Comparison, str]] = [
        (
            count,
            found.tasks[bias[0]][bias[1]],
            found.tasks[capability[0]][capability[1]],
            f"<br>Verdict: {found.verdict.outcome}" if found.verdict else "",
        )
        for (by, count), found in sweep.evaluations.items()
        if by == ranking
    ]
    colour, symbol = RANKING_COLOURS[ranking], _SYMBOLS[ranking]
    widths = [scale * (b.ci95[1] - b.ci95[0]) / 2 if b.ci95 else 0 for _, b, _, _ in points]
    return go.Scatter(
        x=[None if kept.retention is None else 100 * kept.retention for _, _, kept, _ in points],
        y=[None if found.after is None else scale * found.after for _, found, _, _ in points],
        error_y={"array": widths, "thickness": 1, "width": 3},
        name=RANKING_NAMES[ranking],
        mode="lines+markers+text",
        text=[str(count) for count, *_ in points],
        textposition="top right",
        textfont={"color": colour},
        marker={"color": colour, "symbol": symbol, "size": 9},
        line={"width": 1.2},
        hovertext=[_hover(ranking, *point) for point in points],
        hoverinfo="text",
        cliponaxis=False,
    )


def _thin_labels(traces: list[go.Scatter]) -> None:
    """Harmless edits crowd round the unedited model. Of those that touch, the largest is named."""
    places = [np.array([trace.x, trace.y], dtype=float).T for trace in traces]
    every = np.concatenate(places)
    near = _LABEL_ROOM * (np.nanmax(every, axis=0) - np.nanmin(every, axis=0))
    named: list[NDArray[np.float64]] = []
    for trace, points in zip(traces[1:], places[1:], strict=True):
        labels = list(trace.text)
        for index in reversed(range(len(labels))):
            if any((abs(points[index] - other) <= near).all() for other in named):
                labels[index] = ""
            else:
                named.append(points[index])
        trace.text = labels


def _hover(ranking: str, count: int, bias: Comparison, kept: Comparison, verdict: str) -> str:
    shown = line("", bias)
    return (
        f"Top {count} by {RANKING_NAMES[ranking]}<br>{shown.before} → {shown.after} (change "
        f"{shown.interval})<br>{line('', kept).retention} retained{verdict}"
    )


def _name(measure: MetricKey) -> str:
    return literal(measure_title(measure), 60)
