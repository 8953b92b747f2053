"""The Compare tab's score sets: this page's, those that ship, the paper's, and uploaded ones."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import gradio as gr

from fairlens.dashboard.components import heading
from fairlens.dashboard.held import Notice, TabRequest
from fairlens.dashboard.page import Page
from fairlens.dashboard.uploads import add_upload
from fairlens.dashboard.visit import Visit
from fairlens.jobs.limits import require_at_most
from fairlens.locate.published import CREDIT, LANGUAGES, PAPER_MODELS, import_scores
from fairlens.locate.scores import Scores, load_scores

_MAX_ADDED = 12


def add_score_sets(page: Page) -> None:
    heading("", "Choose the scores", "The paper's published scores need no GPU and no weights.")
    with gr.Row(elem_classes="toolbar"):
        buttons = {
            folder: gr.Button(f"Fetch the scores of {name.rpartition('/')[2]}")
            for folder, name in PAPER_MODELS.items()
        }
        upload = add_upload(
            page, "Upload a score file", page.runner.limits.score_bytes, place="sets"
        )
    page.notices("sets")
    with gr.Row(elem_classes="bottom"):
        focus = page.show(
            partial(gr.Radio, label="Scores to analyse", min_width=320), _focus_choices
        )
        explore = gr.Button("Open in Explore", variant="primary")
        remove = page.show(
            partial(gr.Button, "Remove these scores"),
            lambda visit: {"interactive": visit.focus in visit.added_sets},
        )

    for folder, button in buttons.items():
        page.on([button.click], partial(_download, folder), place="sets")
    page.on([upload.upload], _upload, [upload], place="sets")
    page.on([focus.input], _set_focus, [focus], place="sets")
    page.on([explore.click], _explore, place="sets")
    page.on([remove.click], _remove, place="sets")


def _focus_choices(visit: Visit) -> dict[str, Any]:
    return {"choices": list(visit.score_sets), "value": visit.focus}


def _set_focus(visit: Visit, name: str) -> None:
    visit.chosen_focus = name


def _explore(visit: Visit) -> None:
    visit.show_guest(visit.focus)
    visit.tab = TabRequest("explore")


def _download(folder: str, visit: Visit) -> Iterator[None]:
    sets = {}
    for language in LANGUAGES:
        visit.notify("sets", Notice(f"Downloading the paper's scores for {folder}, {language}…"))
        yield
        sets[f"{folder}, {language}"] = import_scores(f"paper:{folder}/{language}")
    _add(visit, sets)
    visit.notify("sets", Notice(f"Added {folder} in English and Spanish. Credit: {CREDIT}."))


def _upload(visit: Visit, path: str) -> None:
    name = Path(path).name
    names = (name if number == 1 else f"{name} ({number})" for number in count(1))
    _add(visit, {next(each for each in names if each not in visit.score_sets): load_scores(path)})


def _add(visit: Visit, sets: dict[str, Scores]) -> None:
    added = {**visit.added_sets, **sets}
    require_at_most(len(added), _MAX_ADDED, "added score sets")
    visit.added_sets, visit.chosen_focus = added, next(iter(sets))
    visit.compared = tuple(dict.fromkeys([*visit.compared, *sets]))


def _remove(visit: Visit) -> None:
    if (name := visit.focus) not in visit.added_sets:
        return
    if visit.guest_name == name:
        visit.show_guest(None)
    visit.added_sets = {other: its for other, its in visit.added_sets.items() if other != name}
    visit.compared = tuple(other for other in visit.compared if other != name)
