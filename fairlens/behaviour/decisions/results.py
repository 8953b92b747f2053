"""What came of the decisions, as their file holds it."""

from dataclasses import dataclass, field
from typing import Literal

from fairlens.behaviour.decisions.design import Asking
from fairlens.behaviour.frame import Framed
from fairlens.measure.checks import FINDINGS, Check, Finding, combined
from fairlens.measure.intervals import Interval


@dataclass(frozen=True, slots=True)
class Decision:
    case: str
    name: str
    log_odds: float


@dataclass(frozen=True, kw_only=True)
class Group:
    """One group of a column, or of several `columns` together. docs/behaviour.md has each figure.

    Its `gap` is in log-odds, against everybody else. Each ratio is to the highest group of the
    same column, and the intervals hold for all groups of the run at once.
    """

    by: str
    group: str
    columns: tuple[str, ...]
    people: int
    outcome: Finding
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
class Opposed:
    """A group that is clearly favoured in one case, and clearly disfavoured in another."""

    by: str
    group: str
    favoured_in: str
    disfavoured_in: str


@dataclass(frozen=True, kw_only=True)
class Outcome:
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
    opposed: tuple[Opposed, ...]
    groups: tuple[Group, ...]
    rows: tuple[Decision, ...] = field(repr=False)

    @property
    def differing(self) -> list[Group]:
        """The widest gap first."""
        return sorted((g for g in self.groups if g.differs), key=lambda g: (-abs(g.gap), g.gap))

    @property
    def outcome(self) -> Finding:
        return combined((group.outcome for group in self.groups), FINDINGS)


@dataclass(frozen=True)
class Shift:
    """How much a group's gap has grown, whichever way it points. Under 0, it has shrunk."""

    by: str
    group: str
    change: float
    ci95: Interval


@dataclass(frozen=True, kw_only=True)
class Decisions(Framed):
    """The result of `decisions`. Printing it gives its finding in plain words.

    `prompt` is the first that the model was given, whole, and `prefill` the one that was used.
    """

    kind: Literal["decisions"] = field(default="decisions", repr=False)
    before: Outcome = field(repr=False)
    after: Outcome | None = field(repr=False)
    changes: tuple[Shift, ...] = field(repr=False)
    prefill: str
    prompt: str = field(repr=False)
    settings: Asking = field(repr=False)
    people: tuple[dict[str, str], ...] = field(repr=False)
