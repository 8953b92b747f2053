"""What every figure shares. The colours work on light and dark pages alike."""

import html
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray

from fairlens.locate.ranking import Grid

COLOUR_SCALE = "Viridis"

_GRID = "rgba(128, 138, 150, 0.2)"


@dataclass(frozen=True)
class Measure:
    """A number for every neuron. A few neurons dwarf the rest in a `logarithmic` one."""

    name: str
    values: Grid
    logarithmic: bool

    @property
    def floor(self) -> float:
        """The least value drawn, since a logarithmic scale has no place for zero."""
        positive = self.values[self.values > 0]
        return float(positive.min()) if positive.size else 1e-9

    def position(self, values: NDArray[Any]) -> NDArray[Any]:
        """Where values fall along this measure's scale."""
        return np.log10(np.maximum(values, self.floor)) if self.logarithmic else values

    def colour_bar(self, values: NDArray[Any], title: str | None = None) -> dict[str, Any]:
        bar = {"title": {"text": title or self.name, "side": "right"}, "thickness": 10}
        if not self.logarithmic:
            return {**bar, "outlinewidth": 0}
        low, high = float(self.position(values).min()), float(self.position(values).max())
        steps = (1,) if high - low > 3 else (1, 3) if high - low > 1.5 else (1, 2, 3, 5, 7)
        powers = range(math.floor(low), math.ceil(high) + 1)
        ticks = [step * 10.0**power for power in powers for step in steps]
        labels = [f"{tick:g}" for tick in ticks]
        return {**bar, "outlinewidth": 0, "tickvals": np.log10(ticks).tolist(), "ticktext": labels}


def literal(text: str, longest: int = 24) -> str:
    """A user's text as a label that Plotly will not read as markup."""
    return html.escape(text if len(text) <= longest else text[: longest - 1] + "…", quote=False)


def selected_marks(x: Iterable[float], y: Iterable[float]) -> go.Scatter:
    marker = {
        "symbol": "diamond",
        "size": 9,
        "color": "white",
        "line": {"color": "#111", "width": 1.6},
    }
    return go.Scatter(
        x=list(x),
        y=list(y),
        name="selected",
        mode="markers",
        marker=marker,
        unselected={"marker": {"opacity": 1}},
        hoverinfo="skip",
        cliponaxis=False,
    )


def figure(
    traces: list[Any], *, x: dict[str, Any], y: dict[str, Any], view: str, drag: str
) -> go.Figure:
    """The zoom survives a redraw for as long as `view` stays the same."""
    axis = {"gridcolor": _GRID, "zeroline": False, "automargin": True, "ticks": ""}
    layout = {
        "template": "none",
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "margin": {"l": 10, "r": 10, "t": 28, "b": 10},
        "showlegend": False,
        "hovermode": "closest",
        "dragmode": drag,
        "selectdirection": "d",
        "uirevision": view,
        "xaxis": {**axis, **x},
        "yaxis": {**axis, **y},
    }
    return go.Figure(traces, layout)


def titled(text: str, **settings: Any) -> dict[str, Any]:
    return {"title": {"text": text, "standoff": 6}, **settings}


def layer_axis(layers: int) -> dict[str, Any]:
    return titled(
        "Layer", range=[-0.5, layers - 0.5], dtick=5 if layers > 12 else 1, showgrid=False
    )
