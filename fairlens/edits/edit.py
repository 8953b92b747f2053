"""`Edit`, the value that says how to change what a model computes.

An edit is made of parts (neuron gains, a LoRA, an MQAR adapter), at most one of each kind. Each
part has an origin: the model, the method and the pairs that it was made from.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from fairlens.edits.gains import NeuronGains
from fairlens.edits.identity import ModelInfo
from fairlens.edits.loading import is_edit_folder, read_parts, write_edit_folder
from fairlens.edits.neurons import Neuron
from fairlens.edits.origin import Origin, Selection, gains_with_origin, merged, origin_of
from fairlens.edits.part import Part
from fairlens.edits.points import Change, Point
from fairlens.errors import FairLensError
from fairlens.storage.files import PathName, write_atomically
from fairlens.storage.formats import digest

# What an edit does at each point of a model, in the order of its parts.
Changes = Mapping[Point, tuple[Change, ...]]


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Edit:
    """An immutable set of neuron gains, with an optional LoRA and MQAR adapter.

    A gain multiplies a neuron: 0 zeroes it and 1 leaves it as it is. The model's weights never
    change. `len(edit)` counts the neurons, and one for each other part, so only an empty edit is
    false. Edits are equal, and hash alike, if their parts are.

    Neurons from `top`, `gains` and `split` remember their origin, so
    `Edit.zero(scores.top(10)[:5])` and `Edit(edit.gains)` keep it, with the category that judges
    them by default. Neurons rebuilt from their numbers have none. An edit that only inherits its
    model in this way runs on another model with a warning, where any other is refused. Edits whose
    neurons differ in origin are not equal.

    Args:
        gains: A gain within ±10,000 for each (layer, neuron).
        model: The name of the model that the neurons belong to.

    Attributes:
        gains: A dictionary from `Neuron` to gain.
        model: The model's name, or None if it is unknown or the parts disagree.
        neuron_count: How many neurons have a gain.
        adapter, lora: The `MqarAdapter` and the `Lora`, or None. In an edit from a results file
            they equal the real ones, but cannot run.

    Raises:
        FairLensError: If an index is negative, a gain is out of range, or `model` is not a name.
    """

    _neurons: NeuronGains
    _others: tuple[Part, ...]

    def __init__(
        self,
        gains: Mapping[Neuron, float] | Mapping[tuple[int, int], float],
        *,
        model: str | None = None,
    ) -> None:
        if not isinstance(model, str | None):
            raise FairLensError("An edit takes its model's name, such as model.info.name.")
        origin = origin_of(gains) if model is None else origin_of(gains).moved_to(model)
        vars(self).update(_neurons=NeuronGains.of(gains, origin), _others=())

    @classmethod
    def zero(cls, neurons: Iterable[tuple[int, int]], *, model: str | None = None) -> "Edit":
        """Make the edit that gives each of some neurons a gain of 0.

        Args:
            neurons: Each as (layer, neuron). Those from `Scores.top` bring their origin with them.
            model: The name of the model that they belong to.

        Returns:
            The edit.

        Raises:
            FairLensError: If an index is negative, or `model` is not a name.
        """
        edit = cls(dict.fromkeys(neurons, 0.0), model=model)
        if not isinstance(neurons, Selection):
            return edit
        # A whole selection is bound to its model, for which `model` may be another name.
        source = neurons.origin
        origin = origin_of(dict.fromkeys(neurons, 0.0)) if neurons else source
        made_for = {"model": model or source.model, "revision": source.revision}
        return edit.with_origin(origin, inherited=False, **made_for)

    @classmethod
    def of(cls, *parts: Part) -> "Edit":
        """Make an edit from parts. Of several parts of one kind, the last is used."""
        by_kind = {part.kind: part for part in (NeuronGains(), *parts)}
        edit = object.__new__(cls)
        neurons = by_kind.pop(NeuronGains.kind)
        vars(edit).update(_neurons=neurons, _others=tuple(map(by_kind.get, sorted(by_kind))))
        return edit

    @classmethod
    def load(cls, path: PathName) -> "Edit":
        """Read a saved edit.

        Args:
            path: An edit file, a folder from `save`, an MQAR adapter's folder, or a LoRA's folder
                or hub id.

        Returns:
            The edit, with all the parts that are there.

        Raises:
            FairLensError: If there is no edit at `path`, or its files are damaged.
        """
        return cls.of(*read_parts([Path(path)]))

    def save(self, path: PathName) -> None:
        """Write the edit, so that `Edit.load` and the commands' `--edit` give it back whole.

        Args:
            path: A JSON file for neurons alone, and otherwise a folder. With a LoRA, peft can open
                the folder, and reads only the LoRA. An edit that was saved there is replaced, and
                files that were added beside it stay.

        Raises:
            FairLensError: If no part names the neurons' model, or if the folder holds files but no
                saved edit.
        """
        path = Path(path).expanduser()
        if not (self._others or is_edit_folder(path)):
            return write_atomically(path, edit_file_bytes(self))
        if self._others and path.suffix.lower() == ".json":
            raise FairLensError(
                f"This edit ({self.description}) is saved as a folder. Name one without .json."
            )
        files: dict[str, bytes] = {}
        for part in self._saved_parts:
            files |= part.companion_files() | part.files()
        return write_edit_folder(path, files)

    def at_strength(self, strength: float) -> "Edit":
        """Weaken every part of the edit.

        Args:
            strength: From 0 for the unedited model to 1 for this edit.

        Returns:
            The edit, that share of the way.

        Raises:
            FairLensError: If `strength` is not a number from 0 to 1.
        """
        if not (isinstance(strength, Real) and 0 <= strength <= 1):
            raise FairLensError(f"The strength is {strength!r}. Use a number from 0 to 1.")
        if strength == 1:
            return self
        return self.of(*(part.at_strength(float(strength)) for part in self._all))

    def with_part(self, part: Part) -> "Edit":
        """Return the edit with `part` in place of any other of its kind."""
        return self.of(*self._all, part)

    def with_origin(self, origin: Origin | None = None, **changes: Any) -> "Edit":
        """Return the edit with another `origin` for its neurons, or with `changes` to theirs."""
        origin = replace(origin or self._neurons.origin, **changes)
        return self.with_part(replace(self._neurons, origin=origin))

    def with_adapter(self, adapter: Part | None) -> "Edit":
        """Add, replace or remove the edit's MQAR adapter.

        Args:
            adapter: An `MqarAdapter`, or None to remove it.

        Returns:
            A new edit, whose other parts are the same.

        Raises:
            FairLensError: If `adapter` is anything else.
        """
        return self._with("adapter", adapter, "an adapter. Use MqarAdapter.load(folder).")

    def with_lora(self, lora: Part | None) -> "Edit":
        """Add, replace or remove the edit's LoRA.

        Args:
            lora: A `Lora`, or None to remove it.

        Returns:
            A new edit, whose other parts are the same.

        Raises:
            FairLensError: If `lora` is anything else.
        """
        return self._with("lora", lora, "a LoRA. Use Lora.load(folder).")

    @property
    def adapter(self) -> Any:
        return next((part for part in self._others if part.kind == "adapter"), None)

    @property
    def lora(self) -> Any:
        return next((part for part in self._others if part.kind == "lora"), None)

    @property
    def gains(self) -> dict[Neuron, float]:
        return gains_with_origin(self._neurons.entries, self._neurons.origin)

    @property
    def model(self) -> str | None:
        return self.origin.model

    @property
    def neuron_count(self) -> int:
        return len(self._neurons)

    @property
    def parts(self) -> tuple[Part, ...]:
        """The edit's parts, with the neuron gains first unless there are none."""
        return self._all if self._neurons else self._others

    @property
    def origin(self) -> Origin:
        return merged([part.origin for part in self.parts or self._all])

    @property
    def description(self) -> str:
        """A phrase such as "5 neurons zeroed", or "MQAR adapter and 5 neurons zeroed"."""
        return " and ".join(part.description for part in reversed(self.parts or self._all))

    @cached_property
    def digest(self) -> str:
        """A hash of what the edit computes, for cache keys. Its origin is left out."""
        return digest([(part.kind, part.digest) for part in self.parts])

    @cached_property
    def changes(self) -> Changes:
        changes: dict[Point, tuple[Change, ...]] = {}
        for part in self.parts:
            for point, change in part.hooks().items():
                changes[point] = (*changes.get(point, ()), change)
        return changes

    @property
    def needs_glu(self) -> bool:
        """Whether the edit acts inside MLPs, and so needs a model whose MLPs are gated."""
        return bool(self._neurons) or any(point.name.startswith("mlp.") for point in self.changes)

    def controls(self, model: ModelInfo, seed: int) -> dict[str, "Edit"]:
        """Make the edits that this one has to beat, by name. Each swaps one part for a baseline."""
        baselines = (each for part in self.parts for each in part.baselines(model, seed).items())
        return {name: self.with_part(baseline) for name, baseline in baselines}

    def require_applicable(self, model: ModelInfo) -> None:
        """Raise `FairLensError` if a part was made for another model, or does not fit this one."""
        for part in reversed(self._all):
            part.require_applicable(model)

    def __len__(self) -> int:
        return len(self._neurons) + len(self._others)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Edit) and self._saved_parts == other._saved_parts

    def __hash__(self) -> int:
        return hash(self._saved_parts)

    def __repr__(self) -> str:
        gains = {tuple(neuron): gain for neuron, gain in self._neurons.entries}
        others = "".join(f".with_{part.kind}({part!r})" for part in self._others)
        return f"Edit({gains}, model={self._neurons.origin.model!r}){others}"

    def _with(self, kind: str, part: Part | None, what: str) -> "Edit":
        if part is None:
            return self.of(*(each for each in self._all if each.kind != kind))
        if not (isinstance(part, Part) and part.kind == kind):
            raise FairLensError(f"That is not {what}")
        return self.with_part(part)

    @property
    def _all(self) -> tuple[Part, ...]:
        return self._neurons, *self._others

    @cached_property
    def _saved_parts(self) -> tuple[Part, ...]:
        """The parts as `save` writes them: neurons that name no model take the other parts'.

        Equality goes by these, so that a loaded edit equals the one that was saved.
        """
        if self._neurons and self._others and self.model:
            return bound_to_model(self, self.model).parts
        return self.parts or self._all


