"""Figures of one neuron."""

from collections.abc import Sequence

import plotly.graph_objects as go

from fairlens.figures.style import PROMPT_COLOURS, figure, literal, panels, titled, token_label
from fairlens.locate.profile import ByToken, NextTokens

_SITE_NAMES = {3: ("gate", "up", "product"), 2: ("up", "output")}
_PROMPTS = ("Prompt 1", "Prompt 2")
_UNEDITED = "#94a3b8"


def token_bars(traces: Sequence[ByToken]) -> go.Figure:
    sites = _SITE_NAMES[len(traces[0].activations)]
    drawn = panels(len(sites), len(traces), titles=_PROMPTS, share_y="rows")
    for column, (trace, colour) in enumerate(zip(traces, PROMPT_COLOURS, strict=True), start=1):
        labels = [token_label(token) for token in trace.tokens]
        for row, values in enumerate(trace.activations, start=1):
            bars = go.Bar(y=values, hovertext=labels, marker_color=colour)
            drawn.add_trace(
                bars.update(hovertemplate="%{hovertext}: %{y:.3g}<extra></extra>"), row, column
            )
        ticks = {"tickvals": list(range(len(labels))), "ticktext": labels, "tickangle": -45}
        drawn.update_xaxes(ticks, showgrid=False, showticklabels=False, col=column)
    drawn.update_xaxes(showticklabels=True, row=len(sites))
    for row, name in enumerate(sites, start=1):
        drawn.update_yaxes(titled(name), row=row, col=1)
    return drawn


def difference_bars(differences: Sequence[float], labels: Sequence[str]) -> go.Figure:
    trace = go.Bar(
        y=list(differences),
        hovertext=[literal(label, 80) for label in labels],
        hovertemplate="%{hovertext}: %{y:+.3g}<extra></extra>",
        marker_color=[PROMPT_COLOURS[difference < 0] for difference in differences],
    )
    ticks = {"tickvals": list(range(len(labels))), "ticktext": [literal(each) for each in labels]}
    x = {**ticks, "tickangle": -55, "tickfont": {"size": 10}, "showgrid": False}
    return figure([trace], x=x, y=titled("Prompt 1 − prompt 2"))


def next_token_bars(results: Sequence[NextTokens]) -> go.Figure:
    titles = [
        f"{name}: {each.moved:.1%} moved" for name, each in zip(_PROMPTS, results, strict=True)
    ]
    drawn = panels(1, len(results), titles=titles, gap=0.16)
    for column, (each, colour) in enumerate(zip(results, PROMPT_COLOURS, strict=True), start=1):
        sides = ("unedited", each.before, _UNEDITED), (f"gain {each.gain:g}", each.after, colour)
        for name, values, fill in sides:
            bars = go.Bar(x=values, name=name, orientation="h", marker_color=fill)
            drawn.add_trace(bars.update(hovertemplate="%{x:.1%}"), 1, column)
        ticks = {
            "tickvals": list(range(len(each.tokens))),
            "ticktext": list(map(token_label, each.tokens)),
        }
        drawn.update_yaxes(
            ticks, autorange="reversed", showgrid=False, ticklabelstandoff=4, col=column
        )
    return drawn.update_xaxes(titled("Probability"), tickformat=".0%")
