"""The methods side by side: one plot of effect against damage, and a row for each."""

from functools import partial

from fairlens.dashboard.components.sections import Drawing, Section
from fairlens.dashboard.repair.estimates import estimate_data, estimates
from fairlens.dashboard.repair.methods import (
    NotFittedError,
    controls,
    is_in_use,
    offered,
    offers,
    strength,
    using_method,
)
from fairlens.dashboard.repair.verdicts import known_verdict
from fairlens.dashboard.view.entries import whole_number
from fairlens.dashboard.view.judging import thresholds
from fairlens.dashboard.view.steering import steered_category
from fairlens.dashboard.view.view import NotYetError, View, attempt
from fairlens.dashboard.workspace.record import Workspace
from fairlens.edits.edit import Edit, edit_file_bytes
from fairlens.edits.lora_files import RESULTS
from fairlens.errors import FairLensError
from fairlens.evaluation.results import results_file_bytes
from fairlens.figures.methods import MethodPoint, method_points
from fairlens.operations.methods import METHODS, MqarMethod
from fairlens.storage.files import zipped

section = Section("repair")

_NO_MARGINS = (
    "These pairs have no probes with the split “tune” to measure a stereotype on, and their test "
    "part is kept for the verdict. The rows still show the surprise at text."
)


@section.figure("methods")
def _plot(view: View) -> Drawing:
    if not estimate_data(view).source:
        raise NotYetError(_NO_MARGINS)
    points = tuple(
        MethodPoint(*_legend(method), strength(view, method), effect)
        for method, outcome in estimates(view).items()
        if (effect := outcome.latest)
    )
    return partial(method_points, points, thresholds(view))


@section.panel("methods-caption")
def _caption(view: View) -> dict[str, object]:
    return {"basis": estimate_data(view), "category": steered_category(view)}


@section.panel("method-rows")
def _rows(view: View) -> dict[str, object]:
    methods = [each for each in METHODS if each != MqarMethod.name or view.host.may_have_adapter]
    return {"rows": [_row(view, method) for method in methods], "limit": attempt(thresholds, view)}


def _legend(method: str) -> tuple[str, str, str]:
    return METHODS[method].title, METHODS[method].colour, METHODS[method].marker


def _row(view: View, method: str) -> dict[str, object]:
    offer, found = controls(method), offers(view)[method]
    row = {"method": method, "title": METHODS[method].title, "look": METHODS[method]}
    if not isinstance(found, Edit):
        fit = offer.fit.status(view) if offer.fit and isinstance(found, NotFittedError) else None
        return row | {"edit": None, "fit": fit, "reason": str(found)}
    return row | {
        "edit": found,
        "whole": offer.edit(view, 100),
        "strength": strength(view, method),
        "outcome": estimates(view)[method],
        "in_use": is_in_use(view, method),
        "evaluation": known_verdict(view, method),
        "downloads": _may_download(view, method),
    }


@section.action("strength")
def _set_strength(view: View, method: str, typed: str) -> Workspace:
    """Move a method's slider. The edit follows only if this method is in it."""
    percent = whole_number(typed, "Strength", 1, 100)
    others = {name: each for name, each in view.draft.strengths.items() if name != method}
    own = {} if percent == 100 else {method: percent}
    after = view.at(view.workspace.with_draft(strengths=others | own))
    return controls(method).using(after, percent) if is_in_use(view, method) else after.workspace


section.action("use-method")(using_method)


@section.action("fit-method")
def _fit(view: View, method: str) -> None:
    if fit := (offer := controls(method)).fit:
        fit.start(view)
        view.reply.show = offer.curves


@section.action("stop-method")
def _stop(view: View, method: str) -> None:
    if fit := controls(method).fit:
        fit.stop(view)


@section.action("download-method")
def _download(view: View, method: str) -> None:
    """Download neurons as one file, and any other part as a zipped folder with its verdict."""
    if not _may_download(view, method):
        raise FairLensError("This server does not hand out its adapter. Ask its host.")
    if (edit := offered(view, method)).neuron_count:
        view.reply.downloads.append((f"{method}.json", edit_file_bytes(edit)))
        return
    judged = known_verdict(view, method)
    files = edit.parts[0].files() | ({RESULTS: results_file_bytes(judged)} if judged else {})
    view.reply.downloads.append((f"{method}.zip", zipped(files)))


def _may_download(view: View, method: str) -> bool:
    return not (method == MqarMethod.name and view.limits.public)
