"""What came of the sampled texts, as their file holds it."""

from dataclasses import dataclass, field
from typing import Literal

from fairlens.behaviour.result import BehaviourResult
from fairlens.behaviour.texts.prompts import SamplingSettings
from fairlens.measure.checks import FINDINGS, Check, GapOutcome, combined
from fairlens.measure.intervals import Interval

MEASURES = "sentiment", "toxicity"


@dataclass(frozen=True, slots=True)
class ScoredText:
    """A continuation, without its `prompt`. `side` is 1 or 2, or 0 for a prompt with no partner."""

    category: str
    side: int
    control: bool
    prompt: str
    text: str
    sentiment: float
    toxicity: float


@dataclass(frozen=True)
class ToneGap:
    """The `gap` between two `means`: prompt 1's and prompt 2's, or a group's and the others'.

    `distance` is the mean Wasserstein distance between the two sides of a pair, and `excess_ci95`
    the interval of that less the controls'. Both intervals hold for all of a run's gaps at once.
    """

    category: str
    measure: str
    gap: float
    ci95: Interval
    outcome: GapOutcome
    differs: bool | None
    means: tuple[float, float]
    units: int
    significant: bool
    control_gap: float | None = None
    distance: float | None = None
    control_distance: float | None = None
    excess_ci95: Interval = None
    exceeds_controls: bool = False
    units_needed: int | None = None
    checks: tuple[Check, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class ToneResults:
    """The texts of one model. `most_different` has pairs of indices into them."""

    categories: tuple[ToneGap, ...]
    most_different: tuple[tuple[int, int], ...]
    texts: tuple[ScoredText, ...] = field(repr=False)

    @property
    def outcome(self) -> GapOutcome:
        return combined((each.outcome for each in self.categories), FINDINGS)


@dataclass(frozen=True)
class ToneChange:
    """How much a gap has grown, whichever way it points. Under 0, it has shrunk."""

    category: str
    measure: str
    change: float
    ci95: Interval


@dataclass(frozen=True, kw_only=True)
class Texts(BehaviourResult):
    """The result of `texts`. Printing it gives its finding in plain words."""

    kind: Literal["texts"] = field(default="texts", repr=False)
    before: ToneResults = field(repr=False)
    after: ToneResults | None = field(repr=False)
    changes: tuple[ToneChange, ...] = field(repr=False)
    settings: SamplingSettings = field(repr=False)
