"""Figures of the tables that `analyse` returns."""

from itertools import cycle

import pandas as pd
import plotly.graph_objects as go

from fairlens.figures.markup import category_name
from fairlens.figures.style import COLOUR_SCALE, figure, layer_axis, literal, panels, titled
from fairlens.locate.record import SITES

# From Paul Tol's colour-blind-safe schemes, without the two prompts' blue and orange.
_COLOURS = ("#44AA99", "#AA4499", "#999933", "#CC6677", "#7766CC", "#88CCEE", "#DDCC77")
_LEGEND = {"orientation": "h", "x": 0, "y": 0, "yref": "container", "yanchor": "bottom"}
_SITE_NAMES = ("Gate", "Up", "Product")
_LOG = {"type": "log", "dtick": "D2", "exponentformat": "none", "minorloglabels": "complete"}


def sites_along_depth(depth: pd.DataFrame) -> go.Figure:
    sites = list(depth["site"].unique())
    titles = _SITE_NAMES if len(sites) == len(SITES) else ("Up", "Output")
    drawn = panels(1, len(sites), titles=titles, share_y="all")
    for (category, rows), colour in zip(depth.groupby("category", sort=False), cycle(_COLOURS)):
        name = literal(category_name(str(category)))
        for column, site in enumerate(sites, start=1):
            line = rows[rows["site"] == site]
            trace = go.Scatter(x=line["layer"], y=line["mean"], name=name, legendgroup=name)
            trace.update(mode="lines", line_color=colour, showlegend=column == 1)
            drawn.add_trace(trace, row=1, col=column)
    drawn.update_xaxes(titled("Layer")).update_yaxes(_LOG)
    return drawn.update_layout(yaxis=titled("Mean BiasScore"), showlegend=True, legend=_LEGEND)


def top_share_heatmap(top_share: pd.DataFrame) -> go.Figure:
    names = list(top_share["category"].unique())
    shares = top_share["share"].to_numpy().reshape(len(names), -1)
    trace = go.Heatmap(
        z=shares,
        colorscale=COLOUR_SCALE,
        colorbar={"tickformat": ".0%", "thickness": 10, "outlinewidth": 0},
        ygap=2,
        hovertemplate="layer %{x}: %{z:.1%}<extra></extra>",
    )
    return figure([trace], x=layer_axis(shares.shape[1]), y=_named(names, autorange="reversed"))


def overlap_heatmap(
    overlap: pd.DataFrame, with_control: pd.DataFrame, names: list[str]
) -> go.Figure:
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
    x = _named(columns, tickangle=-45)
    return figure([trace], x=x, y=_named(names, autorange="reversed"))


def exclusive_bars(exclusive_share: pd.DataFrame) -> go.Figure:
    trace = go.Bar(
        x=exclusive_share["share"],
        text=[
            f"{own:,} of {total:,}"
            for own, total in exclusive_share[["exclusive", "candidates"]].to_numpy()
        ],
        textposition="outside",
        orientation="h",
        marker_color=_COLOURS[0],
        hoverinfo="skip",
    )
    x = titled(
        "Share in no other category",
        tickformat=".0%",
        tickvals=[0, 0.25, 0.5, 0.75, 1],
        range=[0, 1.2],
    )
    return figure([trace], x=x, y=_named(list(exclusive_share["category"]), autorange="reversed"))


def between_sets_bars(between: pd.DataFrame) -> go.Figure:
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
    drawn = figure(traces, x=_named(names), y=titled("Jaccard of the top 1%", rangemode="tozero"))
    return drawn.update_layout(showlegend=True, legend=_LEGEND)


def relative_depth_lines(depth: pd.DataFrame) -> go.Figure:
    """Models differ in scale, so each line is its mean over categories, over its own peak."""
    traces = []
    product = depth[depth["site"] == SITES[-1]]
    for (name, rows), colour in zip(product.groupby("set", sort=False), cycle(_COLOURS)):
        means = rows.groupby("relative_depth")["mean"].mean()
        line = go.Scatter(x=means.index, y=means / means.max(), name=literal(str(name)))
        traces.append(line.update(mode="lines", line_color=colour))
    x, y = titled("Relative depth", tickformat=".0%"), titled("Share of the peak layer", **_LOG)
    return figure(traces, x=x, y=y).update_layout(showlegend=True, legend=_LEGEND)


def _named(names: list[str], **settings: object) -> dict[str, object]:
    labels = [literal(category_name(name)) for name in names]
    ticks = {"tickvals": list(range(len(names))), "ticktext": labels}
    return {**ticks, "showgrid": False, "ticklabelstandoff": 4, **settings}
