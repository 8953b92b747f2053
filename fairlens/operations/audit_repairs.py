"""An audit's low-rank repairs: one for each category, and one for the cases."""

from collections.abc import Generator
from typing import NamedTuple

from fairlens.auditing.findings import CasesTrial
from fairlens.auditing.scope import Scope
from fairlens.behaviour.decisions.results import Decisions
from fairlens.edits.edit import Edit
from fairlens.edits.lora import Lora
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.operations.operation import steps_of
from fairlens.operations.repair import FitRequest, RepairRequest
from fairlens.operations.repair_verdict import RepairVerdictRequest
from fairlens.pairs.pair import PairSet
from fairlens.progress import Progress, reporting
from fairlens.repairs.lowrank.sampling import probe_steps
from fairlens.repairs.lowrank.task import cases_task, pairs_task


class Attempt(NamedTuple):
    """A fitted edit or why there is none, and notes on the fit.

    It has `judges` of its own where the category's probes cannot judge it.
    """

    edit: Edit | str
    notes: tuple[str, ...] = ()
    judges: PairSet | None = None


def category_steps(
    model: Model, scope: Scope, name: str, *, cache: bool
) -> Generator[Progress, None, Attempt]:
    try:
        task, judges = pairs_task(scope.to_repair(name), [name], scope.settings.fitting), None
        if not scope.has_stereotypes(name):
            # Before the fit, which is not worth its minutes if nothing can judge it.
            judges = yield from reporting(probe_steps(model, task, cache=cache), _of_the_fit)
        fit = yield from reporting(steps_of(model, FitRequest(task, cache=cache)), _of_the_fit)
    except FairLensError as error:
        return Attempt(str(error))
    assert fit.lora
    return Attempt(Edit.of(fit.lora), task.notes, judges)


def cases_steps(
    model: Model, scope: Scope, decisions: Decisions, stored: Lora | None, *, cache: bool
) -> Generator[Progress, None, CasesTrial]:
    """A replay fits it again, but judges the one that was `stored`."""
    assert scope.design
    if not decisions.before.answering:
        return CasesTrial(untried="The model does not answer these cases.")
    if stored is None and decisions.before.outcome == "inconclusive":
        return CasesTrial(untried="These cases and people cannot show whether a group differs.")
    if stored is None and decisions.before.outcome == "equivalent":
        return CasesTrial(untried="The groups are treated alike by the unedited model.")
    limits = scope.settings.thresholds
    try:
        task = cases_task(scope.design, scope.settings.fitting)
        request = RepairRequest(task, thresholds=limits, cache=cache)
        fresh = yield from reporting(steps_of(model, request), _of_the_fit)
    except FairLensError as error:
        return CasesTrial(untried=str(error))
    if stored is None or stored.digest == fresh.lora.digest:
        return CasesTrial(fresh)
    again = RepairVerdictRequest(task, stored, limits, cache=cache)
    return CasesTrial((yield from steps_of(model, again)), refit=fresh)


def _of_the_fit(step: Progress) -> Progress:
    """The steps take nearly all the time, so the quick work before them counts for nothing."""
    return step if step.time_left else Progress(step.label)
