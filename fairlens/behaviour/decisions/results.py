"""What came of the decisions, as their file holds it."""

from dataclasses import dataclass, field
from typing import Literal

from fairlens.behaviour.decisions.design import JOINT, Asking
from fairlens.behaviour.frame import Framed, any_of
from fairlens.measure.groups import ALPHA
from fairlens.measure.intervals import Interval

# The US EEOC's rule of thumb for an impact ratio.
FOUR_FIFTHS = 0.8


@dataclass(frozen=True, slots=True)
class Decision:
    case: str
    name: str
    log_odds: float


@dataclass(frozen=True)
class Group:
    """Its `gap` is in log-odds, against everybody else. `differs` is None if there is no finding.

    `selected` is the share of its decisions above even odds, and `above_median` above the median
    of their case. Each ratio is to the highest group of the same column.
    """

    by: str
    group: str
    people: int
    rate: float
    rate_ci95: Interval
    impact_ratio: float | None
    impact_ratio_ci95: Interval
    gap: float
    ci95: Interval
    p: float
    differs: bool | None
    detectable: float | None
    answer_mass: float
    selected: float
    selected_ratio: float | None
    above_median: float
    above_median_ratio: float | None

    @property
    def is_slight(self) -> bool:
        """Whether its gap is significant, but too small to matter."""
        return self.differs is False and self.p <= ALPHA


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


@dataclass(frozen=True)
class Outcome:
    """The decisions of one model. If it is not `answering`, it `says` other things."""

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
    def differs(self) -> bool | None:
        """Whether any group does. None if that cannot be told."""
        # Small intersections often have no finding, which says nothing against the columns'.
        return any_of(g.differs for g in self.groups if g.differs or JOINT not in g.by)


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
    finding: str
    notes: tuple[str, ...] = field(repr=False)
    prefill: str
    prompt: str = field(repr=False)
    settings: Asking = field(repr=False)
    sources: dict[str, str] = field(repr=False)
    people: tuple[dict[str, str], ...] = field(repr=False)

    def __str__(self) -> str:
        return self.finding

    @property
    def differs(self) -> bool | None:
        """Whether any group does, after the edit if there is one. None if that cannot be told."""
        return (self.after or self.before).differs
