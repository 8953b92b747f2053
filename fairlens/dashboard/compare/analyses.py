"""The figures and tables of `fairlens.analyse`, within one set of scores and between several."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial

import pandas as pd
import plotly.graph_objects as go

from fairlens.dashboard.compare.sets import focused_set
from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.view.scores import score_set, score_sets
from fairlens.dashboard.view.view import NotYetError, View
from fairlens.edits.neurons import Neuron
from fairlens.figures import comparison
from fairlens.locate.analysis import analyse, table_bytes
from fairlens.locate.scores import Scores
from fairlens.pairs.pair import pair_file_bytes

section = Section("compare")

Tables = dict[str, pd.DataFrame]
# Named scores, and how many top neurons to take.
Inputs = tuple[tuple[tuple[str, Scores], ...], int]

_TOPS = (10, 40, 200, 1000)
_EXCLUSIVE_SHOWN = 6
_DOWNLOADS = {
    "depth": "Means by layer",
    "peaks": "Peak layers",
    "top_share": "Top K by layer",
    "overlap": "Overlap of categories",
    "control_overlap": "Overlap with controls",
    "between_sets": "Overlap of sets",
    "exclusive": "Exclusive neurons",
    "exclusive_share": "Exclusive shares",
    "control_pairs": "Control pairs",
}

section.simple_panel("compared-top", tops={top: f"{top:,}" for top in _TOPS})
section.simple_panel("compare-downloads", tables=_DOWNLOADS)


@section.figure("sites")
def _sites(view: View) -> Drawing:
    return partial(_draw, comparison.sites_along_depth, "depth", _within(view))


@section.figure("top-share")
def _top_share(view: View) -> Drawing:
    return partial(_draw, comparison.top_share_heatmap, "top_share", _within(view))


@section.figure("overlap")
def _overlap(view: View) -> Drawing:
    return partial(_draw_overlap, _within(view))


@section.figure("exclusive-share")
def _exclusive_share(view: View) -> Drawing:
    return partial(_draw, comparison.exclusive_bars, "exclusive_share", _within(view))


@section.figure("between-sets")
def _between_sets(view: View) -> Drawing:
    if _analysis(inputs := _between(view))["between_sets"].empty:
        raise NotYetError("Tick two sets of one model that share a category.")
    return partial(_draw, comparison.between_sets_bars, "between_sets", inputs)


@section.figure("relative-depth")
def _relative_depth(view: View) -> Drawing:
    if not (inputs := _between(view))[0]:
        raise NotYetError("Tick a set.")
    return partial(_draw, comparison.relative_depth_lines, "depth", inputs)


@section.panel("peaks")
def _peaks(view: View) -> dict[str, object]:
    tables, scores = _analysis(_within(view)), score_set(view, focused_set(view))
    last = tables["top_share"][tables["top_share"]["layer"] == scores.model.layers - 1]
    control = tables["control_overlap"].set_index("category")
    return {
        "scores": scores,
        "peaks": tables["peaks"].groupby("category", sort=False)["peak_layer"].agg(list).to_dict(),
        "in_last": dict(zip(last["category"], last["share"], strict=True)),
        "in_control": (control["shared"] / control["top"]).to_dict(),
    }


@section.panel("exclusive")
def _exclusive(view: View) -> dict[str, object]:
    table = _analysis(_within(view))["exclusive"]
    model = score_set(view, focused_set(view)).model
    groups = {}
    for category, rows in table.groupby("category", sort=False):
        highest = rows[["layer", "neuron"]].to_numpy()[:_EXCLUSIVE_SHOWN]
        groups[category] = [Neuron(*each).name_in(model) for each in highest]
    return {"groups": groups}


@section.panel("compared-sets")
def _compared(view: View) -> dict[str, object]:
    return {"names": list(score_sets(view)), "ticked": _ticked_sets(view)}


@section.action("save-analysis")
def _download(view: View, name: str) -> None:
    if name == "control_pairs":
        scores = score_set(view, focused_set(view))
        pairs = [pair for category in scores.categories for pair in scores.control_pairs(category)]
        data = pair_file_bytes(pairs, "csv")
    else:
        data = table_bytes(_analysis(_inputs(view, [focused_set(view), *_ticked_sets(view)]))[name])
    view.reply.downloads.append((f"{name}.csv", data))


def _ticked_sets(view: View) -> list[str]:
    return [name for name in score_sets(view) if name not in view.workspace.compare.unticked]


def _inputs(view: View, names: Iterable[str]) -> Inputs:
    sets = tuple((name, score_set(view, name)) for name in dict.fromkeys(names))
    sizes = (scores.model.total for _, scores in sets)
    return sets, min([view.workspace.compare.top, *sizes])


def _within(view: View) -> Inputs:
    return _inputs(view, [focused_set(view)])


def _between(view: View) -> Inputs:
    return _inputs(view, _ticked_sets(view))


@lru_cache(maxsize=16)
def _analysis(inputs: Inputs) -> Tables:
    sets, top = inputs
    return analyse(dict(sets), top=top)


def _draw(draw: Callable[[pd.DataFrame], go.Figure], table: str, inputs: Inputs) -> go.Figure:
    return draw(_analysis(inputs)[table])


def _draw_overlap(inputs: Inputs) -> go.Figure:
    tables = _analysis(inputs)
    names = list(tables["exclusive_share"]["category"])
    return comparison.overlap_heatmap(tables["overlap"], tables["control_overlap"], names)
