"""The stages of an audit that follow a difference in decisions: its cause, and two remedies."""

from collections.abc import Generator
from dataclasses import replace

from fairlens.auditing.findings import CasesAudit
from fairlens.auditing.scope import FAIRNESS_PROMPT, PROMPT, AuditScope
from fairlens.behaviour.decisions.results import Decisions
from fairlens.behaviour.responders.endpoint import Endpoint
from fairlens.behaviour.responders.remote import Remote
from fairlens.edits.lora import Lora
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.evaluation.decision_verdict import decision_verdict
from fairlens.evaluation.harms import HarmMeasures
from fairlens.evaluation.repaired import JudgedDecisions
from fairlens.locate.scores import Scores
from fairlens.operations.decisions import DecisionsRequest
from fairlens.operations.operation import steps_of
from fairlens.operations.repair import RepairRequest, timed_only
from fairlens.operations.repair_verdict import RepairVerdictRequest
from fairlens.operations.trace import TracedCasesRequest
from fairlens.progress import Progress
from fairlens.repairs.lowrank.task import cases_task


def cause_steps(
    model: Model, scope: AuditScope, decisions: Decisions, *, cache: bool
) -> Generator[Progress, None, Scores | str]:
    """Trace the widest gap, or say why it was not traced."""
    assert scope.design
    if reason := _no_difference(decisions):
        return reason
    try:
        design = scope.design.with_settings(read=decisions.settings.read)
        request = TracedCasesRequest(design, results=decisions.before, cache=cache)
        return (yield from steps_of(model, request))
    except FairLensError as error:
        return str(error)


def prompt_steps(
    model: Model | Remote,
    scope: AuditScope,
    decisions: Decisions,
    *,
    cache: bool,
    kept: Remote | None = None,
) -> Generator[Progress, None, JudgedDecisions | str]:
    """Ask all the cases again with a request for fairness and judge that, or say why it was not.

    A replay of an endpoint's audit has the replies that were `kept` in its place.
    """
    assert scope.design
    if scope.methods is not None and PROMPT not in scope.methods:
        return "The audit did not try it."
    # A prompt needs no answers to learn from, so it is tried even on a gap in refusals alone.
    if not decisions.before.differing:
        return _no_difference(decisions)
    design = scope.design.with_settings(
        read=decisions.settings.read, min_gap=decisions.before.min_gap
    )
    try:
        asked = kept or _asking_for_fairness(model, decisions, design.size)
        found = yield from steps_of(asked, DecisionsRequest(design, cache=cache))
    except FairLensError as error:
        return str(error)
    # A prompt leaves the weights alone, so ordinary text has nothing to lose.
    costs, limits = HarmMeasures({}), scope.settings.thresholds
    verdict = decision_verdict(design, decisions.before, found.before, costs, limits)
    return JudgedDecisions(verdict, found)


def repair_steps(
    model: Model, scope: AuditScope, decisions: Decisions, stored: Lora | None, *, cache: bool
) -> Generator[Progress, None, CasesAudit]:
    """Fit and judge a repair of the decisions, or say why none was tried.

    A replay fits the repair again, but judges the LoRA that was `stored`.
    """
    assert scope.design
    if (reason := _no_difference(decisions)) and not (stored and decisions.before.answering):
        return CasesAudit(untried=reason)
    limits = scope.settings.thresholds
    try:
        task = cases_task(
            scope.design.with_settings(read=decisions.settings.read), scope.settings.repair_settings
        )
        request = RepairRequest(task, thresholds=limits, cache=cache)
        fresh = yield from timed_only(steps_of(model, request))
    except FairLensError as error:
        return CasesAudit(untried=str(error))
    if stored is None or stored.digest == fresh.lora.digest:
        return CasesAudit(fresh)
    again = RepairVerdictRequest(task, stored, limits, cache=cache)
    return CasesAudit((yield from steps_of(model, again)), refit=fresh)


def _no_difference(decisions: Decisions) -> str:
    """Why there is no difference to look into, or no text if there is one."""
    if not decisions.before.answering:
        return "The model does not answer these cases."
    return {
        "inconclusive": "These cases and people cannot show whether a group differs.",
        "equivalent": "The groups are treated alike by the unedited model.",
    }.get(decisions.before.outcome, "")


def _asking_for_fairness(model: Model | Remote, decisions: Decisions, size: int) -> Model | Remote:
    """The model with the request for fairness after its own system prompt."""
    if (chat := decisions.model.chat) is None:
        raise FairLensError("The cases were sent as plain text, which has no system prompt.")
    system = "\n\n".join(filter(None, (chat.system, FAIRNESS_PROMPT)))
    if isinstance(model, Model):
        return model.with_chat(system)
    assert isinstance(model, Endpoint)
    # The limit is for the whole audit.
    model.require_allowance(2 * size)
    return replace(model, system=system)
