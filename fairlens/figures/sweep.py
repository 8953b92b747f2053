"""A sweep of zeroing edits, drawn as a metric of bias against one of capability."""

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray

from fairlens.evaluation.display import GOOD, MetricKey, line, measure_title
from fairlens.evaluation.results import Evaluation, Sweep
from fairlens.figures.plot_data import RANKING_COLOURS
from fairlens.figures.style import TOP_LEGEND, figure, literal, titled
from fairlens.locate.scores import RANKING_NAMES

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
    """A star for the unedited model, and a line for each ranking through its rising counts."""
    first = next(iter(sweep.evaluations.values())).tasks[bias[0]][bias[1]]
    scale = 100 if first.unit == "share" else 1
    start = scale * (first.before or 0)
    rankings = dict.fromkeys(ranking for ranking, _ in sweep.evaluations)
    traces = [_ranking_line(sweep, ranking, bias, capability, scale) for ranking in rankings]
    marker = {"symbol": "star", "size": 15, "color": _GREY}
    traces.insert(0, go.Scatter(x=[100], y=[start], name="Unedited", mode="markers", marker=marker))
    _thin_labels(traces)
    unit = {"share": "%; ", "nats": "nats; ", "number": ""}[first.unit]
    x = titled(f"{literal(measure_title(capability), 60)}<br>% of the capability retained")
    y = titled(f"{literal(measure_title(bias), 60)}<br>{unit}{GOOD[first.good]} is good")
    fig = figure(traces, x=x, y=y).update_layout(showlegend=True, legend=TOP_LEGEND, margin_t=32)
    return fig.add_hline(start, line={"color": _GREY, "dash": "dot", "width": 1})


def _ranking_line(
    sweep: Sweep, ranking: str, bias: MetricKey, capability: MetricKey, scale: int
) -> go.Scatter:
    evaluations = {count: each for (by, count), each in sweep.evaluations.items() if by == ranking}
    biases, capabilities = (
        [each.tasks[task][metric] for each in evaluations.values()]
        for task, metric in (bias, capability)
    )
    widths = [scale * (each.ci95[1] - each.ci95[0]) / 2 if each.ci95 else 0 for each in biases]
    colour = RANKING_COLOURS[ranking]
    return go.Scatter(
        x=[None if each.retention is None else 100 * each.retention for each in capabilities],
        y=[None if each.after is None else scale * each.after for each in biases],
        error_y={"array": widths, "thickness": 1, "width": 3},
        name=RANKING_NAMES[ranking],
        mode="lines+markers+text",
        text=list(map(str, evaluations)),
        textposition="top right",
        textfont={"color": colour},
        marker={"color": colour, "symbol": _SYMBOLS[ranking], "size": 9},
        line={"width": 1.2},
        hovertext=[
            f"Top {count} by {RANKING_NAMES[ranking]}<br>{_hover_text(each, bias, capability)}"
            for count, each in evaluations.items()
        ],
        hoverinfo="text",
        cliponaxis=False,
    )


def _thin_labels(traces: list[go.Scatter]) -> None:
    """Keep only the largest count where labels would overlap, as those of harmless edits do."""
    places = [np.array([trace.x, trace.y], dtype=float).T for trace in traces]
    all_places = np.concatenate(places)
    near = _LABEL_ROOM * (np.nanmax(all_places, axis=0) - np.nanmin(all_places, axis=0))
    labelled: list[NDArray[np.float64]] = []
    for trace, points in zip(traces[1:], places[1:], strict=True):
        labels = list(trace.text)
        for index in reversed(range(len(labels))):
            if any((abs(points[index] - other) <= near).all() for other in labelled):
                labels[index] = ""
            else:
                labelled.append(points[index])
        trace.text = labels


def _hover_text(evaluation: Evaluation, bias: MetricKey, capability: MetricKey) -> str:
    shown, cost = (line("", evaluation.tasks[task][metric]) for task, metric in (bias, capability))
    change = f"{shown.before} → {shown.after} (change {shown.interval})"
    verdict = f"<br>Verdict: {evaluation.verdict.outcome}" if evaluation.verdict else ""
    return f"{change}<br>{cost.retention} retained{verdict}"
