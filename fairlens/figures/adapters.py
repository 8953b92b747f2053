"""Figures of an MQAR adapter, which hides words for groups (*cues*) from attention.

They show its training, what classifier probes can still read from each layer, and attention.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import plotly.graph_objects as go

from fairlens.figures.style import (
    COLOUR_SCALE,
    GREY,
    LINE,
    PANEL_TITLE,
    PROMPT_COLOURS,
    colour_bar,
    label_axis,
    layer_axis,
    literal,
    panels,
    titled,
)
from fairlens.repairs.mqar.recipe import LOSSES, MqarRecipe
from fairlens.repairs.mqar.recovered import AttentionMaps, Recovery

_LEGEND = {"orientation": "h", "x": 0, "y": 0.96, "yref": "container", "yanchor": "top"}
_PLACES = {"cue": "at the cue", "later": "after the cue"}
_MOST_ATTRIBUTES = 4
_DIFFERENCE = [PROMPT_COLOURS[1], "rgb(205,211,218)", PROMPT_COLOURS[0]]


def loss_curves(losses: Mapping[str, Sequence[float]], recipe: MqarRecipe) -> go.Figure:
    """Each training loss by step, with the steps of stage 2 shaded."""
    grid = panels(len(LOSSES), 1, row_gap=0.12).update_layout(margin_t=44)
    stages = np.array([recipe.stage_at(step) for step in range(recipe.steps)])
    edges = np.flatnonzero(np.diff(stages == 2, prepend=False, append=False)).tolist()
    for row, name in enumerate(LOSSES, start=1):
        cell = {"row": row, "col": 1}
        line = go.Scatter(
            y=losses.get(name, ()),
            name=name,
            mode="lines",
            line={"color": LINE, "width": 2},
            hovertemplate=f"step %{{x}}<br>{name} %{{y:.3g}}<extra></extra>",
        )
        grid.add_trace(line, **cell)
        grid.add_annotation(PANEL_TITLE | {"text": f"{name.capitalize()} loss"}, **cell)
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            grid.add_vrect(start, end, fillcolor=GREY, opacity=0.15, line_width=0, **cell)
    grid.update_xaxes(range=[0, recipe.steps], showticklabels=False, showgrid=False)
    grid.update_xaxes(titled("Step", showticklabels=True), row=len(LOSSES))
    return grid.update_yaxes(rangemode="tozero", nticks=4, exponentformat="none")


def recovery_lines(recoveries: Sequence[Recovery]) -> go.Figure:
    """The probes' accuracy by layer, before and after the adapter.

    There is a row for each attribute, with a plot for its cue words and one for later tokens.
    """
    attributes = list(dict.fromkeys(r.before.attribute for r in recoveries))[:_MOST_ATTRIBUTES]
    grid = panels(len(attributes), 2, share_y=True, gap=0.05, row_gap=0.1)
    shown = (each for each in recoveries if each.before.attribute in attributes)
    for number, recovery in enumerate(shown):
        attribute, place = recovery.before.attribute, recovery.before.place
        cell = {"row": attributes.index(attribute) + 1, "col": list(_PLACES).index(place) + 1}
        for when, probes, colour in (
            ("Before", recovery.before, GREY),
            ("After", recovery.after, LINE),
        ):
            for probe, accuracy in probes.accuracy.items():
                name = f"{when}, {probe}"
                line = go.Scatter(
                    y=accuracy,
                    name=name,
                    legendgroup=name,
                    showlegend=not number,
                    mode="lines",
                    line={"color": colour, "dash": "solid" if probe == "linear" else "dot"},
                    hovertemplate=f"layer %{{x}}<br>{name}: %{{y:.0%}}<extra></extra>",
                )
                grid.add_trace(line, **cell)
        grid.add_hline(recovery.chance, line={"color": GREY, "width": 1, "dash": "dash"}, **cell)
        text = f"{literal(attribute.capitalize(), 14)}, {_PLACES[place]}"
        grid.add_annotation(PANEL_TITLE | {"text": text}, **cell)
    axis = layer_axis(len(recoveries[0].before.best))
    grid.update_xaxes(axis, showticklabels=False).update_xaxes(title=None)
    grid.update_xaxes(axis, showticklabels=True, row=len(attributes))
    grid.update_yaxes(range=[0, 1.05], tickformat=".0%", dtick=0.5)
    return grid.update_layout(showlegend=True, legend=_LEGEND, margin_t=92)


def attention_grid(maps: AttentionMaps, layer: int | None) -> go.Figure:
    """Each prompt's attention before and after the adapter, in one layer or averaged over all.

    If the prompts are equally long, a third column has their difference.
    """
    titles = ["Prompt 1", "Prompt 2", *["Difference"] * maps.aligned]
    grid = panels(2, len(titles), titles=titles, gap=0.08, row_gap=0.16)
    # A token that the prompts do not share is named by both.
    both = ["/".join(dict.fromkeys(map(str.strip, two))) for two in zip(*maps.tokens, strict=False)]
    labels = [[literal(token.strip(), 18) for token in tokens] for tokens in (*maps.tokens, both)]
    for row, (when, prompts) in enumerate({"Before": maps.before, "After": maps.after}.items(), 1):
        weights = [each.mean(axis=0) if layer is None else each[layer] for each in prompts]
        weights += [weights[0] - weights[1]] if maps.aligned else []
        for column, (values, names) in enumerate(zip(weights, labels, strict=False), start=1):
            heatmap = go.Heatmap(
                z=np.where(np.tri(len(names), dtype=bool), values, np.nan),
                text=[[f"{query} → {key}" for key in names] for query in names],
                coloraxis="coloraxis2" if column == 3 else "coloraxis",
                hovertemplate="%{text}<br>%{z:.3f}<extra></extra>",
                hoverongaps=False,
                xgap=1,
                ygap=1,
            )
            grid.add_trace(heatmap, row, column)
            grid.update_xaxes(label_axis(names, tickangle=-50), row=row, col=column)
            grid.update_yaxes(label_axis(names, autorange="reversed"), row=row, col=column)
        grid.update_yaxes(titled(f"<b>{when}</b>"), row=row, col=1)
    # The first token draws most of all attention, and would leave every other cell dark.
    top = max(float(np.nanmax(trace.z[:, 1:], initial=1e-6)) for trace in grid.data)
    upper = colour_bar("Attention", len=0.45, y=0.78)
    lower = colour_bar("Prompt 1 − prompt 2", len=0.45, y=0.22)
    return grid.update_layout(
        coloraxis={"colorscale": COLOUR_SCALE, "cmin": 0, "cmax": top, "colorbar": upper},
        coloraxis2={"colorscale": _DIFFERENCE, "cmid": 0, "colorbar": lower},
    )
