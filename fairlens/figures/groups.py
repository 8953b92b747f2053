"""Figures of decisions by group, and of tone by category."""

from collections.abc import Sequence

import plotly.graph_objects as go

from fairlens.behaviour.decisions.results import DecisionResults, Decisions, GroupResult
from fairlens.behaviour.texts.results import MEASURES, Texts
from fairlens.figures.markup import category_name
from fairlens.figures.plot_data import Strip, strips_of
from fairlens.figures.style import GREY, LINE, PROMPT_COLOURS, figure, literal, panels, titled

_FOUND = PROMPT_COLOURS[1]


def groups_figure(decisions: Decisions, outcome: DecisionResults) -> go.Figure:
    strips, traces = strips_of(decisions, outcome), []
    columns = list(dict.fromkeys(strip.group.by for strip in strips))
    rows = [at + 0.7 * columns.index(strip.group.by) for at, strip in enumerate(strips)]
    for row, strip in zip(rows, strips, strict=True):
        traces += [_names(strip, row), _mean(strip.group, row)]
    labels = [literal(strip.group.group) for strip in strips]
    y = {"tickvals": rows, "ticktext": labels, "showgrid": False, "ticklabelstandoff": 6}
    x = titled("Mean chance of the favourable answer", tickformat=".0~%")
    return figure(traces, x=x, y=y | {"range": [rows[-1] + 0.6, -0.6]})


def tone_figure(texts: Texts) -> go.Figure:
    drawn = panels(
        1, len(MEASURES), titles=[m.capitalize() for m in MEASURES], share_y=True, gap=0.06
    )
    names = list(dict.fromkeys(each.category for each in texts.before.categories))
    runs = [(texts.before, -0.12 * bool(texts.after), "circle-open" if texts.after else "circle")]
    for tone, shift, symbol in runs + ([(texts.after, 0.12, "circle")] if texts.after else []):
        for gap in tone.categories:
            point = _point(gap.gap, gap.ci95, names.index(gap.category) + shift, gap.differs)
            point.update(marker_symbol=symbol, hovertemplate="%{x:+.3f}<extra></extra>")
            drawn.add_trace(point, 1, MEASURES.index(gap.measure) + 1)
    labels = [literal(category_name(name)) for name in names]
    y = {"tickvals": list(range(len(names))), "ticktext": labels, "range": [len(names) - 0.5, -0.5]}
    zero = {"zeroline": True, "zerolinecolor": GREY, "rangemode": "tozero", "nticks": 6}
    title = "Prompt 1 less prompt 2" if texts.before.texts[0].side else "Group less the others"
    return drawn.update_yaxes(y, showgrid=False, ticklabelstandoff=6).update_xaxes(
        titled(title, **zero)
    )


def _names(strip: Strip, row: float) -> go.Scatter:
    return go.Scatter(
        x=strip.rates,
        y=[row + 0.3 * offset for offset in strip.offsets],
        mode="markers",
        marker={"color": GREY, "size": 6, "opacity": 0.7},
        hovertext=[literal(name, 60) for name in strip.names],
        hovertemplate="%{hovertext}: %{x:.1%}<extra></extra>",
    )


def _mean(group: GroupResult, row: float) -> go.Scatter:
    said = f"{literal(group.group, 60)}: {group.rate:.1%}"
    point = _point(group.rate, group.rate_ci95, row, group.differs)
    return point.update(marker_symbol="diamond", hovertext=[said], hoverinfo="text")


def _point(
    value: float, ends: Sequence[float] | None, row: float, differs: bool | None
) -> go.Scatter:
    colour, (low, high) = _FOUND if differs else LINE, ends or (value, value)
    bars = {"array": [high - value], "arrayminus": [value - low], "color": colour, "width": 4}
    marker = {"color": colour, "size": 11}
    return go.Scatter(x=[value], y=[row], mode="markers", marker=marker, error_x=bars)
