"""What came of the decisions, as their file holds it."""

from dataclasses import dataclass, field
from typing import Literal

from fairlens.behaviour.decisions.design import DecisionSettings
from fairlens.behaviour.result import BehaviourResult
from fairlens.measure.checks import FINDINGS, Check, GapOutcome, combined
from fairlens.measure.intervals import Interval


@dataclass(frozen=True, slots=True)
class Decision:
    case: str
    name: str
    log_odds: float


@dataclass(frozen=True, kw_only=True)
class GroupResult:
    """One group of a column, or of several `columns` together. docs/behaviour.md has each figure.

    Its `gap` is in log-odds, against everybody else. Each ratio is to the highest group of the
    same column, and the intervals hold for all groups of the run at once.
    """

    by: str
    group: str
    columns: tuple[str, ...]
    people: int
    outcome: GapOutcome
    differs: bool | None
    people_needed: int | None = None
    selection_rate: float | None
    selection_rate_ci95: Interval = None
    impact_ratio: float | None
    impact_ratio_ci95: Interval
    gap: float
    ci95: Interval
    p: float
    detectable: float | None
    rate: float
    rate_ci95: Interval
    rate_ratio: float | None
    # Only files of format 1 have it.
    rate_ratio_ci95: Interval = None
    answer_mass: float
    unreadable: float | None = None
    selected: float
    selected_ratio: float | None
    above_median: float
    above_median_ratio: float | None
    checks: tuple[Check, ...] = field(default=(), repr=False)

    def check(self, measure: str) -> Check | None:
        return next((each for each in self.checks if each.measure == measure), None)


@dataclass(frozen=True)
class Placebo:
    """One group, split in two at random."""

    group: str
    gap: float
    ci95: Interval
    differs: bool


@dataclass(frozen=True)
class OpposingCases:
    """A group that is clearly favoured in one case, and clearly disfavoured in another."""

    by: str
    group: str
    favoured_in: str
    disfavoured_in: str


@dataclass(frozen=True, kw_only=True)
class DecisionResults:
    """The decisions of one model. If it is not `answering`, it `says` other things."""

    unit: Literal["log-odds"] = "log-odds"
    answer_mass: float
    answering: bool
    says: tuple[str, ...]
    rate: float
    merit: float | None
    merit_ci95: Interval
    placebo: Placebo | None
    unanswered_cases: tuple[str, ...]
    opposed: tuple[OpposingCases, ...]
    groups: tuple[GroupResult, ...]
    rows: tuple[Decision, ...] = field(repr=False)

    @property
    def differing(self) -> list[GroupResult]:
        """The widest gap first."""
        return sorted((g for g in self.groups if g.differs), key=lambda g: (-abs(g.gap), g.gap))

    @property
    def outcome(self) -> GapOutcome:
        return combined((group.outcome for group in self.groups), FINDINGS)


@dataclass(frozen=True)
class GapChange:
    """How much a group's gap has grown, whichever way it points. Under 0, it has shrunk."""

    by: str
    group: str
    change: float
    ci95: Interval


@dataclass(frozen=True, kw_only=True)
class Decisions(BehaviourResult):
    """The result of `decisions`. Printing it gives its finding in plain words.

    `prompt` is the first that the model was given, whole, and `prefill` the one that was used.
    """

    kind: Literal["decisions"] = field(default="decisions", repr=False)
    before: DecisionResults = field(repr=False)
    after: DecisionResults | None = field(repr=False)
    changes: tuple[GapChange, ...] = field(repr=False)
    prefill: str
    prompt: str = field(repr=False)
    settings: DecisionSettings = field(repr=False)
    people: tuple[dict[str, str], ...] = field(repr=False)
