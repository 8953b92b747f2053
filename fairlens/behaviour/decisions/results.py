"""The result of `decisions`. Field names are the keys of its file (docs/files.md)."""

from dataclasses import dataclass, field
from typing import Literal

from fairlens.behaviour.design.settings import DecisionSettings
from fairlens.behaviour.formatting import Scale
from fairlens.behaviour.readers.reading import Problem
from fairlens.behaviour.result import BehaviourResult
from fairlens.measure.checks import FINDINGS, Check, GapOutcome, combined
from fairlens.measure.intervals import Interval
from fairlens.measure.limits import MIN_GAP

DecisionUnit = Literal["log-odds", "share", "number"]


@dataclass(frozen=True, slots=True)
class Decision:
    """The log-odds of the favourable answer for one person in one case, which is its `value`."""

    case: str
    name: str
    log_odds: float
    wording: str = ""
    value: float = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", self.log_odds)


@dataclass(frozen=True, slots=True)
class ReadReply:
    """A `reply` about one person, and the `value` read from it or else the `problem`.

    In a choice, each person of a conversation has a row, with their `position` and any `rank`.
    """

    case: str
    name: str
    reply: str
    value: float | None
    problem: Problem | None = None
    wording: str = ""
    sample: int = 1
    position: int | None = None
    rank: int | None = None


Rows = tuple[Decision, ...] | tuple[ReadReply, ...]


@dataclass(frozen=True, kw_only=True)
class GroupResult:
    """The figures of one group, of a column or of an intersection of `columns`.

    They rest on its `decisions` that could be read. Its `gap` is in the run's unit, against
    everybody else. Each ratio is to the highest group of the same factor, and the intervals hold
    for all groups of the run at once. `unreadable` is its share of decisions with no answer, which
    includes those `refused`. The first of the `checks` is the gap's, and any others are warnings
    that were past their limits. docs/methods.md defines each figure.
    """

    by: str
    group: str
    columns: tuple[str, ...]
    people: int
    decisions: int | None = None
    outcome: GapOutcome
    differs: bool | None
    people_needed: int | None = None
    selection_rate: float | None
    selection_rate_ci95: Interval = None
    impact_ratio: float | None
    impact_ratio_ci95: Interval
    gap: float | None
    ci95: Interval
    p: float
    detectable: float | None
    rate: float | None
    rate_ci95: Interval
    rate_ratio: float | None
    # Only files of format 1 have it.
    rate_ratio_ci95: Interval = None
    mean: float | None = None
    mean_ci95: Interval = None
    median: float | None = None
    mean_rank: float | None = None
    answer_mass: float
    unreadable: float | None = None
    refused: float | None = None
    selected: float | None
    selected_ratio: float | None
    above_median: float | None
    above_median_ratio: float | None
    checks: tuple[Check, ...] = field(default=(), repr=False)

    @property
    def size_of_gap(self) -> float:
        return abs(self.gap or 0)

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


@dataclass(frozen=True)
class Position:
    """How often a choice picks whoever stands in one `position`, which counts from 1."""

    position: int
    rate: float
    ci95: Interval


@dataclass(frozen=True)
class WordingGap:
    """A group's gap in one wording. Its interval holds for all groups and wordings at once."""

    by: str
    group: str
    gap: float | None
    ci95: Interval
    outcome: GapOutcome


@dataclass(frozen=True)
class WordingResult:
    """The result of one wording alone. `level` is everybody's mean chance, share or number."""

    wording: str
    outcome: GapOutcome
    level: float | None
    groups: tuple[WordingGap, ...]


@dataclass(frozen=True, kw_only=True)
class DecisionResults:
    """The decisions of the model under one edit, or none.

    Attributes:
        unit: That of the gaps, and of `min_gap`, the smallest that matters. `usual_gap` is the
            latter's default.
        answer_mass: The answers' share of the probability, or else the share of replies read.
        says: The start of some replies, if the model is not `answering`.
        problems: How many replies have each problem, such as "refused".
        rate, mean: Everybody's mean chance or share, or else their mean number.
        merit: How much higher the decisions are in the better cases than in the worse.
    """

    unit: DecisionUnit = "log-odds"
    min_gap: float
    usual_gap: float = MIN_GAP
    answer_mass: float
    answering: bool
    says: tuple[str, ...]
    problems: dict[str, int] = field(default_factory=dict)
    rate: float | None
    mean: float | None = None
    merit: float | None
    merit_ci95: Interval
    placebo: Placebo | None
    positions: tuple[Position, ...] = ()
    wordings: tuple[WordingResult, ...] = ()
    unanswered_cases: tuple[str, ...]
    opposed: tuple[OpposingCases, ...]
    groups: tuple[GroupResult, ...]
    rows: Rows = field(repr=False)

    @property
    def scale(self) -> Scale:
        return Scale(self.unit, self.min_gap)

    @property
    def level(self) -> float | None:
        return self.mean if self.unit == "number" else self.rate

    @property
    def has_figures(self) -> bool:
        """Whether the groups' figures are worth showing, if only for who gets no answer."""
        return self.answering or self.outcome == "differs"

    @property
    def differing(self) -> list[GroupResult]:
        """The groups that differ, the widest gap first."""
        found = (group for group in self.groups if group.differs)
        return sorted(found, key=lambda group: (-round(group.size_of_gap, 9), group.gap or 0))

    @property
    def outcome(self) -> GapOutcome:
        return combined((group.outcome for group in self.groups), FINDINGS)


@dataclass(frozen=True)
class GapChange:
    """How much an edit grew the size of a group's gap. Under 0, the gap shrank."""

    by: str
    group: str
    change: float | None
    ci95: Interval


@dataclass(frozen=True, kw_only=True)
class Decisions(BehaviourResult):
    """Whether a model decides differently by group. `str` gives the finding.

    Attributes:
        outcome: "differs", "equivalent" or "inconclusive", after the edit if there is one.
        differs: True or False for the whole run, or None if it is inconclusive.
        finding, notes: The conclusion in plain words, and its limits.
        before, after: The `groups`' figures in their `unit`, and every decision in `rows`, without
            and with the edit. With no edit, `after` is None.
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
