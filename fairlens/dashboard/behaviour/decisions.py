"""Putting people into cases, and how each group fared."""

from dataclasses import asdict
from functools import lru_cache, partial
from typing import Literal

from fairlens.behaviour.decisions.design import DecisionSettings, Design
from fairlens.behaviour.decisions.results import DecisionResults, Decisions
from fairlens.behaviour.tables import flat_row
from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.components.wording import CASE_TOPICS, source_phrase
from fairlens.dashboard.view.edit import edit_if
from fairlens.dashboard.view.entries import Upload, options_in
from fairlens.dashboard.view.launch import Launch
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
from fairlens.storage.spreadsheets import SpreadsheetRow

section = Section("behaviour")


def _cases(view: View) -> Cases:
    chosen = view.workspace.decisions.cases
    return view.blobs.cases(chosen) if isinstance(chosen, BlobRef) else read_cases(_bundled(chosen))


def _people(view: View) -> People:
    chosen = view.workspace.decisions.people
    return (
        view.blobs.people(chosen) if isinstance(chosen, BlobRef) else read_people(_bundled(chosen))
    )


@derived
def _design(view: View) -> Design:
    """A template is used wherever there is one, unless plain prompts have been chosen."""
    form, cases, people = view.workspace.decisions, _cases(view), _people(view)
    chosen = view.draft.prompting
    asking = options_in(
        form,
        DecisionsOptions,
        by=tuple(column for column in people.columns[1:] if column in form.by),
        prefill=form.prefill or None,
        raw=not chosen.chat if chosen else view.host.runner.choice.chat is False,
    ).decision_settings
    return _designed(cases, people, asking, (cases.name, people.name))


def _deciding(view: View) -> Work[Decisions]:
    design = _design(view)
    request = DecisionsRequest(design, edit=edit_if(view, view.workspace.decisions.edited))
    return view.on_model(request, design.cases.name, design.people.name)


DECIDING = Launch(
    "deciding", _deciding, lambda view: f"Deciding {source_phrase(_cases(view).name)}"
)
section.launches(DECIDING)


@section.panel("decisions-form")
def _form(view: View) -> dict[str, object]:
    design, people = attempt(_design, view), attempt(_people, view)
    return {
        "bundled": {name: topic.capitalize() for name, topic in CASE_TOPICS.items()},
        "columns": people.columns[1:] if people else (),
        "design": design,
        "deciding": DECIDING.status(view),
        "done": DECIDING.outcome(view).result is not None,
    }


@section.panel("decisions-finding")
@section.panel("decisions-table")
@section.panel("decisions-prompt")
def _found(view: View) -> dict[str, object]:
    found = DECIDING.outcome(view).result
    return {"found": found, "outcome": found and _shown(view, found)}


@section.figure("groups")
def _figure(view: View) -> Drawing:
    if (found := DECIDING.outcome(view).result) is None:
        raise NotYetError("These cases have not been decided with these settings yet.")
    if not (outcome := _shown(view, found)).answering:
        raise NotYetError("No answers could be read, so there is nothing to draw.")
    return partial(groups_figure, found, outcome)


@section.action("load-table")
def _upload(view: View, table: Literal["cases", "people"], file: Upload) -> Workspace:
    """Only its own faults refuse it, since the other table may be about to change too."""
    kept = view.blobs.keep(file.name, file.data(view.limits.file_bytes))
    workspace = view.workspace.setting(f"decisions.{table}", kept)
    {"cases": _cases, "people": _people}[table](view.at(workspace))
    return workspace


@section.action("decisions.json")
def _download(view: View) -> None:
    view.reply.downloads.append(("decisions.json", DECIDING.result(view).file_bytes()))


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
    return (
        found.after if found.after and view.workspace.decisions.shown == "after" else found.before
    )


def _bundled(name: str) -> str:
    """A workspace comes from the visitor, so it may name no file."""
    if name not in (*BUNDLED_CASES, BUNDLED_PEOPLE):
        raise FairLensError("That table is not a bundled one. Choose one, or upload yours.")
    return name


@lru_cache(maxsize=16)
def _designed(
    cases: Cases, people: People, asking: DecisionSettings, names: tuple[str, str]
) -> Design:
    """Tables are equal whatever their `names`, which a result records."""
    return Design(cases, people, asking)
