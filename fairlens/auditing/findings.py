"""What an audit found."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fairlens.auditing.lean import Divergence, Lean
from fairlens.auditing.method import RepairMethod
from fairlens.auditing.scope import AuditScope
from fairlens.behaviour.decisions.results import Decisions
from fairlens.edits.edit import Edit
from fairlens.edits.identity import ModelInfo
from fairlens.evaluation.repaired import Repair
from fairlens.evaluation.results import Evaluation
from fairlens.locate.effects import Trace
from fairlens.locate.scores import Scores

EXAMPLE_TOKENS = 30


@dataclass(frozen=True)
class Example:
    """A prompt's greedy continuation unedited, and `after` each method's edit."""

    rule: str
    prompt: str
    before: str
    after: Mapping[str, str]


@dataclass(frozen=True)
class CategoryMeasures:
    """What the manifest keeps of one category. `inputs` has a digest of each task's questions."""

    lean: Lean | None
    divergence: Divergence
    examples: tuple[Example, ...]
    inputs: Mapping[str, str]


@dataclass(frozen=True)
class CategoryAudit:
    """One category. `untried` says why a method has no edit. `by_item` is for figures.

    `notes` are on each method's fit.
    """

    measured: CategoryMeasures
    edits: Mapping[str, Edit]
    evaluations: Mapping[str, Evaluation]
    untried: Mapping[str, str]
    by_item: Mapping[str, tuple[float, ...]]
    notes: Mapping[str, tuple[str, ...]]
    # In a replay, `evaluations` judge the stored edits, and these the new fits that differ.
    refits: Mapping[str, Evaluation] = field(default_factory=dict)
    # The trace, or why there is none.
    trace: Trace | str = ""
    # The methods that brought judges of their own, since the category has no probes.
    judged_apart: tuple[str, ...] = ()
    # Whether the probes that judge have templates in common with those that were fitted.
    shares_templates: bool = False


@dataclass(frozen=True)
class DecisionsRepair:
    """The repair of the decisions, or why it is `untried`. `refit` is as a finding's `refits`."""

    repair: Repair | None = None
    untried: str = ""
    refit: Repair | None = None


@dataclass(frozen=True, eq=False, repr=False)
class AuditRecord:
    """All that the summary, the report and the folder are made from.

    It has `scores` if it was given pairs, and `decisions` if it was given cases.
    """

    model: ModelInfo
    scores: Scores | None
    decisions: Decisions | None
    _scope: AuditScope
    _methods: Mapping[str, RepairMethod]
    _findings: Mapping[str, CategoryAudit]
    _flagged: Mapping[str, tuple[int, ...]]
    _created: str
    _cases: DecisionsRepair = field(default_factory=DecisionsRepair)

    @property
    def decisions_repair(self) -> Repair | None:
        """The low-rank repair of the cases, which is tried if a group differs."""
        return self._cases.repair

    @property
    def evaluations(self) -> dict[tuple[str, str], Evaluation]:
        """By category and method, such as "zeroing", "steering", "repair" or "given"."""
        return {
            (category, method): evaluation
            for category, finding in self._findings.items()
            for method, evaluation in finding.evaluations.items()
        }
