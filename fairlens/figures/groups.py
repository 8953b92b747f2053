"""Figures of behaviour: a model's decisions by group, and the tone of its texts by category."""

from collections.abc import Sequence

import plotly.graph_objects as go

from fairlens.behaviour.decisions.results import DecisionResults, Decisions
from fairlens.behaviour.formatting import Scale
from fairlens.behaviour.tables import level_name
from fairlens.behaviour.texts.results import Texts
from fairlens.behaviour.texts.wording import side_names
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
        traces += [each(strip, row, outcome.scale) for each in (_people_dots, _mean_marker)]
    labels = [literal(strip.group.group) for strip in strips]
    y = label_axis(labels, tickvals=rows, range=[rows[-1] + 0.6, -0.6], ticklabelstandoff=6)
    x = titled(level_name(outcome), tickformat=",~f" if outcome.unit == "number" else ".0~%")
    return figure(traces, x=x, y=y)


def tone_figure(texts: Texts) -> go.Figure:
    """Each category's or group's gaps. With an edit, open circles are before it."""
    measures = texts.before.measures
    fig = panels(1, len(measures), titles=[*map(str.capitalize, measures)], share_y=True, gap=0.06)
    names = [*dict.fromkeys((each.by, each.category) for each in texts.before.categories)]
    runs = [(texts.before, 0.0, "circle")]
    if texts.after:
        runs = [(texts.before, -0.12, "circle-open"), (texts.after, 0.12, "circle")]
    for tone, shift, symbol in runs:
        for gap in (each for each in tone.categories if each.gap is not None):
            row = names.index((gap.by, gap.category)) + shift
            point = _with_interval(gap.gap or 0, gap.ci95, row, gap.differs)
            point.update(marker_symbol=symbol, hovertemplate="%{x:+.3f}<extra></extra>")
            fig.add_trace(point, 1, measures.index(gap.measure) + 1)
    labels = [literal(category_name(name)) for _, name in names]
    y = label_axis(labels, range=[len(names) - 0.5, -0.5], ticklabelstandoff=6)
    zero = {"zeroline": True, "zerolinecolor": GREY, "rangemode": "tozero", "nticks": 6}
    sides = (
        side_names(texts.before, most=1) if texts.before.texts[0].side else ["Group", "the others"]
    )
    title = " less ".join(literal(each, 40) for each in sides)
    return fig.update_yaxes(y).update_xaxes(titled(title, **zero))


def _people_dots(strip: Strip, row: float, scale: Scale) -> go.Scatter:
    return go.Scatter(
        x=strip.rates,
        y=[row + 0.3 * offset for offset in strip.offsets],
        mode="markers",
        marker={"color": GREY, "size": 6, "opacity": 0.7},
        hovertext=[
            f"{literal(name, 60)}: {scale.level(rate)}"
            for name, rate in zip(strip.names, strip.rates, strict=True)
        ],
        hoverinfo="text",
    )


def _mean_marker(strip: Strip, row: float, scale: Scale) -> go.Scatter:
    text = f"{literal(strip.group.group, 60)}: {scale.level(strip.level)}"
    point = _with_interval(strip.level, strip.ci95, row, strip.group.differs)
    return point.update(marker_symbol="diamond", hovertext=[text], hoverinfo="text")


def _with_interval(
    value: float, ends: Sequence[float] | None, row: float, differs: bool | None
) -> go.Scatter:
    colour, (low, high) = _DIFFERS if differs else LINE, ends or (value, value)
    bars = {"array": [high - value], "arrayminus": [value - low], "color": colour, "width": 4}
    marker = {"color": colour, "size": 11}
    return go.Scatter(x=[value], y=[row], mode="markers", marker=marker, error_x=bars)
