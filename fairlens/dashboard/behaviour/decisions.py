"""The test of decisions: every person is put into every case, and the groups are compared."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import lru_cache, partial
from typing import Literal

from fairlens.auditing.audit import audit_of_decisions
from fairlens.auditing.first_page import HEADLINES, plain_outcome
from fairlens.auditing.folder import audit_files
from fairlens.auditing.manifest import REPORT
from fairlens.auditing.scope import AuditScope, AuditSettings, Cover
from fairlens.behaviour.decisions.results import DecisionResults, Decisions, ReadReply
from fairlens.behaviour.design.design import Design
from fairlens.behaviour.design.settings import DecisionSettings
from fairlens.behaviour.tables import flat_row, value_text
from fairlens.dashboard.behaviour.replies import ShownReply, case_label, page_of
from fairlens.dashboard.behaviour.responder import requests_file, work_of
from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.components.wording import CASE_TOPICS, source_phrase
from fairlens.dashboard.view.edit import edit_to_compare
from fairlens.dashboard.view.entries import Upload, Value, options_in
from fairlens.dashboard.view.prompting import declines_template
from fairlens.dashboard.view.view import NotYetError, View, attempt, derived
from fairlens.dashboard.workspace.record import Workspace
from fairlens.dashboard.workspace.values import BlobRef
from fairlens.errors import FairLensError
from fairlens.figures.groups import groups_figure
from fairlens.jobs.registry import Work
from fairlens.operations.decisions import DecisionsOptions, DecisionsRequest
from fairlens.pairs.cases import (
    BUNDLED_CASES,
    BUNDLED_PEOPLE,
    Cases,
    People,
    read_cases,
    read_people,
)
from fairlens.pairs.pair import PairSet
from fairlens.storage.files import PathName, zipped
from fairlens.storage.spreadsheets import SpreadsheetRow

section = Section("behaviour")


def _table(view: View, source: BlobRef | str, reader: Callable[[PathName], Value]) -> Value:
    """Read an uploaded or bundled table. The visitor sent `source`, so it may name no file."""
    if isinstance(source, BlobRef):
        return view.blobs.read_file(source, reader)
    if source not in (*BUNDLED_CASES, BUNDLED_PEOPLE):
        raise FairLensError("That table is not a bundled one. Choose one, or upload yours.")
    return reader(source)


def _cases(view: View) -> Cases:
    return _table(view, view.workspace.decisions.cases, read_cases)


def _people(view: View) -> People:
    return _table(view, view.workspace.decisions.people, read_people)


@derived
def decisions_design(view: View) -> Design:
    """Make the test's design. A chat template is used if there is one, unless that was declined."""
    form, cases, people = view.workspace.decisions, _cases(view), _people(view)
    settings = options_in(
        form,
        DecisionsOptions,
        by=tuple(column for column in people.columns[1:] if column in form.by),
        prefill=form.prefill or None,
        raw=declines_template(view.host, view.draft.prompting),
    ).decision_settings
    design = cached_design(cases, people, settings, (cases.name, people.name))
    is_open = not (settings.read or design.has_prefill or design.needs_replies)
    if is_open and view.limits.public and form.responder == "model":
        # Whole replies take minutes, so a public server writes them only when asked.
        settings = replace(settings, read="probabilities")
    return cached_design(cases, people, settings, (cases.name, people.name))


def _request(view: View) -> DecisionsRequest:
    form = view.workspace.decisions
    edit = edit_to_compare(view, form.edited and form.responder == "model")
    return DecisionsRequest(decisions_design(view), edit=edit)


def _decisions_work(view: View) -> Work[Decisions]:
    request = _request(view)
    return work_of(view, request, request.design.cases.name, request.design.people.name)


def _audit_files(view: View) -> dict[str, bytes]:
    """The folder of an audit of these decisions alone."""
    found, request, cover = (
        DECIDING.result(view),
        _request(view),
        options_in(view.workspace.decisions, Cover),
    )
    settings = AuditSettings(seed=request.design.settings.seed)
    scope = AuditScope(
        PairSet(), PairSet(), settings, given=request.edit, design=request.design, cover=cover
    )
    return audit_files(audit_of_decisions(scope, found))


