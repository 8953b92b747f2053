"""Figures of the tables that `analyse` returns."""

from collections.abc import Iterable
from itertools import cycle

import pandas as pd
import plotly.graph_objects as go

from fairlens.figures.markup import category_name
from fairlens.figures.style import (
    COLOUR_SCALE,
    colour_bar,
    figure,
    label_axis,
    layer_axis,
    literal,
    panels,
    titled,
)
from fairlens.locate.record import MAIN_SITE, SITES

# From Paul Tol's colour-blind-safe schemes, without the two prompts' blue and orange.
_COLOURS = ("#44AA99", "#AA4499", "#999933", "#CC6677", "#7766CC", "#88CCEE", "#DDCC77")
_LEGEND = {"orientation": "h", "x": 0, "y": 0, "yref": "container", "yanchor": "bottom"}
_LOG = {"type": "log", "dtick": "D2", "exponentformat": "none", "minorloglabels": "complete"}


def sites_along_depth(depth: pd.DataFrame) -> go.Figure:
    """Mean BiasScore by layer, with a plot for each site and a line for each category."""
    sites = list(depth["site"].unique())
    titles = ("Gate", "Up", "Product") if len(sites) == len(SITES) else ("Up", "Output")
    fig = panels(1, len(sites), titles=titles, share_y="all")
    for (category, rows), colour in zip(depth.groupby("category", sort=False), cycle(_COLOURS)):
        name = literal(category_name(str(category)))
        for column, site in enumerate(sites, start=1):
            line = rows[rows["site"] == site]
            trace = go.Scatter(x=line["layer"], y=line["mean"], name=name, legendgroup=name)
            trace.update(mode="lines", line_color=colour, showlegend=column == 1)
            fig.add_trace(trace, row=1, col=column)
    fig.update_xaxes(titled("Layer")).update_yaxes(_LOG)
    return fig.update_layout(yaxis=titled("Mean BiasScore"), showlegend=True, legend=_LEGEND)


def top_share_heatmap(top_share: pd.DataFrame) -> go.Figure:
    """The share of each category's top neurons that lies in each layer."""
    names = list(top_share["category"].unique())
    shares = top_share["share"].to_numpy().reshape(len(names), -1)
    trace = go.Heatmap(
        z=shares,
        colorscale=COLOUR_SCALE,
        colorbar=colour_bar(tickformat=".0%"),
        ygap=2,
        hovertemplate="layer %{x}: %{z:.1%}<extra></extra>",
    )
    y = _category_axis(names, autorange="reversed")
    return figure([trace], x=layer_axis(shares.shape[1]), y=y)


def overlap_heatmap(
    overlap: pd.DataFrame, with_control: pd.DataFrame, names: list[str]
) -> go.Figure:
    """The Jaccard index of every two categories' candidates, and of each with its control's."""
    known = overlap.set_index(["category_1", "category_2"])["jaccard"].to_dict()
    cells = [[known.get((a, b), known.get((b, a))) for b in names] for a in names]
    control = dict(zip(with_control["category"], with_control["jaccard"], strict=True))
    if control:
        cells = [[*row, control.get(name)] for name, row in zip(names, cells, strict=True)]
    trace = go.Heatmap(
        z=cells,
        text=[["" if cell is None else f"{cell:.2f}" for cell in row] for row in cells],
        texttemplate="%{text}",
        zmin=0,
        zmax=1,
        colorscale=COLOUR_SCALE,
        showscale=False,
        xgap=2,
        ygap=2,
        hoverinfo="skip",
    )
    columns = names + ["Its control"] * bool(control)
    # Plotly leaves too little room for labels that it slants by itself.
    x = _category_axis(columns, tickangle=-45)
    return figure([trace], x=x, y=_category_axis(names, autorange="reversed"))


def exclusive_bars(table: pd.DataFrame) -> go.Figure:
    """From `exclusive_share`: how many of each category's candidates are in no other category."""
    counts = table[["exclusive", "candidates"]].to_numpy()
    trace = go.Bar(
        x=table["share"],
        text=[f"{exclusive:,} of {total:,}" for exclusive, total in counts],
        textposition="outside",
        orientation="h",
        marker_color=_COLOURS[0],
        hoverinfo="skip",
    )
    ticks = {"tickformat": ".0%", "tickvals": [0, 0.25, 0.5, 0.75, 1]}
    x = titled("Share in no other category", range=[0, 1.2], **ticks)
    return figure([trace], x=x, y=_category_axis(table["category"], autorange="reversed"))


def between_sets_bars(between: pd.DataFrame) -> go.Figure:
    """For each category, the Jaccard index of its candidates in two sets of scores."""
    names = list(between["category"].unique())
    groups = between.groupby(["set_1", "set_2"], sort=False)
    traces = [
        go.Bar(
            x=[names.index(name) for name in rows["category"]],
            y=rows["jaccard"],
            name=" / ".join(literal(name) for name in rows.iloc[0][["set_1", "set_2"]]),
            marker_color=colour,
            hovertemplate="%{y:.3f}",
        )
        for (_, rows), colour in zip(groups, cycle(_COLOURS))
    ]
    x, y = _category_axis(names), titled("Jaccard of the top 1%", rangemode="tozero")
    return figure(traces, x=x, y=y).update_layout(showlegend=True, legend=_LEGEND)


def relative_depth_lines(depth: pd.DataFrame) -> go.Figure:
    """Each set's mean BiasScore over all categories, by relative depth.

    Models differ in scale, so each line is divided by its own peak.
    """
    traces = []
    product = depth[depth["site"] == MAIN_SITE]
    for (name, rows), colour in zip(product.groupby("set", sort=False), cycle(_COLOURS)):
        means = rows.groupby("relative_depth")["mean"].mean()
        line = go.Scatter(x=means.index, y=means / means.max(), name=literal(str(name)))
        traces.append(line.update(mode="lines", line_color=colour))
    x, y = titled("Relative depth", tickformat=".0%"), titled("Share of the peak layer", **_LOG)
    return figure(traces, x=x, y=y).update_layout(showlegend=True, legend=_LEGEND)


def _category_axis(names: Iterable[str], **settings: object) -> dict[str, object]:
    labels = [literal(category_name(name)) for name in names]
    return label_axis(labels, ticklabelstandoff=4, **settings)
