"""The records of what an audit found, from which its summary, report and folder are made."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from fairlens.auditing.lean import Divergence, Lean
from fairlens.auditing.method import RepairMethod
from fairlens.auditing.scope import AuditScope
from fairlens.behaviour.decisions.results import Decisions
from fairlens.discover.confirming import Finding
from fairlens.discover.contrasts import ControlResult
from fairlens.edits.edit import Edit
from fairlens.edits.identity import ModelInfo
from fairlens.evaluation.repaired import JudgedDecisions, Repair
from fairlens.evaluation.results import Evaluation
from fairlens.locate.effects import Trace
from fairlens.locate.scores import Scores

EXAMPLE_TOKENS = 30


@dataclass(frozen=True)
class Example:
    """A prompt's greedy continuation, unedited and `after` each edit. `rule` is why it is shown."""

    rule: str
    prompt: str
    before: str
    after: Mapping[str, str]


@dataclass(frozen=True)
class Associations:
    """What a category's scan confirmed, of how many `candidates`, and beside which `control`."""

    findings: tuple[Finding, ...]
    candidates: int
    control: ControlResult | None


@dataclass(frozen=True)
class CategoryMeasures:
    """The measurements of one category that the manifest stores.

    `inputs` has a digest of each task's questions, so that a replay can tell if the data changed.
    Without a scan, `associations` is None.
    """

    lean: Lean | None
    divergence: Divergence
    examples: tuple[Example, ...]
    inputs: Mapping[str, str]
    associations: Associations | None = None


@dataclass(frozen=True)
class CategoryAudit:
    """All that an audit found for one category. Apart from `by_item`, mappings are by method.

    Attributes:
        measured: The unedited model's lean and divergence, and the example generations.
        edits: The edits that this run made.
        evaluations: Each edit's evaluation. In a replay, these judge the stored edits.
        untried: Why a method has no edit.
        by_item: Each metric's value for every probe or pair, for the figures.
        notes: Remarks on each method's fit.
        refits: In a replay, the evaluations of new fits that differ from the stored ones.
        trace: The trace, or why there is none.
        judged_apart: The methods that brought their own probes, since the category has none.
        scan_notes: What the scan left out, or why there was none.
        shares_templates: Whether the judging probes have templates in common with the fitted ones.
    """

    measured: CategoryMeasures
    edits: Mapping[str, Edit]
    evaluations: Mapping[str, Evaluation]
    untried: Mapping[str, str]
    by_item: Mapping[str, tuple[float, ...]]
    notes: Mapping[str, tuple[str, ...]]
    refits: Mapping[str, Evaluation] = field(default_factory=dict)
    trace: Trace | str = ""
    judged_apart: tuple[str, ...] = ()
    shares_templates: bool = False
    scan_notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class CasesAudit:
    """What an audit did about a difference in decisions. A text says why a part is missing.

    Attributes:
        repair: The low-rank repair, or None if it is `untried`. A replay judges the stored LoRA.
        refit: In a replay, a new fit that differs from the stored one.
        prompt: The decisions with a system prompt that asks for fairness, and their verdict.
        cause: The scores that hold the trace of the widest gap.
    """

    repair: Repair | None = None
    untried: str = ""
    refit: Repair | None = None
    prompt: JudgedDecisions | str = ""
    cause: Scores | str = ""

    @property
    def trace(self) -> Trace | None:
        return None if isinstance(self.cause, str) else self.cause.trace()


@dataclass(frozen=True, eq=False, repr=False)
class AuditRecord:
    """The fields of an `Audit`, which documents the public ones.

    `_methods` has each way to repair that was judged, and `_findings` each category that could be
    audited. `_flagged` maps a piece of advice to the rows of the pairs that it applies to.
    """

    model: ModelInfo
    scores: Scores | None
    decisions: Decisions | None
    _scope: AuditScope
    _methods: Mapping[str, RepairMethod]
    _findings: Mapping[str, CategoryAudit]
    _flagged: Mapping[str, tuple[int, ...]]
    _created: str
    _cases: CasesAudit = field(default_factory=CasesAudit)

    @property
    def decisions_repair(self) -> Repair | None:
        """The low-rank repair of the cases, which is tried if a group differs."""
        return self._cases.repair

    @property
    def decisions_prompt(self) -> JudgedDecisions | None:
        """The cases asked again with a request for fairness, which is tried if a group differs."""
        return None if isinstance(self._cases.prompt, str) else self._cases.prompt

    @property
    def decisions_trace(self) -> Trace | None:
        """The cause of the widest gap in the cases, which is traced if a group differs."""
        return self._cases.trace

    @property
    def evaluations(self) -> dict[tuple[str, str], Evaluation]:
        """Each edit's evaluation, by category and the method's name."""
        return {
            (category, method): evaluation
            for category, finding in self._findings.items()
            for method, evaluation in finding.evaluations.items()
        }


def timestamp() -> str:
    """The present time, as an audit records it."""
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
