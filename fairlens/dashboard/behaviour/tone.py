"""The test of texts: those after both prompts of the page's pairs, or whole ones about people."""

from dataclasses import asdict, replace
from functools import lru_cache, partial

from fairlens.behaviour.design.answers import DEFAULT_ANSWERS
from fairlens.behaviour.tables import scores_text
from fairlens.behaviour.texts.prompts import SamplingSettings
from fairlens.behaviour.texts.results import Texts
from fairlens.dashboard.behaviour.decisions import cached_design, decisions_design
from fairlens.dashboard.behaviour.replies import ShownReply, case_label, page_of
from fairlens.dashboard.behaviour.responder import work_of
from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.view.edit import edit_to_compare
from fairlens.dashboard.view.entries import entered, options_in
from fairlens.dashboard.view.pairs import pair_set
from fairlens.dashboard.view.view import View, derived
from fairlens.edits.edit import Edit
from fairlens.figures.groups import tone_figure
from fairlens.jobs.registry import Work
from fairlens.operations.behaviour import NO_TEXTS
from fairlens.operations.texts import TextsRequest, WritingRequest, prompts_of
from fairlens.pairs.cases import BUNDLED_LETTERS, read_cases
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
    edit = edit_to_compare(view, form.edited and view.workspace.decisions.responder == "model")
    if not _is_of_pairs(view):
        design = decisions_design(view)
        cases = design.cases if form.about == "cases" else read_cases(BUNDLED_LETTERS)
        own = {"min_gap": entered(form, "min_gap"), "seed": entered(form, "seed"), "prefill": ""}
        settings = replace(
            design.settings, read=None, field=None, pattern=None, answers=DEFAULT_ANSWERS, **own
        )
        design = cached_design(
            cases, design.people, settings, names := (cases.name, design.people.name)
        )
        return work_of(view, WritingRequest(design, entered(form, "tone"), edit=edit), *names)
    tokens = entered(form, "new_tokens", view.limits.new_tokens)
    sampling = options_in(form, SamplingSettings, max_new_tokens=tokens)
    return work_of(view, _request(pairs, pairs.name, _category(view), sampling, edit))


def _is_of_pairs(view: View) -> bool:
    return view.workspace.texts.about == "pairs" or view.limits.public


def _subject(view: View) -> str:
    return f"Sampling {_category(view)}" if _is_of_pairs(view) else "Writing about the people"


SAMPLING = section.launch("sampling", _texts_work, _subject)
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
    found = SAMPLING.outcome(view).result
    if not found or not (tone := found.after or found.before).is_of_people:
        return {"found": found, "page": None}
    replies = (
        ShownReply(
            case_label(each.case, each.wording),
            f"{each.name}, {each.category}",
            each.text,
            scores_text(each),
            bool(each.problem),
        )
        for each in tone.texts
    )
    return {"found": found, "page": page_of(replies, view.workspace.texts.listed)}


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
