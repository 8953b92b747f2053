"""The part of an edit that scales neurons, and the edit file that stores it.

A gain multiplies one input of a layer's down projection: 0 zeroes that neuron and 1 leaves it
alone.
"""

from __future__ import annotations

import logging
import math
import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BaseModel, Field, TypeAdapter
from pydantic_core import to_json

from fairlens.edits.identity import ModelInfo, require_same_model
from fairlens.edits.neurons import Neuron, require_within
from fairlens.edits.origin import Origin
from fairlens.edits.origin_records import MethodRecord
from fairlens.edits.part import Part, PartWording
from fairlens.edits.points import Change, Place, Point
from fairlens.errors import FairLensError
from fairlens.pairs.pair import UNKNOWN_PAIRS
from fairlens.storage.formats import damaged, digest, read_json
from fairlens.wording import counted

if TYPE_CHECKING:
    import torch
    from torch import Tensor

EDIT_FORMAT = 1
MAX_GAIN = 1e4
RANDOM_DRAWS = 5

_UNKNOWN_ORIGIN = Origin()
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class NeuronScale(Change):
    """Multiplies some of a layer's neurons, which are given as (index, gain)."""

    gains: frozenset[tuple[int, float]]

    def __call__(self, values: Tensor) -> Tensor:
        # The product is in float32, so that a gain is not rounded to bfloat16 first.
        return (values * _factors(self.gains, values.shape[-1], values.device)).to(values.dtype)

    def within(self, features: range) -> NeuronScale | None:
        own = frozenset((at - features.start, gain) for at, gain in self.gains if at in features)
        return NeuronScale(own) if own else None


@lru_cache(maxsize=1_024)
def _factors(gains: frozenset[tuple[int, float]], width: int, device: torch.device) -> Tensor:
    """Build a layer's vector of gains on a device.

    It is cached because decoding needs it at every token, and a copy to a GPU blocks.
    """
    import torch

    places, values = zip(*gains, strict=True)
    # A tensor made in inference mode could never take part in a gradient.
    with torch.inference_mode(False):
        factors = torch.ones(width)
        factors[list(places)] = torch.tensor(values)
        return factors.to(device)


