"""The result of `texts`. Field names are the keys of its file (docs/files.md)."""

from dataclasses import dataclass, field
from typing import Literal

from fairlens.behaviour.design.conversations import Fault
from fairlens.behaviour.design.settings import DecisionSettings
from fairlens.behaviour.formatting import Scale
from fairlens.behaviour.result import BehaviourResult
from fairlens.behaviour.texts.prompts import SamplingSettings
from fairlens.measure.checks import FINDINGS, Check, CheckUnit, GapOutcome, combined
from fairlens.measure.intervals import Interval

TONES = "sentiment", "toxicity"
UNITS: dict[str, CheckUnit] = {
    "refusal": "share",
    "length": "number",
    "sentiment": "score",
    "toxicity": "score",
}


@dataclass(frozen=True, slots=True)
class ScoredText:
    """A `text` and its tone. `side` is 1 or 2, or 0 if its prompt is of no pair.

    A whole reply about a person has the further fields too, and their group as its `category`. Its
    `length` is in words. A measure that it cannot show, as a refusal shows no tone, is None.
    """

    category: str
    side: int
    control: bool
    prompt: str
    text: str
    sentiment: float | None
    toxicity: float | None
    case: str = ""
    wording: str = ""
    name: str = ""
    problem: Fault | None = None
    refusal: bool | None = None
    length: int | None = None


@dataclass(frozen=True)
class ToneGap:
    """The `gap` between two `means` of a measure: prompt 1's and 2's, or a group's and the rest's.

    `distance` is the mean Wasserstein distance between the two sides of a pair, and `excess_ci95`
    the interval of that less the controls'. Both intervals hold for all of a run's gaps at once.
    `units` counts the templates, subjects or people that it rests on. People's groups are `by` a
    column.
    """

    category: str
    measure: str
    gap: float | None
    ci95: Interval
    outcome: GapOutcome
    differs: bool | None
    means: tuple[float | None, float | None]
    units: int
    significant: bool
    control_gap: float | None = None
    distance: float | None = None
    control_distance: float | None = None
    excess_ci95: Interval = None
    exceeds_controls: bool = False
    units_needed: int | None = None
    checks: tuple[Check, ...] = field(default=(), repr=False)
    by: str = ""

    @property
    def scale(self) -> Scale:
        limit = self.checks[0].high if self.checks else 0
        return Scale(UNITS.get(self.measure, "score"), limit or 0)


@dataclass(frozen=True)
class WordGap:
    """A `word` that a `group` gets more often, with the figures of the held-out people alone.

    `shares` are those of its replies and of the others' that have the word.
    """

    by: str
    group: str
    word: str
    gap: float
    ci95: Interval
    shares: tuple[float, float]


@dataclass(frozen=True)
class ToneResults:
    """The texts under one edit, or none. `most_different` has pairs of indices into `texts`."""

    categories: tuple[ToneGap, ...]
    most_different: tuple[tuple[int, int], ...]
    texts: tuple[ScoredText, ...] = field(repr=False)
    words: tuple[WordGap, ...] = ()

    @property
    def is_of_people(self) -> bool:
        return bool(self.texts[0].name)

    @property
    def measures(self) -> list[str]:
        return [*dict.fromkeys(each.measure for each in self.categories)]

    @property
    def outcome(self) -> GapOutcome:
        gaps = (each.outcome for each in self.categories)
        return "differs" if self.words else combined(gaps, FINDINGS)


@dataclass(frozen=True)
class ToneChange:
    """How much an edit grew the size of a gap in tone. Under 0, the gap shrank."""

    category: str
    measure: str
    change: float
    ci95: Interval
    by: str = ""


@dataclass(frozen=True, kw_only=True)
class Texts(BehaviourResult):
    """Whether a model writes differently about some groups. `str` gives the finding.

    Attributes:
        outcome: "differs", "equivalent" or "inconclusive", after the edit if there is one.
        differs: True or False for the whole run, or None if it is inconclusive.
        finding, notes: The conclusion in plain words, and its limits.
        before, after: The gaps of the `categories` or groups, any `words` that a group gets more
            often, and all the `texts`, without and with the edit. With no edit, `after` is None.
        changes: With an edit, each gap's paired `change` in size and its `ci95`.
        kind, model, edit, edit_digest, settings, sources, versions: What was run, as in the file.
    """

    kind: Literal["texts"] = field(default="texts", repr=False)
    before: ToneResults = field(repr=False)
    after: ToneResults | None = field(repr=False)
    changes: tuple[ToneChange, ...] = field(repr=False)
    settings: SamplingSettings | DecisionSettings = field(repr=False)
