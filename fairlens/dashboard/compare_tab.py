"""The Compare tab: the paper's analyses, within one set of scores and between several."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any

import gradio as gr
import pandas as pd
import plotly.graph_objects as go

from fairlens.dashboard.components import heading, render
from fairlens.dashboard.held import Download
from fairlens.dashboard.neuron_tab import open_neuron
from fairlens.dashboard.page import Page
from fairlens.dashboard.score_sets import add_score_sets
from fairlens.dashboard.visit import Visit
from fairlens.figures import comparison
from fairlens.locate.analysis import TABLES, analyse, table_bytes
from fairlens.locate.scores import Scores
from fairlens.pairs.pair import pair_file_bytes

Tables = dict[str, pd.DataFrame]

_TOPS = (10, 40, 200, 1000)
_EXCLUSIVE_SHOWN = 6
_CONTROL_PAIRS = "control_pairs"


def add_compare_tab(page: Page) -> None:
    add_score_sets(page)
    within = partial(_figure, page, lambda visit: [visit.focus])
    between = partial(_figure, page, lambda visit: visit.compared)

    heading("", "Where the high scores are", "Along the depth of the model.")
    within(
        "sites",
        "Gate, up and product",
        "Each line is a category's mean BiasScore in each layer.",
        lambda tables: comparison.sites_along_depth(tables["depth"]),
    )
    top = gr.Radio(_TOPS, value=page.first.compared_top, label="K, the number of top neurons")
    with gr.Row(elem_classes="level"):
        within(
            "top-share",
            "Share of the top K in each layer",
            "Brighter layers hold more of the category's top K.",
            lambda tables: comparison.top_share_heatmap(tables["top_share"]),
        )
        with gr.Column(min_width=340, elem_classes="card"):
            page.html(_draw_peaks, _focus_inputs, elem_id="peaks")

    heading("", "What the categories share", "Each category's top 1% of neurons.")
    with gr.Row(elem_classes="level"):
        within(
            "overlap",
            "Jaccard overlap",
            "0 is no neuron in common and 1 is the same neurons. A category that overlaps with "
            "its control as much as with the others has found little of its own.",
            _overlap,
        )
        with gr.Column(min_width=340):
            within(
                "exclusive-share",
                "Exclusive neurons",
                "Longer bars are categories with more neurons to themselves.",
                lambda tables: comparison.exclusive_bars(tables["exclusive_share"]),
            )
            exclusive = page.html(_draw_exclusive, _focus_inputs, elem_id="exclusive")

    heading("", "Languages and models", "Neurons can be matched only within one model.")
    compared = page.show(partial(gr.CheckboxGroup, label="Scores to compare"), _compared_choices)
    with gr.Row(elem_classes="level"):
        between(
            "between-sets",
            "English against Spanish",
            "The overlap of any two ticked sets of one model, in the categories that both have.",
            lambda tables: _if_any(comparison.between_sets_bars, tables["between_sets"]),
        )
        between(
            "relative-depth",
            "Models on one depth axis",
            "Mean BiasScore over the categories, from the first layer to the last.",
            lambda tables: _if_any(comparison.relative_depth_lines, tables["depth"]),
        )
    with gr.Row(elem_classes="toolbar"):
        save = gr.Button("Download the table")
        table = gr.Dropdown([*TABLES, _CONTROL_PAIRS], label="Table", container=False)

    page.on([top.change], _set_top, [top], place="sets")
    page.on([compared.input], _set_compared, [compared], place="sets")
    page.on([save.click], _download, [table], place="sets")
    page.on_action([exclusive], _inspect, place="sets")


@lru_cache(maxsize=8)
def _analysis(sets: tuple[tuple[str, Scores], ...], top: int) -> Tables:
    return analyse(dict(sets), top=top)


def _inputs(visit: Visit, names: Iterable[str]) -> tuple[tuple[tuple[str, Scores], ...], int]:
    known = visit.score_sets
    sets = tuple((name, known[name]) for name in dict.fromkeys(names) if name in known)
    sizes = (scores.model.layers * scores.model.neurons for _, scores in sets)
    return sets, min([visit.compared_top, *sizes])


def _focus_inputs(visit: Visit) -> tuple[tuple[tuple[str, Scores], ...], int]:
    return _inputs(visit, [visit.focus])


def _figure(
    page: Page,
    names: Callable[[Visit], Iterable[str]],
    name: str,
    label: str,
    reading: str,
    draw: Callable[[Tables], go.Figure | None],
) -> None:
    def inputs(visit: Visit) -> Any:
        return _inputs(visit, names(visit))

    with gr.Column(min_width=340, elem_classes="card"):
        page.figure(name, label, reading, lambda visit: draw(_analysis(*inputs(visit))), inputs)


def _if_any(draw: Callable[[pd.DataFrame], go.Figure], table: pd.DataFrame) -> go.Figure | None:
    return None if table.empty else draw(table)


def _overlap(tables: Tables) -> go.Figure:
    names = list(tables["exclusive_share"]["category"])
    return comparison.overlap_heatmap(tables["overlap"], tables["control_overlap"], names)


def _draw_peaks(visit: Visit) -> str:
    tables, scores = _analysis(*_focus_inputs(visit)), visit.score_sets[visit.focus]
    last = tables["top_share"][tables["top_share"]["layer"] == scores.model.layers - 1]
    control = tables["control_overlap"]
    return render(
        "peaks",
        scores=scores,
        peaks=tables["peaks"].groupby("category", sort=False)["peak_layer"].agg(list).to_dict(),
        in_last=dict(zip(last["category"], last["share"], strict=True)),
        in_control=dict(zip(control["category"], control["shared"] / control["top"], strict=True)),
    )


def _draw_exclusive(visit: Visit) -> str:
    table = _analysis(*_focus_inputs(visit))["exclusive"]
    highest = table.groupby("category", sort=False).head(_EXCLUSIVE_SHOWN)
    groups = {
        name: rows.to_dict("records") for name, rows in highest.groupby("category", sort=False)
    }
    return render("exclusive", groups=groups)


def _compared_choices(visit: Visit) -> dict[str, Any]:
    names = list(visit.score_sets)
    return {"choices": names, "value": [name for name in visit.compared if name in names]}


def _set_top(visit: Visit, top: int) -> None:
    visit.compared_top = top


def _set_compared(visit: Visit, names: list[str]) -> None:
    visit.compared = tuple(names)


def _download(visit: Visit, name: str) -> None:
    if name == _CONTROL_PAIRS:
        scores = visit.score_sets[visit.focus]
        pairs = [pair for category in scores.categories for pair in scores.control_pairs(category)]
        data = pair_file_bytes(pairs, "csv")
    else:
        data = table_bytes(_analysis(*_inputs(visit, [visit.focus, *visit.compared]))[name])
    visit.download = Download(f"{name}.csv", data)


def _inspect(visit: Visit, action: str, value: str) -> None:
    neuron, _, category = value.partition(" ")
    visit.show_guest(visit.focus)
    visit.chosen_category = category
    open_neuron(visit, neuron)
