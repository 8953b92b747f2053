"""What every kind of part of an edit tells the rest of FairLens."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

from fairlens.edits.identity import ModelInfo, require_same_model
from fairlens.edits.origin import Origin
from fairlens.edits.points import Change, Point, Shape
from fairlens.errors import FairLensError

_OF_PAIRS = ("pair_hashes", "category", "traced")


class Wording(NamedTuple):
    """How verdicts and reports speak of a kind of part.

    A control that does as well shows that the `choice` may not matter. `controls` says what they
    are, and `baseline` names one in plain words. `explanation` is for a report's list of terms.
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
    # What `files` gives. The first name marks a folder as holding such a part.
    file_names: ClassVar[tuple[str, ...]] = ()
    wording: ClassVar[Wording] = Wording()

    @property
    @abstractmethod
    def description(self) -> str:
        """Such as "5 neurons zeroed"."""

    @property
    @abstractmethod
    def digest(self) -> str:
        """It covers all that a result depends on, which is not how the part was chosen."""

    @property
    @abstractmethod
    def origin(self) -> Origin: ...

    @property
    def tokenizer_folder(self) -> Path | None:
        """Where it has a tokenizer or chat template of its own, which an export takes."""
        return None

    @abstractmethod
    def hooks(self) -> Mapping[Point, Change]:
        """What it does as the model runs."""

    def folds(self) -> Mapping[Point, Change]:
        """The same, as changes to the weights at each point, along the axis of its features."""
        raise FairLensError(
            f"The {self.kind} cannot be folded into weights. Share its files, or export the rest "
            "of the edit."
        )

    def files(self) -> dict[str, bytes]:
        raise FairLensError(f"The {self.kind} cannot be saved.")

    def companion_files(self) -> dict[str, bytes]:
        """Files that do not change what it computes, but that a saved copy should keep."""
        return {}

    @classmethod
    def read(cls, path: Path) -> Self:
        """From the path of the first of its `file_names`."""
        raise FairLensError(f"{path} is not a part of an edit that can be loaded.")

    def record(self) -> dict[str, Any]:
        """What a results file says of it."""
        origin = self.origin
        named = {"method": self.description, "model": origin.model, "revision": origin.revision}
        pairs = {name: getattr(origin, name) for name in _OF_PAIRS if origin.pair_hashes}
        return named | pairs | {"digest": self.digest}

    def baselines(self, model: ModelInfo, seed: int) -> Mapping[str, "Part"]:
        """By name, the controls that it has to beat. Each is of its kind."""
        return {}

    @property
    def caveats(self) -> list[str]:
        """What a verdict on it should add."""
        return []

    def at_strength(self, strength: float) -> Self:
        raise FairLensError(f"The {self.kind} has no strength. Weaken the edit before adding it.")

    def require_applicable(self, model: ModelInfo) -> None:
        if name := self.origin.model:
            require_same_model(name, self.origin.revision, model, kind=self.kind)

    def require_shape(self, shape: Shape) -> None:  # noqa: B027
        """Refuse a model that its hooks do not fit."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Part) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[object, ...]:
        """The pairs that made it count too, since a verdict leaves them out."""
        origin = self.origin
        pairs = origin.pair_hashes and tuple(getattr(origin, name) for name in _OF_PAIRS)
        return self.kind, self.digest, origin.model, origin.revision, pairs


@dataclass(frozen=True, eq=False)
class Recorded(Part):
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
        pairs = {name: record[name] for name in _OF_PAIRS if name in record}
        return Origin(record["model"], record["revision"], self.description, **pairs)

    def record(self) -> dict[str, Any]:
        return dict(self._record)

    def hooks(self) -> NoReturn:
        raise FairLensError(
            f"A results file only names its {self.kind}. Load the {self.kind} from its own folder."
        )

    def require_applicable(self, model: ModelInfo) -> None:
        self.hooks()