NO_EDIT = Edit({})


# An edit, one of its parts, or the files and folders that hold them.
EditSource = Edit | Part | PathName | Sequence[PathName] | None


def as_edit(source: EditSource) -> Edit:
    """Make an `Edit` of anything that an `edit` option accepts."""
    if isinstance(source, Edit | Part):
        return source if isinstance(source, Edit) else Edit.of(source)
    if (paths := edit_paths(source)) or source is None:
        return Edit.of(*read_parts(paths))
    raise FairLensError(
        "That is not an edit. Use Edit.zero(neurons), Edit.load(path), "
        "Lora.load(folder) or MqarAdapter.load(folder)."
    )


def edit_paths(source: EditSource) -> list[Path]:
    """Return the paths that `source` names, or none if it holds anything but paths."""
    named = source if isinstance(source, list | tuple) else [source]
    paths = [Path(each) for each in named if isinstance(each, str | PathLike)]
    return paths if len(paths) == len(named) else []


def edit_file_bytes(edit: Edit) -> bytes:
    """Return the edit file of the edit's neurons, without any other part."""
    [data] = edit._neurons.files().values()
    return data


def bound_to_model(edit: Edit, model: str) -> Edit:
    """Return the edit with `model` as its neurons' model, unless they are bound to another."""
    if (origin := edit._neurons.origin).model and not origin.inherited:
        return edit
    return edit.with_origin(origin.moved_to(model))


def edit_files(edit: Edit, neurons_file: str, folder: str) -> dict[str, bytes]:
    """Return an edit's files by path: its neurons in `neurons_file`, and the rest in `folder`."""
    others = (each for part in edit._others if part.file_names for each in part.files().items())
    return {neurons_file: edit_file_bytes(edit)} | {f"{folder}/{n}": data for n, data in others}
