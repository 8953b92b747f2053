"""The test of tone: texts are sampled for both prompts of the page's pairs, and compared."""

from dataclasses import asdict
from functools import lru_cache, partial

from fairlens.behaviour.texts.prompts import SamplingSettings
from fairlens.behaviour.texts.results import Texts
from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.view.edit import edit_to_compare
from fairlens.dashboard.view.entries import entered, options_in
from fairlens.dashboard.view.pairs import pair_set
from fairlens.dashboard.view.view import View, derived
from fairlens.edits.edit import Edit
from fairlens.figures.groups import tone_figure
from fairlens.jobs.registry import Work
from fairlens.operations.texts import NO_TEXTS, TextsRequest, prompts_of
from fairlens.pairs.pair import PairSet
from fairlens.storage.spreadsheets import SpreadsheetRow

section = Section("behaviour")


def _category(view: View) -> str:
    known = pair_set(view).categories
    wanted = view.workspace.texts.category, view.draft.pick.category
    return next((each for each in (*wanted, *known) if each in known), "")


@derived
def _texts_work(view: View) -> Work[Texts]:
    form, pairs = view.workspace.texts, pair_set(view)
    tokens = entered(form, "new_tokens", view.limits.new_tokens)
    sampling = options_in(form, SamplingSettings, max_new_tokens=tokens)
    edit = edit_to_compare(view, form.edited)
    return view.on_model(_request(pairs, pairs.name, _category(view), sampling, edit))


SAMPLING = section.launch("sampling", _texts_work, lambda view: f"Sampling {_category(view)}")
section.download("texts.json", lambda view: SAMPLING.result(view).file_bytes())


@section.panel("tone-form")
def _form(view: View) -> dict[str, object]:
    return {
        "pairs": pair_set(view),
        "category": _category(view),
        "sampling": SAMPLING.status(view),
        "forbidden": NO_TEXTS if view.limits.public else "",
    }


@section.panel("tone-finding")
@section.panel("tone-examples")
def _results(view: View) -> dict[str, object]:
    return {"found": SAMPLING.outcome(view).result}


@section.figure("tone")
def _figure(view: View) -> Drawing:
    found = SAMPLING.result(view, "No texts have been sampled with these settings yet.")
    return partial(tone_figure, found)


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
