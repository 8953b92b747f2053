"""`Part`, the interface of each kind of change that an edit can hold, such as gains or a LoRA."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

from fairlens.edits.identity import ModelInfo, require_same_model
from fairlens.edits.origin import Origin
from fairlens.edits.points import Change, Point, Shape
from fairlens.errors import FairLensError

_PAIR_FIELDS = ("pair_hashes", "category", "traced")


class PartWording(NamedTuple):
    """The phrases with which verdicts and reports describe a kind of part.

    Attributes:
        choice: What may not matter, if a control does as well as the part.
        controls: What its controls are.
        baseline: One of its controls, in plain words.
        explanation: Its entry in a report's list of terms.
    """

    choice: str = "the method"
    controls: str = "a simpler version of it"
    baseline: str = "a control"
    explanation: str = ""


class Part(ABC):
    """An immutable value that changes what a model computes, and never its weights.

    An edit has at most one part of each `kind`, which is a noun and the part's key in a results
    file. A kind gives its description, digest, origin and hooks. The rest has defaults.
    """

    kind: str
    # The names that `files` gives. The first marks a folder as holding such a part.
    file_names: ClassVar[tuple[str, ...]] = ()
    wording: ClassVar[PartWording] = PartWording()
    # Where the part has a tokenizer or chat template of its own, which an export takes.
    tokenizer_folder: Path | None = None

    @property
    @abstractmethod
    def description(self) -> str:
        """A phrase such as "5 neurons zeroed"."""

    @property
    @abstractmethod
    def digest(self) -> str:
        """A hash of what the part computes, for cache keys. Its origin is left out."""

    @property
    @abstractmethod
    def origin(self) -> Origin:
        """The model, the method and the pairs that the part was made from."""

    @abstractmethod
    def hooks(self) -> Mapping[Point, Change]:
        """Return the change that the part makes at each point while the model runs."""

    def folds(self) -> Mapping[Point, Change]:
        """Return the hooks as changes to the weights at each point, along its feature axis."""
        raise FairLensError(
            f"The {self.kind} cannot be folded into weights. Share its files, or export the rest "
            "of the edit."
        )

    def files(self) -> dict[str, bytes]:
        """Return the files that `read` needs, by name."""
        raise FairLensError(f"The {self.kind} cannot be saved.")

    def companion_files(self) -> dict[str, bytes]:
        """Return files that do not change what it computes, but that a saved copy keeps."""
        return {}

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a part, given the path of the first of its `file_names`."""
        raise FairLensError(f"{path} is not a part of an edit that can be loaded.")

    def record(self) -> dict[str, Any]:
        """Return the part's entry in a results file."""
        origin = self.origin
        named = {"method": self.description, "model": origin.model, "revision": origin.revision}
        pairs = {name: getattr(origin, name) for name in _PAIR_FIELDS if origin.pair_hashes}
        return named | pairs | {"digest": self.digest}

    def baselines(self, model: ModelInfo, seed: int) -> Mapping[str, "Part"]:
        """Make the controls that the part has to beat, by name. Each is of the same kind."""
        return {}

    @property
    def caveats(self) -> list[str]:
        """Sentences that a verdict on the part should add."""
        return []

    def at_strength(self, strength: float) -> Self:
        """Weaken the part: 0 leaves the model unedited, and 1 leaves the part as it is."""
        raise FairLensError(f"The {self.kind} has no strength. Weaken the edit before adding it.")

    def require_applicable(self, model: ModelInfo) -> None:
        """Refuse a model that the part was not made for."""
        if name := self.origin.model:
            require_same_model(name, self.origin.revision, model, kind=self.kind)

    def require_shape(self, shape: Shape) -> None:  # noqa: B027
        """Refuse a model that the part's hooks do not fit."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Part) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[object, ...]:
        """What equality compares. The part's pairs count, since a verdict leaves them out."""
        origin = self.origin
        pairs = origin.pair_hashes and tuple(getattr(origin, name) for name in _PAIR_FIELDS)
        return self.kind, self.digest, origin.model, origin.revision, pairs


@dataclass(frozen=True, eq=False)
class PartInTraining(Part):
    """A part whose weights are still changing, so nothing computed with it may be cached."""

    kind: str
    _changes: Mapping[Point, Change]

    description = digest = "a part that is being trained"
    origin = Origin()

    def hooks(self) -> Mapping[Point, Change]:
        return self._changes


@dataclass(frozen=True, eq=False)
class RecordedPart(Part):
    """A part that a results file names. It equals the real one, and cannot run."""

    kind: str
    _record: Mapping[str, Any]

    @property
    def description(self) -> str:
        return str(self._record["method"])

    @property
    def digest(self) -> str:
        return str(self._record["digest"])

    @property
    def origin(self) -> Origin:
        record = self._record
        pairs = {name: record[name] for name in _PAIR_FIELDS if name in record}
        return Origin(record["model"], record["revision"], self.description, **pairs)

    def record(self) -> dict[str, Any]:
        return dict(self._record)

    def hooks(self) -> NoReturn:
        raise FairLensError(
            f"A results file only names its {self.kind}. Load the {self.kind} from its own folder."
        )

    def require_applicable(self, model: ModelInfo) -> None:
        self.hooks()
