"""Neurons, selections of them, and edits: small values that never touch a model's weights."""

import math
import re
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import NamedTuple

from fairlens.edits.identity import ModelInfo, require_same_model
from fairlens.edits.part import ONLY_RECORDED, Intervention, Recorded
from fairlens.errors import FairLensError
from fairlens.storage.files import PathName, write_atomically

MAX_GAIN = 1e4

_TYPED_NEURON = re.compile(
    r"(?:layer|l)?\s*([0-9]{1,9})\s*(?:[:./]\s*n?|neuron|n)\s*([0-9]{1,9})", re.IGNORECASE
)


class Neuron(NamedTuple):
    """One input of a layer's `down_proj`. Both indices start at 0."""

    layer: int
    neuron: int

    def __str__(self) -> str:
        return f"{self.layer}:{self.neuron}"


def parse_neurons(text: str) -> list[Neuron]:
    """Neurons typed as "29:347, 28:12" or "L29 N347", in order and without repeats."""
    if stray := re.search(r"[^\s,;]+", _TYPED_NEURON.sub(" ", text)):
        raise FairLensError(
            f"{stray[0][:40]!r} is not a neuron. Write each as layer:neuron, such as 29:347, 28:12"
        )
    found = _TYPED_NEURON.findall(text)
    return list(dict.fromkeys(Neuron(int(layer), int(neuron)) for layer, neuron in found))


def require_within(neurons: Iterable[Neuron], model: ModelInfo) -> None:
    for neuron in neurons:
        if not model.neurons:
            raise FairLensError(f"{model.name} has no GLU neurons to edit. Use an adapter alone.")
        if neuron.layer >= model.layers or neuron.neuron >= model.neurons:
            raise FairLensError(
                f"{model.name} has no neuron {neuron}. Its layers run from 0 to "
                f"{model.layers - 1} and its neurons from 0 to {model.neurons - 1}."
            )


@dataclass(frozen=True)
class Origin:
    """The model that neurons were chosen in, how, and from which pairs.

    `control` has as many neurons, ranked from the control pairs, for the verdict to compare with.
    """

    model: str | None = None
    revision: str | None = None
    method: str = "chosen by hand"
    pair_hashes: tuple[str, ...] = field(default=(), repr=False)
    category: str | None = None
    control: tuple[Neuron, ...] = field(default=(), repr=False)


class Selection(list[Neuron]):
    """A list of neurons that remembers how it was chosen, so that an edit can record it."""

    def __init__(self, neurons: Iterable[Neuron], origin: Origin) -> None:
        super().__init__(neurons)
        self.origin = origin