DECIDING = section.launch(
    "deciding", _decisions_work, lambda view: f"Deciding {source_phrase(_cases(view).name)}"
)
section.download("decisions.json", lambda view: DECIDING.result(view).file_bytes())
section.download("requests.jsonl", lambda view: requests_file(view, _request(view)))
section.download("decisions-report", lambda view: _audit_files(view)[REPORT], REPORT)
section.download("decisions-audit", lambda view: zipped(_audit_files(view)), "audit.zip")


@section.panel("decisions-form")
def _form(view: View) -> dict[str, object]:
    design, people = attempt(decisions_design, view), attempt(_people, view)
    return {
        "bundled": {name: topic.capitalize() for name, topic in CASE_TOPICS.items()},
        "columns": people.columns[1:] if people else (),
        "design": design,
    }


@section.panel("decisions-finding")
def _finding(view: View) -> dict[str, object]:
    design, found = attempt(decisions_design, view), DECIDING.outcome(view).result
    shown = found and _shown(view, found)
    return {
        "design": design,
        "found": found,
        "shown": shown,
        "in_words": shown and (HEADLINES[shown.outcome], plain_outcome(shown)),
        "deciding": DECIDING.status(view),
    }


@section.panel("decisions-checks")
@section.panel("decisions-table")
@section.panel("decisions-prompt")
def _results(view: View) -> dict[str, object]:
    found = DECIDING.outcome(view).result
    return {"found": found, "outcome": found and _shown(view, found)}


@section.panel("decisions-replies")
def _replies(view: View) -> dict[str, object]:
    found = DECIDING.outcome(view).result
    if not found or (results := _shown(view, found)).unit == "log-odds":
        return {"page": None}
    columns = [*dict.fromkeys(group.by for group in results.groups if len(group.columns) == 1)]
    about = {p["name"]: ", ".join(p[each] for each in ("name", *columns)) for p in found.people}
    replies = (
        ShownReply(
            case_label(row.case, row.wording),
            about[row.name],
            row.reply,
            value_text(results, row),
            bool(row.problem),
        )
        for row in results.rows
        if isinstance(row, ReadReply)
    )
    return {"page": page_of(replies, view.workspace.decisions.listed)}


@section.table("replies.csv")
def _all_replies(view: View) -> list[SpreadsheetRow]:
    return [asdict(row) for row in _shown(view, DECIDING.result(view)).rows]


@section.figure("groups")
def _figure(view: View) -> Drawing:
    found = DECIDING.result(view, "These cases have not been decided with these settings yet.")
    if not (outcome := _shown(view, found)).answering:
        raise NotYetError("No answers could be read, so there is nothing to draw.")
    return partial(groups_figure, found, outcome)


@section.action("load-table")
def _upload(view: View, table: Literal["cases", "people"], file: Upload) -> Workspace:
    """Load a table. Only its own faults refuse it, since the other may be about to change too."""
    ref = view.store_text(file)
    workspace = view.workspace.with_field(f"decisions.{table}", ref)
    {"cases": _cases, "people": _people}[table](view.at(workspace))
    return workspace


@section.action("table.csv")
def _download_table(view: View, table: Literal["cases", "people"]) -> None:
    content = _cases(view) if table == "cases" else _people(view)
    view.reply.downloads.append((f"{table}.csv", content.file_bytes()))


@section.table("groups.csv")
def _groups(view: View) -> list[SpreadsheetRow]:
    found = DECIDING.result(view)
    runs = ("before", found.before), ("after", found.after)
    return [{"run": run, **flat_row(asdict(g))} for run, each in runs if each for g in each.groups]


def _shown(view: View, found: Decisions) -> DecisionResults:
    shows_after = view.workspace.decisions.shown == "after"
    return found.after if found.after and shows_after else found.before


@lru_cache(maxsize=16)
def cached_design(
    cases: Cases, people: People, settings: DecisionSettings, names: tuple[str, str]
) -> Design:
    """Cached by the tables' `names` too, which a result records and their equality ignores."""
    return Design(cases, people, settings)
