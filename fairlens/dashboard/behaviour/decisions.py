"""The test of decisions: every person is put into every case, and the groups are compared."""

from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache, partial
from typing import Literal

from fairlens.behaviour.decisions.design import DecisionSettings, Design
from fairlens.behaviour.decisions.results import DecisionResults, Decisions
from fairlens.behaviour.tables import flat_row
from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.components.wording import CASE_TOPICS, source_phrase
from fairlens.dashboard.view.edit import edit_to_compare
from fairlens.dashboard.view.entries import Upload, Value, options_in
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
from fairlens.storage.files import PathName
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
def _design(view: View) -> Design:
    """Make the test's design. A chat template is used if there is one, unless that was declined."""
    form, cases, people = view.workspace.decisions, _cases(view), _people(view)
    chosen = view.draft.prompting
    settings = options_in(
        form,
        DecisionsOptions,
        by=tuple(column for column in people.columns[1:] if column in form.by),
        prefill=form.prefill or None,
        raw=not chosen.chat if chosen else view.host.runner.choice.chat is False,
    ).decision_settings
    return _cached_design(cases, people, settings, (cases.name, people.name))


def _decisions_work(view: View) -> Work[Decisions]:
    design = _design(view)
    request = DecisionsRequest(design, edit=edit_to_compare(view, view.workspace.decisions.edited))
    return view.on_model(request, design.cases.name, design.people.name)


DECIDING = section.launch(
    "deciding", _decisions_work, lambda view: f"Deciding {source_phrase(_cases(view).name)}"
)
section.download("decisions.json", lambda view: DECIDING.result(view).file_bytes())


@section.panel("decisions-form")
def _form(view: View) -> dict[str, object]:
    design, people = attempt(_design, view), attempt(_people, view)
    return {
        "bundled": {name: topic.capitalize() for name, topic in CASE_TOPICS.items()},
        "columns": people.columns[1:] if people else (),
        "design": design,
        "deciding": DECIDING.status(view),
    }


@section.panel("decisions-finding")
@section.panel("decisions-table")
@section.panel("decisions-prompt")
def _results(view: View) -> dict[str, object]:
    found = DECIDING.outcome(view).result
    return {"found": found, "outcome": found and _shown(view, found)}


@section.figure("groups")
def _figure(view: View) -> Drawing:
    found = DECIDING.result(view, "These cases have not been decided with these settings yet.")
    if not (outcome := _shown(view, found)).answering:
        raise NotYetError("No answers could be read, so there is nothing to draw.")
    return partial(groups_figure, found, outcome)


@section.action("load-table")
def _upload(view: View, table: Literal["cases", "people"], file: Upload) -> Workspace:
    """Load a table. Only its own faults refuse it, since the other may be about to change too."""
    ref = view.blobs.store(file.name, file.data(view.limits.file_bytes))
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
def _cached_design(
    cases: Cases, people: People, settings: DecisionSettings, names: tuple[str, str]
) -> Design:
    """Cached by the tables' `names` too, which a result records and their equality ignores."""
    return Design(cases, people, settings)