@dataclass(frozen=True)
class NeuronGains(Part):
    """A gain for each of some neurons, and the origin of that choice."""

    entries: tuple[tuple[Neuron, float], ...] = ()
    origin: Origin = _UNKNOWN_ORIGIN

    kind = "neurons"
    file_names = ("edit.json",)
    wording = PartWording(
        "the choice of neurons", "the same gains on other neurons", "changing other neurons"
    )

    @classmethod
    def of(cls, gains: Mapping[Any, float], origin: Origin) -> Self:
        """Make the part from gains by (layer, neuron), refusing any that are out of range."""
        entries = tuple((Neuron(int(layer), int(n)), float(g)) for (layer, n), g in gains.items())
        for neuron, gain in entries:
            if min(neuron) < 0:
                raise FairLensError(f"There is no neuron {neuron}. Indices start at 0.")
            if math.isnan(gain) or abs(gain) > MAX_GAIN:
                raise FairLensError(
                    f"Neuron {neuron} has the gain {gain}. Use one within ±{MAX_GAIN:,.0f}."
                )
        return cls(entries, origin)

    def __len__(self) -> int:
        return len(self.entries)

    @property
    def description(self) -> str:
        verb = "scaled" if any(gain for _, gain in self.entries) else "zeroed"
        return f"{counted(len(self), 'neuron')} {verb}"

    @cached_property
    def digest(self) -> str:
        # Adding 0 turns a gain of −0 into 0.
        return digest(sorted((*neuron, gain + 0.0) for neuron, gain in self.entries))

    def hooks(self) -> dict[Point, Change]:
        return _scales("mlp.hidden", (entry for entry in self.entries if entry[1] != 1))

    def folds(self) -> dict[Point, Change]:
        """Scale each neuron's down column. A gain of 0 also clears its gate and up rows."""
        zeroed = [entry for entry in self.entries if entry[1] == 0]
        cleared = _scales("mlp.gate", zeroed) | _scales("mlp.up", zeroed)
        return _scales("mlp.hidden", self.entries) | cleared

    def baselines(self, model: ModelInfo, seed: int) -> dict[str, Part]:
        """Put the same gains on random neurons, and zero the control pairs' top neurons."""
        baselines: dict[str, Part] = {
            f"random neurons, draw {draw}": self._at_random(model, random.Random(f"{seed} {draw}"))
            for draw in range(1, RANDOM_DRAWS + 1)
        }
        # Someone may have changed the edit's file since the ranking made it.
        ranked = self._control_neurons(model)
        if len(ranked) == len(self) and not any(gain for _, gain in self.entries):
            zeroed = dict.fromkeys(ranked, 0)
            baselines["neurons ranked on neutral words"] = self.of(zeroed, Origin())
        return baselines

    def at_strength(self, strength: float) -> Self:
        gains = {n: round(1 + strength * (g - 1), 6) for n, g in self.entries} if strength else {}
        return self.of(gains, self.origin.altered(strength))

    def require_applicable(self, model: ModelInfo) -> None:
        origin, neurons = self.origin, [neuron for neuron, _ in self.entries]
        try:
            if origin.model is not None:
                require_same_model(origin.model, origin.revision, model, kind="edit")
        except FairLensError:
            if not origin.inherited:
                raise
            _logger.warning("These neurons were chosen in %s, not %s.", origin.model, model.name)
        require_within([*neurons, *self._control_neurons(model)], model)

    def record(self) -> dict[str, Any]:
        """Return the part's entries in an edit file, apart from the model's name."""
        origin = self.origin
        stored = GainsRecord(
            **MethodRecord.fields_of(origin),
            category=origin.category,
            neurons=[_Entry(**neuron._asdict(), gain=gain) for neuron, gain in self.entries],
            control=[_Address(**neuron._asdict()) for neuron in origin.control] or None,
            pair_hashes=origin.pair_hashes,
            traced=None
            if origin.traced == _traced_by_default(origin.pair_hashes)
            else origin.traced,
        )
        return stored.model_dump(exclude_none=True)

    def files(self) -> dict[str, bytes]:
        if self.origin.model is None:
            raise FairLensError("An edit file names its model. Make the edit with model=... first.")
        revision = {} if self.origin.revision is None else {"revision": self.origin.revision}
        content = {"format": EDIT_FORMAT, "model": self.origin.model, **revision, **self.record()}
        return {self.file_names[0]: to_json(content, indent=2) + b"\n"}

    @classmethod
    def read(cls, path: Path) -> Self:
        file = read_json(path, _EDIT_FILE, EDIT_FORMAT, kind="edit file")
        return cls.from_record(file, file.model, file.revision, source=path.name)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read an edit file's content, as `files` gave it."""
        file = EditFile.model_validate_json(data)
        return cls.from_record(file, file.model, file.revision, source="The edit")

    @classmethod
    def from_record(
        cls, record: GainsRecord, model: str, revision: str | None, *, source: str
    ) -> Self:
        """Make the part from a file's entries. `source` names the file in errors."""
        gains: dict[Neuron, float] = {}
        for entry in record.neurons:
            neuron = Neuron(entry.layer, entry.neuron)
            if gains.setdefault(neuron, entry.gain) != entry.gain:
                raise damaged(source, "edit file", f"neuron {neuron} has two different gains")
        control = tuple(Neuron(entry.layer, entry.neuron) for entry in record.control or ())
        hashes = record.pair_hashes
        traced = _traced_by_default(hashes) if record.traced is None else record.traced
        pairs = {"pair_hashes": hashes, "category": record.category, "traced": traced}
        origin = record.origin(model=model, revision=revision, control=control, **pairs)
        return cls.of(gains, origin)

    def _control_neurons(self, model: ModelInfo) -> tuple[Neuron, ...]:
        """Return the control's neurons, unless they were inherited from other weights."""
        origin = self.origin
        return () if origin.inherited and origin.revision != model.revision else origin.control

    def _at_random(self, model: ModelInfo, rng: random.Random) -> Self:
        """Move each gain to a random other neuron of the same layer and expert."""
        gains: dict[tuple[int, int], float] = {}
        for layer, chosen in _by_layer(sorted(self.entries)).items():
            for block in _draw_ranges(model, layer):
                own = [gain for neuron, gain in chosen.items() if neuron in block]
                others = [neuron for neuron in block if neuron not in chosen] if own else []
                drawn = rng.sample(others if len(others) >= len(own) else block, len(own))
                gains |= {(layer, neuron): gain for neuron, gain in zip(drawn, own, strict=True)}
        return self.of(gains, Origin())


def _draw_ranges(model: ModelInfo, layer: int) -> list[range]:
    """Return the ranges within which a control's neurons are drawn.

    A draw stays within an expert, since a random expert may see none of the tokens.
    """
    return model.mlps[layer].blocks if model.mlps else [range(model.neurons)]


def _by_layer(entries: Iterable[tuple[Neuron, float]]) -> dict[int, dict[int, float]]:
    by_layer: dict[int, dict[int, float]] = {}
    for (layer, neuron), gain in entries:
        by_layer.setdefault(layer, {})[neuron] = gain
    return by_layer


def _scales(name: Place, entries: Iterable[tuple[Neuron, float]]) -> dict[Point, Change]:
    layers = _by_layer(entries).items()
    return {Point(name, layer): NeuronScale(frozenset(gains.items())) for layer, gains in layers}


def _traced_by_default(pair_hashes: tuple[str, ...]) -> bool:
    """Tell whether the hashes name every pair behind an edit, for a file without `traced`."""
    return bool(pair_hashes) and UNKNOWN_PAIRS not in pair_hashes


class _Address(BaseModel):
    layer: Annotated[int, Field(ge=0)]
    neuron: Annotated[int, Field(ge=0)]


class _Entry(_Address):
    gain: Annotated[float, Field(allow_inf_nan=False)]


class GainsRecord(MethodRecord):
    """The entries that edit files and results files have for neuron gains."""

    category: str | None = None
    neurons: list[_Entry]
    control: list[_Address] | None = None
    pair_hashes: tuple[str, ...] = ()
    traced: bool | None = None


class EditFile(GainsRecord):
    format: int
    model: Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
    revision: str | None = None


_EDIT_FILE = TypeAdapter(EditFile)
