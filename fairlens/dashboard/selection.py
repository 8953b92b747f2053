"""Explore, step 3: the selected neurons as one table."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from fairlens.dashboard.components import heading, render
from fairlens.dashboard.held import Download, Notice
from fairlens.dashboard.links import add_link
from fairlens.dashboard.neuron_tab import open_neuron
from fairlens.dashboard.page import Page
from fairlens.dashboard.uploads import add_upload
from fairlens.dashboard.visit import MAX_TOP, Visit
from fairlens.dashboard.work import adopt
from fairlens.edits.edit import NO_EDIT, Edit, edit_file_bytes
from fairlens.edits.neurons import Neuron, parse_neurons, require_within
from fairlens.edits.origin import BY_HAND, Origin
from fairlens.errors import FairLensError
from fairlens.jobs.limits import require_at_most
from fairlens.jobs.runner import Runner
from fairlens.locate.evidence import Evidence, weigh
from fairlens.storage.spreadsheets import Cell, rows_bytes

_ROWS_SHOWN = 200


def add_selection(page: Page) -> None:
    runner = page.runner
    heading(
        "3",
        "Select neurons",
        "Point at any figure, take the top of the ranking, or type. Each is zeroed until you set "
        "its gain.",
    )
    with gr.Row():
        with gr.Column(scale=1, min_width=340):
            top = page.show(
                partial(gr.Slider, 0, MAX_TOP, step=1, label="Top K", buttons=[]),
                lambda visit: {"value": visit.top},
                # Echoing each value back would drag the handle away from the hand on it.
                lambda visit: (visit.top == 0, visit.set_ups),
            )
            typed = page.show(
                partial(
                    gr.Textbox,
                    label="Neurons",
                    info="layer:neuron, then Enter",
                    max_lines=1,
                    elem_classes="sent-on-leaving",
                ),
                lambda visit: {"value": ", ".join(map(str, visit.selection))},
                # A needless redraw would overwrite what is being typed.
                lambda visit: visit.selection_inputs if visit.top else visit.picked,
            )
            with gr.Row(elem_classes="toolbar"):
                clear = gr.Button("Clear")
                as_table = gr.Button("Download CSV")
                as_edit = gr.Button("Download edit")
                load = add_upload(page, "Load an edit", runner.limits.file_bytes, place="selection")
            add_link(page)
            page.notices("selection")
        with gr.Column(scale=2, min_width=340):
            table = page.html(_draw, lambda visit: visit.selection_inputs, elem_id="selection")

    page.on([top.input], _take_top, [top], place="selection")
    page.on([typed.submit, typed.blur], partial(_type, runner), [typed], place="selection")
    page.on([clear.click], partial(_take_top, count=0), place="selection")
    page.on([as_table.click], _download_table, place="selection")
    page.on([as_edit.click], _download_edit, place="selection")
    page.on([load.upload], partial(_load, runner), [load], place="selection")
    page.on_action([table], partial(_act_on_row, runner), place="selection")


def point_at(
    runner: Runner, visit: Visit, action: str, value: dict[str, Any], shown: Sequence[str] = ()
) -> None:
    """A click adds or removes one neuron. A box or lasso replaces the selection, or adds to it.

    `shown` has the hashes of any other pairs that the figure was made from.
    """
    neurons, current = parse_neurons(" ".join(value["neurons"])), visit.selection
    if action == "click":
        clicked = neurons[0]
        neurons = [each for each in [*current, *neurons] if (each in current) != (each in neurons)]
    elif value["add"]:
        neurons = [*current, *neurons]
    _pick(runner, visit, neurons, shown)
    if action == "click":
        visit.inspected = clicked


def _load(runner: Runner, visit: Visit, path: str) -> None:
    adopt(runner, visit, edit := Edit.load(path))
    if edit.origin.category in visit.scores_by_category:
        visit.chosen_category = edit.origin.category
    visit.notify("selection", Notice(f"Loaded {Path(path).name}: {edit.description}."))


def _pick(
    runner: Runner, visit: Visit, neurons: Iterable[Neuron], shown: Sequence[str] = ()
) -> None:
    if (scores := visit.shown_scores) is None:
        raise FairLensError("There are no scores yet. Wait for them, or score a pair.")
    picked = tuple(dict.fromkeys(neurons))
    require_at_most(len(picked), runner.limits.neurons, "neurons")
    require_within(picked, scores.model)
    earlier = visit.edit
    ranked = scores.top(1, visit.category).origin
    gains, hashes, traced = earlier.gains, (*ranked.pair_hashes, *shown), ranked.traced
    origin = Origin(scores.model.name, scores.model.revision or None)
    if kept := gains.keys() & set(picked):
        hashes, traced = earlier.origin.pair_hashes + hashes, traced and earlier.origin.traced
        if any(gains[neuron] for neuron in kept):
            origin = _by_hand(earlier.origin)
    origin = replace(origin, pair_hashes=tuple(dict.fromkeys(hashes)), traced=traced)
    edit = Edit({each: gains.get(each, 0) for each in picked})
    visit.top, visit.picked = 0, edit.with_origin(origin)


def _set_gain(visit: Visit, name: str, typed: str) -> None:
    edit, [neuron] = visit.edit, parse_neurons(name)
    if re.fullmatch(r"\W*[1-9]\d*,\d{3}\s*", typed):
        raise FairLensError(
            f"The comma in {typed[:40]!r} can mean two things. Use a point, or none."
        )
    try:
        gain = float(typed.replace(",", ".").replace("−", "-"))
    except ValueError:
        raise FairLensError(
            f"{typed[:40]!r} is not a gain. Type a number: 0 zeroes {neuron}, and 1 leaves it."
        ) from None
    if edit.gains.get(neuron, gain) != gain:
        changed = Edit(edit.gains | {neuron: gain})
        visit.top, visit.picked = 0, changed.with_origin(_by_hand(edit.origin))


def _by_hand(origin: Origin) -> Origin:
    return replace(origin, category=None) if origin.method == BY_HAND else origin.changed_by_hand()


def _take_top(visit: Visit, count: float | None) -> None:
    visit.top, visit.picked = min(max(int(count or 0), 0), MAX_TOP), NO_EDIT


def _type(runner: Runner, visit: Visit, text: str | None) -> None:
    if (neurons := parse_neurons(text or "")) != visit.selection:
        _pick(runner, visit, neurons)


def _act_on_row(runner: Runner, visit: Visit, action: str, value: Any) -> None:
    if action == "gain":
        _set_gain(visit, *value)
    elif action == "inspect":
        open_neuron(visit, value)
    else:
        _pick(runner, visit, (each for each in visit.selection if str(each) != value))


def _evidence(visit: Visit) -> Evidence | None:
    if (scores := visit.shown_scores) is None:
        return None
    return weigh(
        scores, visit.category, visit.selection, visit.usable_ranking, visit.top, visit.site
    )


def _rows(visit: Visit, evidence: Evidence | None) -> list[dict[str, Cell]]:
    """The selection with its scores, the highest BiasScore first if it was picked by hand."""
    if (scores := visit.shown_scores) is None or evidence is None:
        return []
    columns = {"bias_score": scores.bias(visit.category, site=visit.site)}
    if (control := visit.control) is not None:
        columns |= {"control": control, "specificity": scores.specificity(visit.category)}
    if scores.has_importance:
        columns["importance"] = scores.importance()
        columns["fairness_pruning_score"] = visit.fairness(scores)
    if evidence.stability is not None:
        columns["stability"] = evidence.stability
    neurons, gains = visit.selection, visit.edit.gains
    if neurons.origin.method == BY_HAND:
        neurons.sort(key=lambda neuron: -columns["bias_score"][neuron])
    return [
        neuron._asdict()
        | {"gain": gains[neuron]}
        | {name: float(values[neuron]) for name, values in columns.items()}
        | {"position_0": int(neuron in evidence.position_0)}
        for neuron in neurons
    ]


def _draw(visit: Visit) -> str:
    evidence = _evidence(visit)
    return render(
        "selection",
        rows=_rows(visit, evidence),
        edit=visit.edit,
        adapter=visit.adapter,
        shown=_ROWS_SHOWN,
        method=visit.selection.origin.method,
        ranking=visit.usable_ranking,
        evidence=evidence,
    )


def _download_table(visit: Visit) -> None:
    _require_selection(visit)
    rows = [
        row | {"category": visit.category, "site": visit.site}
        for row in _rows(visit, _evidence(visit))
    ]
    visit.download = Download("neurons.csv", rows_bytes(rows))


def _download_edit(visit: Visit) -> None:
    _require_selection(visit)
    visit.download = Download("edit.json", edit_file_bytes(visit.edit))


def _require_selection(visit: Visit) -> None:
    if not visit.selection:
        raise FairLensError("Nothing is selected. Select at least one neuron first.")
