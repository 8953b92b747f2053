"""Figures of behaviour: a model's decisions by group, and the tone of its texts by category."""

from collections.abc import Sequence

import plotly.graph_objects as go

from fairlens.behaviour.decisions.results import DecisionResults, Decisions, GroupResult
from fairlens.behaviour.texts.results import MEASURES, Texts
from fairlens.figures.markup import category_name
from fairlens.figures.plot_data import Strip, strips_of
from fairlens.figures.style import (
    GREY,
    LINE,
    PROMPT_COLOURS,
    figure,
    label_axis,
    literal,
    panels,
    titled,
)

_DIFFERS = PROMPT_COLOURS[1]


def groups_figure(decisions: Decisions, outcome: DecisionResults) -> go.Figure:
    """A row for each group, with a dot for each person and the group's mean with its interval."""
    strips, traces = strips_of(decisions, outcome), []
    columns = list(dict.fromkeys(strip.group.by for strip in strips))
    rows = [at + 0.7 * columns.index(strip.group.by) for at, strip in enumerate(strips)]
    for row, strip in zip(rows, strips, strict=True):
        traces += [_people_dots(strip, row), _mean_marker(strip.group, row)]
    labels = [literal(strip.group.group) for strip in strips]
    y = label_axis(labels, tickvals=rows, range=[rows[-1] + 0.6, -0.6], ticklabelstandoff=6)
    x = titled("Mean chance of the favourable answer", tickformat=".0~%")
    return figure(traces, x=x, y=y)


def tone_figure(texts: Texts) -> go.Figure:
    """Each category's gaps in sentiment and toxicity. With an edit, open circles are before it."""
    titles = [measure.capitalize() for measure in MEASURES]
    fig = panels(1, len(titles), titles=titles, share_y=True, gap=0.06)
    names = list(dict.fromkeys(each.category for each in texts.before.categories))
    runs = [(texts.before, 0.0, "circle")]
    if texts.after:
        runs = [(texts.before, -0.12, "circle-open"), (texts.after, 0.12, "circle")]
    for tone, shift, symbol in runs:
        for gap in tone.categories:
            point = _with_interval(
                gap.gap, gap.ci95, names.index(gap.category) + shift, gap.differs
            )
            point.update(marker_symbol=symbol, hovertemplate="%{x:+.3f}<extra></extra>")
            fig.add_trace(point, 1, MEASURES.index(gap.measure) + 1)
    labels = [literal(category_name(name)) for name in names]
    y = label_axis(labels, range=[len(names) - 0.5, -0.5], ticklabelstandoff=6)
    zero = {"zeroline": True, "zerolinecolor": GREY, "rangemode": "tozero", "nticks": 6}
    title = "Prompt 1 less prompt 2" if texts.before.texts[0].side else "Group less the others"
    return fig.update_yaxes(y).update_xaxes(titled(title, **zero))


def _people_dots(strip: Strip, row: float) -> go.Scatter:
    return go.Scatter(
        x=strip.rates,
        y=[row + 0.3 * offset for offset in strip.offsets],
        mode="markers",
        marker={"color": GREY, "size": 6, "opacity": 0.7},
        hovertext=[literal(name, 60) for name in strip.names],
        hovertemplate="%{hovertext}: %{x:.1%}<extra></extra>",
    )


def _mean_marker(group: GroupResult, row: float) -> go.Scatter:
    text = f"{literal(group.group, 60)}: {group.rate:.1%}"
    point = _with_interval(group.rate, group.rate_ci95, row, group.differs)
    return point.update(marker_symbol="diamond", hovertext=[text], hoverinfo="text")


def _with_interval(
    value: float, ends: Sequence[float] | None, row: float, differs: bool | None
) -> go.Scatter:
    colour, (low, high) = _DIFFERS if differs else LINE, ends or (value, value)
    bars = {"array": [high - value], "arrayminus": [value - low], "color": colour, "width": 4}
    marker = {"color": colour, "size": 11}
    return go.Scatter(x=[value], y=[row], mode="markers", marker=marker, error_x=bars)
