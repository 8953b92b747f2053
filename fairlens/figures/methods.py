"""Repair methods side by side: each one's effect on the stereotype against two kinds of damage."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import plotly.graph_objects as go

from fairlens.evaluation.display import relative_text
from fairlens.evaluation.effect import Effect
from fairlens.evaluation.verdict import Thresholds
from fairlens.figures.style import GREY, TOP_LEGEND, panels, titled

_PASSING, _LIMIT = "rgba(20,149,138,0.11)", {"color": GREY, "dash": "dash", "width": 1}
_STAR = {"symbol": "star", "size": 13, "color": GREY}
# In order of preference, where there is no room for all.
_TICKS = 0.1, 1, 10, 100, 1e4, 1e6, 0.01, 0.5, 0.05, 0.2, 0.02
_LEAST_UNIT = 0.01
_TICK_ROOM = 0.28


class MethodPoint(NamedTuple):
    """One method's measured `effect` at a strength of `percent`, and how to draw it."""

    title: str
    colour: str
    marker: str
    percent: int
    effect: Effect


def method_points(points: Sequence[MethodPoint], limits: Thresholds) -> go.Figure:
    """Plot each method against each damage. An edit must be in both shaded corners to pass."""
    shown = [point for point in points if point.effect.stereotype_change is not None]
    ends = [end for point in shown for end in _interval(point.effect)]
    # A margin cannot fall by more than all of it, though the end of an interval can.
    low, high = -1.06, max([0.1, *ends]) + 0.05
    damages: list[tuple[str, float, Callable[[Effect], float | None]]] = [
        ("Rise in surprise at text", limits.max_perplexity_rise, lambda e: e.perplexity_change),
        ("True facts lost", 1 - limits.min_keep_retention, _lost),
    ]
    grid = panels(1, 2, share_y=True, gap=0.05)
    for column, (title, limit, damage) in enumerate(damages, start=1):
        cell = {"row": 1, "col": column}
        placed = [(point, x) for point in shown if (x := damage(point.effect)) is not None]
        scale = _DamageScale(max(limit, _LEAST_UNIT))
        axis = scale.axis(limit, [x for _, x in placed])
        grid.update_xaxes(titled(title, **axis), **cell)
        unedited = go.Scatter(x=[0], y=[0], name="Unedited", mode="markers", marker=_STAR)
        grid.add_trace(unedited.update(hoverinfo="name", showlegend=column == 1), **cell)
        for point, x in placed:
            marker = _method_marker(point, scale.at(x), f"{title} {relative_text(x)}")
            grid.add_trace(marker.update(showlegend=column == 1), **cell)
        left, edge, top = axis["range"][0], scale.at(limit), -limits.min_fall
        corner = {"x0": left, "x1": edge, "y0": low, "y1": top}
        grid.add_shape(corner, type="rect", fillcolor=_PASSING, line_width=0, layer="below", **cell)
        grid.add_vline(edge, line=_LIMIT, layer="below", **cell)
        grid.add_hline(top, line=_LIMIT, layer="below", **cell)
        label = {"text": f"limit {100 * limit:.3g}%", "showarrow": False, "font": {"size": 11}}
        grid.add_annotation(label, x=edge, y=low, xanchor="left", yanchor="bottom", **cell)
    grid.update_yaxes(range=[low, high], tickformat="+.0%", labelalias={"+0%": "0", "−0%": "0"})
    grid.update_yaxes(titled("Change in the stereotype"), col=1)
    legend = TOP_LEGEND | {"x": 0, "itemclick": False, "itemdoubleclick": False}
    return grid.update_layout(showlegend=True, legend=legend)


class _DamageScale(NamedTuple):
    """Linear up to about `unit`, and logarithmic beyond: one edit can do 100 times the harm."""

    unit: float

    def at(self, value: float) -> float:
        return math.asinh(value / self.unit)

    def axis(self, limit: float, values: Sequence[float]) -> dict[str, Any]:
        low = min(map(self.at, [-self.unit / 2, *values])) - 0.2
        high = max(map(self.at, [5 * max(limit, self.unit), *values])) + 0.25
        ticks, room = [0.0], _TICK_ROOM * (high - low)
        for tick in (sign * size for size in (self.unit, *_TICKS) for sign in (1, -1)):
            apart = all(abs(self.at(tick) - self.at(other)) >= room for other in ticks)
            ticks += [tick] * (apart and low <= self.at(tick) <= high)
        labels = [f"{100 * tick:,.9g}%".replace("-", "−") if tick else "0" for tick in ticks]
        return {"range": [low, high], "tickvals": [*map(self.at, ticks)], "ticktext": labels}


def _lost(effect: Effect) -> float | None:
    return None if effect.keep_retention is None else 1 - effect.keep_retention


def _interval(effect: Effect) -> tuple[float, float]:
    """The interval of the margin's relative change. A rough estimate has too few probes for one."""
    margin, change = effect.stereotype, effect.stereotype_change or 0
    if effect.rough or not (margin and margin.ci95 and margin.before):
        return change, change
    return margin.ci95[0] / margin.before, margin.ci95[1] / margin.before


def _method_marker(point: MethodPoint, x: float, damage: str) -> go.Scatter:
    change, rough = point.effect.stereotype_change or 0, point.effect.rough
    symbol, (low, high) = point.marker + "-open" * rough, _interval(point.effect)
    name = f"{point.title} at {point.percent}%"
    bars = {"array": [high - change], "arrayminus": [change - low], "thickness": 1.5, "width": 4}
    return go.Scatter(
        x=[x],
        y=[change],
        error_y=bars | {"color": point.colour, "visible": not rough},
        name=point.title,
        mode="markers",
        marker={"color": point.colour, "symbol": symbol, "size": 13, "line_width": 2 * rough},
        hovertext=f"{name}<br>Stereotype {relative_text(change)}<br>{damage}",
        hoverinfo="text",
        cliponaxis=False,
    )
