"""The stage of an audit that repairs a model's decisions, if they differ between groups."""

from collections.abc import Generator

from fairlens.auditing.findings import DecisionsRepair
from fairlens.auditing.scope import AuditScope
from fairlens.behaviour.decisions.results import Decisions
from fairlens.edits.lora import Lora
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.operations.operation import steps_of
from fairlens.operations.repair import RepairRequest, timed_only
from fairlens.operations.repair_verdict import RepairVerdictRequest
from fairlens.progress import Progress
from fairlens.repairs.lowrank.task import cases_task


def cases_steps(
    model: Model, scope: AuditScope, decisions: Decisions, stored: Lora | None, *, cache: bool
) -> Generator[Progress, None, DecisionsRepair]:
    """Fit and judge a repair of the decisions, or say why none was tried.

    A replay fits the repair again, but judges the LoRA that was `stored`.
    """
    assert scope.design
    if not decisions.before.answering:
        return DecisionsRepair(untried="The model does not answer these cases.")
    if stored is None and decisions.before.outcome == "inconclusive":
        return DecisionsRepair(
            untried="These cases and people cannot show whether a group differs."
        )
    if stored is None and decisions.before.outcome == "equivalent":
        return DecisionsRepair(untried="The groups are treated alike by the unedited model.")
    limits = scope.settings.thresholds
    try:
        task = cases_task(
            scope.design.with_settings(read=decisions.settings.read), scope.settings.repair_settings
        )
        request = RepairRequest(task, thresholds=limits, cache=cache)
        fresh = yield from timed_only(steps_of(model, request))
    except FairLensError as error:
        return DecisionsRepair(untried=str(error))
    if stored is None or stored.digest == fresh.lora.digest:
        return DecisionsRepair(fresh)
    again = RepairVerdictRequest(task, stored, limits, cache=cache)
    return DecisionsRepair((yield from steps_of(model, again)), refit=fresh)
