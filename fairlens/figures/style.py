"""Colours, layouts, axes and labels that figures share. They suit light and dark pages alike."""

import html
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike, NDArray
from plotly.subplots import make_subplots

from fairlens.edits.identity import ModelInfo
from fairlens.edits.neurons import Head, Neuron, parse_neurons
from fairlens.figures.markup import category_name
from fairlens.locate.ranking import Grid

# Low values let the page show through, so higher means stronger on a light and a dark one alike.
COLOUR_SCALE = [[0, "rgba(13,148,136,0.04)"], [0.5, "rgba(13,148,136,0.4)"], [1, "rgb(13,148,136)"]]
DOT_COLOURS = [[0, "rgba(13,148,136,0.35)"], COLOUR_SCALE[-1]]
# From purple to teal, which all kinds of colour vision tell apart.
DIVERGING = [[0, "rgb(147,92,214)"], [0.5, "rgba(128,138,150,0.06)"], COLOUR_SCALE[-1]]
PROMPT_COLOURS = "#1f8ad1", "#d55e00"
GREY, LINE = "rgba(128,138,150,0.8)", "#14958a"
PANEL_TITLE = {
    "xref": "x domain",
    "yref": "y domain",
    "x": 0,
    "y": 1,
    "yanchor": "bottom",
    "showarrow": False,
}
TOP_LEGEND = {"orientation": "h", "y": 1, "yanchor": "bottom"}
LOG_AXIS = {"type": "log", "dtick": 1, "exponentformat": "none"}

_AXIS = {"gridcolor": "rgba(128,138,150,0.2)", "zeroline": False, "automargin": True, "ticks": ""}
_MARGIN = {"l": 10, "r": 10, "t": 12, "b": 10}
_LAYOUT = {
    "template": "none",
    "paper_bgcolor": "rgba(0,0,0,0)",
    "plot_bgcolor": "rgba(0,0,0,0)",
    "margin": _MARGIN,
    "showlegend": False,
    "hovermode": "closest",
    "selectdirection": "d",
}


@dataclass(frozen=True)
class NeuronValues:
    """A named score for every neuron, as [layer, neuron], and the scale to draw it on.

    A `logarithmic` scale is for scores in which a few neurons dwarf the rest.
    """

    name: str
    values: Grid
    logarithmic: bool

    @property
    def floor(self) -> float:
        """The least value drawn, since a logarithmic scale has no place for zero."""
        positive = self.values[self.values > 0]
        return float(positive.min()) if positive.size else 1e-9

    @property
    def drawable(self) -> Grid:
        """The values, raised to `floor` if the scale is logarithmic."""
        return np.maximum(self.values, self.floor) if self.logarithmic else self.values

    @property
    def axis(self) -> dict[str, Any]:
        return titled(self.name, **(LOG_AXIS if self.logarithmic else {}))

    def position(self, values: NDArray[Any]) -> NDArray[Any]:
        """Where values fall along this measure's scale."""
        return np.log10(np.maximum(values, self.floor)) if self.logarithmic else values

    def colour_bar(self, values: NDArray[Any], label: str = "{:g}") -> dict[str, Any]:
        """A colour bar for the `position`s of these values, labelled with the values themselves."""
        if not self.logarithmic:
            return colour_bar(self.name)
        low, high = float(self.position(values).min()), float(self.position(values).max())
        steps = (1,) if high - low > 3 else (1, 3) if high - low > 1.5 else (1, 2, 3, 5, 7)
        powers = range(math.floor(low), math.ceil(high) + 1)
        ticks = [step * 10.0**power for power in powers for step in steps]
        labels = [label.format(tick) for tick in ticks]
        return colour_bar(self.name, tickvals=np.log10(ticks).tolist(), ticktext=labels)


def colour_bar(title: str = "", **settings: Any) -> dict[str, Any]:
    bar = {"thickness": 10, "outlinewidth": 0, **settings}
    return bar | {"title": {"text": title, "side": "right"}} if title else bar


def literal(text: str, longest: int = 24) -> str:
    """Shorten and escape a user's text, so that Plotly does not read the label as markup."""
    return html.escape(text if len(text) <= longest else text[: longest - 1] + "…", quote=False)