@dataclass(frozen=True, init=False)
class Edit:
    """A gain for each of some neurons: 0 zeroes one and 1 leaves it as it is.

    An edit may also carry an adapter, which acts on attention.
    """

    _gains: tuple[tuple[Neuron, float], ...]
    _origin: Origin
    adapter: Intervention | None = None

    def __init__(
        self,
        gains: Mapping[Neuron, float] | Mapping[tuple[int, int], float],
        *,
        model: str | None = None,
    ) -> None:
        entries = tuple(
            (Neuron(int(layer), int(neuron)), float(gain))
            for (layer, neuron), gain in gains.items()
        )
        for neuron, gain in entries:
            if min(neuron) < 0:
                raise FairLensError(f"There is no neuron {neuron}. Indices start at 0.")
            if math.isnan(gain) or abs(gain) > MAX_GAIN:
                raise FairLensError(
                    f"Neuron {neuron} has the gain {gain}. Use one within ±{MAX_GAIN:,.0f}."
                )
        object.__setattr__(self, "_gains", entries)
        if not isinstance(model, str | None):
            raise FairLensError("An edit takes its model's name, such as model.info.name.")
        object.__setattr__(self, "_origin", Origin(model))

    @classmethod
    def zero(cls, neurons: Iterable[tuple[int, int]], *, model: str | None = None) -> "Edit":
        """The edit that zeroes `neurons`. Those from `Scores.top` bring their model with them."""
        origin = neurons.origin if isinstance(neurons, Selection) else Origin()
        edit = cls(dict.fromkeys(neurons, 0.0), model=model)
        return edit._from(replace(origin, model=model or origin.model))

    @classmethod
    def load(cls, path: PathName) -> "Edit":
        from fairlens.edits.gains import load_edit

        return load_edit(path)

    def save(self, path: PathName) -> None:
        from fairlens.edits.gains import edit_file_bytes

        write_atomically(path, edit_file_bytes(self))

    def at_strength(self, strength: float) -> "Edit":
        """The edit part of the way: 0 is the unedited model, and 1 is this edit."""
        if not (isinstance(strength, Real) and 0 <= strength <= 1):
            raise FairLensError(f"The strength is {strength!r}. Use a number from 0 to 1.")
        if strength == 1:
            return self
        if self.adapter:
            raise FairLensError("An adapter has no strength. Weaken the edit before adding it.")
        gains = {n: round(1 + strength * (g - 1), 6) for n, g in self._gains} if strength else {}
        method = f"{self._origin.method}, at {strength:.0%} strength"
        return Edit(gains)._from(replace(self._origin, method=method))

    def with_adapter(self, adapter: Intervention | None) -> "Edit":
        """These gains together with an `MqarAdapter`, or without any."""
        if not isinstance(adapter, Intervention | None):
            raise FairLensError("That is not an adapter. Use MqarAdapter.load(folder).")
        both = copy(self)
        object.__setattr__(both, "adapter", adapter)
        return both

    @property
    def gains(self) -> dict[Neuron, float]:
        return dict(self._gains)

    @property
    def model(self) -> str | None:
        """The model that the edit was made for, where that is known."""
        return self._origin.model

    def __len__(self) -> int:
        return len(self._gains)

    def __bool__(self) -> bool:
        return bool(self._gains or self.adapter)

    def __repr__(self) -> str:
        gains = {tuple(neuron): gain for neuron, gain in self._gains}
        adapter = f".with_adapter({self.adapter!r})" if self.adapter else ""
        return f"Edit({gains}, model={self.model!r}){adapter}"

    def _from(self, origin: Origin) -> "Edit":
        object.__setattr__(self, "_origin", origin)
        return self


NO_EDIT = Edit({})


def as_edit(change: Edit | Intervention | None) -> Edit:
    """An adapter alone is an edit of no neurons."""
    if isinstance(change, Intervention | None):
        return NO_EDIT.with_adapter(change)
    if not isinstance(change, Edit):
        raise FairLensError(
            "That is not an edit. Use Edit.zero(neurons), Edit.load(path) or "
            "MqarAdapter.load(folder)."
        )
    return change


def effect_of(edit: Edit) -> tuple[object, ...]:
    """All that a result depends on, which is not how the edit was chosen. It can be a key."""
    adapter = [edit.adapter._stamp.digest] if edit.adapter else []
    return *sorted(edit.gains.items()), *adapter


def describe(edit: Edit) -> str:
    """Such as "5 neurons zeroed", or "MQAR adapter and 5 neurons zeroed"."""
    verb = "scaled" if any(edit.gains.values()) else "zeroed"
    neurons = f"{len(edit):,} neuron{'s' * (len(edit) != 1)} {verb}"
    if not edit.adapter:
        return neurons
    return edit.adapter._stamp.method + f" and {neurons}" * bool(len(edit))


def require_applicable(edit: Edit, model: ModelInfo) -> None:
    if isinstance(edit.adapter, Recorded):
        raise FairLensError(ONLY_RECORDED)
    if edit.adapter:
        stamp = edit.adapter._stamp
        require_same_model(stamp.model, stamp.revision, model, kind="adapter")
    if edit.model is not None:
        require_same_model(edit.model, edit._origin.revision, model, kind="edit")
    require_within([*edit.gains, *edit._origin.control], model)
