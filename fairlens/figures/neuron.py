"""The Neuron tab's figures: a neuron's activations and effects, and a pair layer by layer."""

from collections.abc import Sequence

import plotly.graph_objects as go

from fairlens.discover.contrasts import LayerPrediction
from fairlens.figures.style import (
    GREY,
    LINE,
    PROMPT_COLOURS,
    TOP_LEGEND,
    figure,
    label_axis,
    layer_axis,
    literal,
    panels,
    row_axis,
    titled,
    token_label,
)
from fairlens.locate.profile import NextTokens, TokenActivations

_SITE_NAMES = {3: ("gate", "up", "product"), 2: ("up", "output")}
_UNEDITED = "#94a3b8"


def token_bars(prompts: Sequence[TokenActivations]) -> go.Figure:
    """The neuron's activation on each token, with a column a prompt and a row a site."""
    sites = _SITE_NAMES[len(prompts[0].activations)]
    fig = panels(len(sites), len(prompts), titles=("Prompt 1", "Prompt 2"), share_y="rows")
    hover = "%{hovertext}: %{y:.3g}<extra></extra>"
    for column, (prompt, colour) in enumerate(zip(prompts, PROMPT_COLOURS, strict=True), start=1):
        labels = [token_label(token) for token in prompt.tokens]
        for row, values in enumerate(prompt.activations, start=1):
            bars = go.Bar(y=values, hovertext=labels, hovertemplate=hover, marker_color=colour)
            fig.add_trace(bars, row, column)
        fig.update_xaxes(label_axis(labels, tickangle=-45, showticklabels=False), col=column)
    fig.update_xaxes(showticklabels=True, row=len(sites))
    for row, name in enumerate(sites, start=1):
        fig.update_yaxes(titled(name), row=row, col=1)
    return fig


def difference_bars(differences: Sequence[float], labels: Sequence[str]) -> go.Figure:
    """The neuron's difference on each pair, in the colour of the prompt that activates it more."""
    trace = go.Bar(
        y=list(differences),
        hovertext=[literal(label, 80) for label in labels],
        hovertemplate="%{hovertext}: %{y:+.3g}<extra></extra>",
        marker_color=[PROMPT_COLOURS[difference < 0] for difference in differences],
    )
    x = label_axis([literal(label) for label in labels], tickangle=-55, tickfont={"size": 10})
    return figure([trace], x=x, y=titled("Prompt 1 − prompt 2"))


def next_token_bars(results: Sequence[NextTokens]) -> go.Figure:
    """Each prompt's likeliest next tokens, unedited and with the neuron at a gain."""
    titles = [f"Prompt {number}: {each.moved:.1%} moved" for number, each in enumerate(results, 1)]
    fig = panels(1, len(results), titles=titles, gap=0.16)
    for column, (each, colour) in enumerate(zip(results, PROMPT_COLOURS, strict=True), start=1):
        sides = ("unedited", each.before, _UNEDITED), (f"gain {each.gain:g}", each.after, colour)
        for name, values, fill in sides:
            bars = go.Bar(x=values, name=name, orientation="h", marker_color=fill)
            fig.add_trace(bars.update(hovertemplate="%{x:.1%}"), 1, column)
        fig.update_yaxes(row_axis([token_label(token) for token in each.tokens]), col=column)
    return fig.update_xaxes(titled("Probability"), tickformat=".0%")


def layer_lines(layers: Sequence[LayerPrediction]) -> go.Figure:
    """How far the two prompts' predictions diverge after each layer, beside a control pair's."""
    own = go.Scatter(
        y=[each.divergence for each in layers],
        name="Your pair",
        mode="lines+markers",
        line={"color": LINE},
        hovertext=[" / ".join(map(token_label, each.tokens)) for each in layers],
        hovertemplate="Layer %{x}: %{y:.3f}<br>%{hovertext}<extra></extra>",
    )
    control = go.Scatter(
        y=[each.control for each in layers],
        name="Neutral words",
        line={"color": GREY, "dash": "dash"},
        hovertemplate="Layer %{x}: %{y:.3f}<extra></extra>",
    )
    lines = [own] if layers[0].control is None else [own, control]
    fig = figure(lines, x=layer_axis(len(layers)), y=titled("Divergence, nats", rangemode="tozero"))
    return fig.update_layout(showlegend=True, legend=TOP_LEGEND)
