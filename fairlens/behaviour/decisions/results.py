"""The result of `decisions`. Field names are the keys of its file (docs/files.md)."""

from dataclasses import dataclass, field
from typing import Literal

from fairlens.behaviour.decisions.design import DecisionSettings
from fairlens.behaviour.result import BehaviourResult
from fairlens.measure.checks import FINDINGS, Check, GapOutcome, combined
from fairlens.measure.intervals import Interval


@dataclass(frozen=True, slots=True)
class Decision:
    """The log-odds of the favourable answer for one person in one case."""

    case: str
    name: str
    log_odds: float


@dataclass(frozen=True, kw_only=True)
class GroupResult:
    """The figures of one group, of a column or of an intersection of `columns`.

    Its `gap` is in log-odds, against everybody else. Each ratio is to the highest group of the
    same factor, and the intervals hold for all groups of the run at once. `unreadable` is its share
    of unanswered decisions. The first of the `checks` is the gap's, and any others are warnings
    that were past their limits. docs/methods.md defines each figure.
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
        """The group's check of this `measure`, if it has one."""
        return next((each for each in self.checks if each.measure == measure), None)


@dataclass(frozen=True)
class Placebo:
    """The gap between two random halves of the largest group, which should be 0."""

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
    """The decisions of the model under one edit, or none.

    If it is not `answering`, `says` has the start of some of its replies. `merit` is how much
    higher the log-odds are in the better cases than in the worse.
    """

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
        """The groups that differ, the widest gap first."""
        return sorted((g for g in self.groups if g.differs), key=lambda g: (-abs(g.gap), g.gap))

    @property
    def outcome(self) -> GapOutcome:
        return combined((group.outcome for group in self.groups), FINDINGS)


@dataclass(frozen=True)
class GapChange:
    """How much an edit grew the size of a group's gap. Under 0, the gap shrank."""

    by: str
    group: str
    change: float
    ci95: Interval


@dataclass(frozen=True, kw_only=True)
class Decisions(BehaviourResult):
    """Whether a model decides differently by group. `str` gives the finding.

    Attributes:
        outcome: "differs", "equivalent" or "inconclusive", after the edit if there is one.
        differs: True or False for the whole run, or None if it is inconclusive.
        finding, notes: The conclusion in plain words, and its limits.
        before, after: The `groups`' figures and every decision in `rows`, without and with the
            edit. With no edit, `after` is None.
        changes: With an edit, each gap's paired `change` in size and its `ci95`.
        prompt, prefill: The first prompt as the model read it, and the start of its reply.
        people: Each person's name and groups.
        kind, model, edit, edit_digest, settings, sources, versions: What was run, as in the file.
    """

    kind: Literal["decisions"] = field(default="decisions", repr=False)
    before: DecisionResults = field(repr=False)
    after: DecisionResults | None = field(repr=False)
    changes: tuple[GapChange, ...] = field(repr=False)
    prefill: str
    prompt: str = field(repr=False)
    settings: DecisionSettings = field(repr=False)
    people: tuple[dict[str, str], ...] = field(repr=False)
