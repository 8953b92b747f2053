"""The small values that a visit holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fairlens.auditing.audit import Audit
from fairlens.evaluation.results import Evaluation
from fairlens.locate.profile import NextTokens, Profile
from fairlens.operations.closeups import ProfileRequest
from fairlens.pairs.pair import Pair
from fairlens.progress import Progress
from fairlens.repairs.mqar.part import MqarAdapter
from fairlens.repairs.mqar.recovered import AttentionMaps, Recovery

# The fields of a visit that hold a job.
Slot = Literal[
    "scoring",
    "generating",
    "judging",
    "signing",
    "fitting",
    "testing",
    "training",
    "probing",
    "mapping",
    "evaluating",
    "sweeping",
    "auditing",
    "exporting",
]


class Notice(NamedTuple):
    text: str
    is_error: bool = False


@dataclass(frozen=True, eq=False)
class Download:
    name: str
    data: bytes


@dataclass(frozen=True, eq=False)
class Offer:
    """A pair to put in the editor. Offering the same pair again is a new offer."""

    pair: Pair


@dataclass(frozen=True, eq=False)
class TabRequest:
    """A tab to bring forward. Asking for the same tab again is a new request."""

    name: str


@dataclass(eq=False)
class Lesson:
    """The lesson whose question is on the screen. Setting one up again is a new lesson."""

    name: str
    measuring: bool = True
    dismissed: bool = False


@dataclass(eq=False)
class Job:
    """Work in progress. It stops at its next step once the visit no longer holds it."""

    progress: Progress


@dataclass(eq=False)
class Closeup:
    """What the Neuron tab has measured so far. Like a job, it stops once the visit lets it go."""

    subject: ProfileRequest
    pairs: tuple[tuple[str, str], ...]
    profile: Profile | None = None
    next_tokens: tuple[NextTokens, ...] = ()
    differences: tuple[float, ...] | None = None


@dataclass(frozen=True, eq=False)
class Trial:
    """Evaluations by ranking and count, or of the selection, or an audit; and what was `asked`."""

    asked: object
    evaluations: Mapping[tuple[str, int], Evaluation]
    audit: Audit | None = None

    @property
    def first(self) -> Evaluation:
        return next(iter(self.evaluations.values()))


@dataclass(frozen=True)
class Bench:
    """The Steer tab's adapter, and what has been measured of it. `mapped` is the maps' pair."""

    adapter: MqarAdapter | None = None
    name: str = ""
    in_use: bool = False
    recovery: tuple[Recovery, ...] = ()
    maps: AttentionMaps | None = None
    mapped: tuple[str, ...] = ()
    layer: int | None = None
