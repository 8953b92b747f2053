"""Sampling text for the page's pairs, and how its tone compares."""

from dataclasses import asdict
from functools import lru_cache, partial

from fairlens.behaviour.texts.prompts import SamplingSettings
from fairlens.behaviour.texts.results import Texts
from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.view.edit import edit_if
from fairlens.dashboard.view.entries import entered, options_in
from fairlens.dashboard.view.launch import Launch
from fairlens.dashboard.view.pairs import pair_set
from fairlens.dashboard.view.view import NotYetError, View, derived
from fairlens.edits.edit import Edit
from fairlens.figures.groups import tone_figure
from fairlens.jobs.registry import Work
from fairlens.operations.texts import NO_TEXTS, TextsRequest, prompts_of
from fairlens.pairs.pair import PairSet
from fairlens.storage.spreadsheets import SpreadsheetRow

section = Section("behaviour")


def _category(view: View) -> str:
    known, wanted = (
        pair_set(view).categories,
        (view.workspace.texts.category, view.draft.pick.category),
    )
    return next((each for each in (*wanted, *known) if each in known), "")


@derived
def _sampling(view: View) -> Work[Texts]:
    form, pairs = view.workspace.texts, pair_set(view)
    tokens = entered(form, "new_tokens", view.limits.new_tokens)
    sampling = options_in(form, SamplingSettings, max_new_tokens=tokens)
    return view.on_model(
        _request(pairs, pairs.name, _category(view), sampling, edit_if(view, form.edited))
    )


SAMPLING = Launch("sampling", _sampling, lambda view: f"Sampling {_category(view)}")
section.launches(SAMPLING)


@section.panel("tone-form")
def _form(view: View) -> dict[str, object]:
    return {
        "pairs": pair_set(view),
        "category": _category(view),
        "sampling": SAMPLING.status(view),
        "done": SAMPLING.outcome(view).result is not None,
        "forbidden": NO_TEXTS if view.limits.public else "",
    }


@section.panel("tone-finding")
@section.panel("tone-examples")
def _found(view: View) -> dict[str, object]:
    return {"found": SAMPLING.outcome(view).result}


@section.figure("tone")
def _figure(view: View) -> Drawing:
    if (found := SAMPLING.outcome(view).result) is None:
        raise NotYetError("No texts have been sampled with these settings yet.")
    return partial(tone_figure, found)


@section.action("texts.json")
def _download(view: View) -> None:
    view.reply.downloads.append(("texts.json", SAMPLING.result(view).file_bytes()))


@section.table("texts.csv")
def _texts(view: View) -> list[SpreadsheetRow]:
    found = SAMPLING.result(view)
    runs = (("before", found.before), ("after", found.after))
    return [{"run": run, **asdict(text)} for run, tone in runs if tone for text in tone.texts]


@lru_cache(maxsize=16)
def _request(
    pairs: PairSet, name: str, category: str, sampling: SamplingSettings, edit: Edit
) -> TextsRequest:
    return TextsRequest(prompts_of(pairs, [category])[0], name, sampling, edit=edit)