def token_label(text: str) -> str:
    """A token as a label, with its spaces and line breaks made visible."""
    return literal(text.replace(" ", "·").replace("\n", "↵") or "…", 14)


def category_labels(names: Sequence[str]) -> dict[str, str]:
    """Each category's short name, unless another category already has that name."""
    return {name: name if category_name(name) in names else category_name(name) for name in names}


def pickable(neurons: Sequence[Neuron | Head], what: str, texts: ArrayLike) -> dict[str, Any]:
    """Settings for a scatter trace whose points can be picked on the page.

    The page's script makes the tooltips itself, from each unit's name, `what` is measured and its
    value in `texts`.
    """
    # Plotly checks a list item by item, and takes an array whole.
    names = np.array([str(neuron) for neuron in neurons], dtype=str)
    return {
        "customdata": names,
        "meta": what,
        "text": texts,
        "hoverinfo": "skip",
        "mode": "markers",
    }


def naming_experts(fig: go.Figure, model: ModelInfo) -> go.Figure:
    """Rename the figure's pickable neurons as a mixture of experts names them, such as 3:e5:17."""
    for trace in fig.data if model.has_experts else ():
        if trace.customdata is not None:
            neurons = (neuron for name in trace.customdata for neuron in parse_neurons(name))
            trace.customdata = np.array([neuron.name_in(model) for neuron in neurons], dtype=str)
    return fig


def selected_marks(neurons: Sequence[Neuron], x: Iterable[float], y: Iterable[float]) -> go.Scatter:
    """Diamonds that mark the selected neurons, at these coordinates."""
    # Many marks are smaller, or they would hide the scores that they stand on.
    size = 9 if len(neurons) <= 30 else 7 if len(neurons) <= 80 else 4.5
    outline = {"color": "#111", "width": size / 6}
    return go.Scatter(
        x=[*map(float, x)],
        y=[*map(float, y)],
        name="selected",
        marker={"symbol": "diamond", "size": size, "color": "white", "line": outline},
        unselected={"marker": {"opacity": 1}},
        cliponaxis=False,
        **pickable(neurons, "Selected", ""),
    )


def figure(
    traces: list[Any], *, x: dict[str, Any], y: dict[str, Any], view: str = "", drag: str = "zoom"
) -> go.Figure:
    """A figure of one plot, with these settings for its axes.

    The zoom survives a redraw for as long as `view` is given and stays the same.
    """
    axes = {"xaxis": {**_AXIS, **x}, "yaxis": {**_AXIS, **y}}
    return go.Figure(traces, {**_LAYOUT, **axes, "dragmode": drag, "uirevision": view or None})


def panels(
    rows: int,
    columns: int,
    *,
    titles: Sequence[str] = (),
    share_y: str | bool = False,
    gap: float = 0.03,
    row_gap: float = 0.05,
) -> go.Figure:
    """An empty grid of plots, with a title over each column."""
    grid = make_subplots(
        rows,
        columns,
        shared_yaxes=share_y,
        column_titles=list(titles),
        horizontal_spacing=gap,
        vertical_spacing=row_gap,
        figure=go.Figure(layout={**_LAYOUT, "margin": {**_MARGIN, "t": 32}}),
    )
    return grid.update_xaxes(_AXIS).update_yaxes(_AXIS).update_annotations(font_size=13)


def titled(text: str, **settings: Any) -> dict[str, Any]:
    """Settings for an axis with this title."""
    return {"title": {"text": text, "standoff": 6}, **settings}


def layer_axis(layers: int) -> dict[str, Any]:
    step = 5 if layers > 12 else 1
    return titled("Layer", range=[-0.5, layers - 0.5], dtick=step, showgrid=False)


def label_axis(labels: Sequence[str], **settings: Any) -> dict[str, Any]:
    """Settings for an axis that has these labels at 0, 1, 2 and so on."""
    return {"tickvals": list(range(len(labels))), "ticktext": labels, "showgrid": False, **settings}


def row_axis(labels: Sequence[str]) -> dict[str, Any]:
    """Settings for a y axis whose labels run from the top down."""
    return label_axis(labels, autorange="reversed", ticklabelstandoff=4)
