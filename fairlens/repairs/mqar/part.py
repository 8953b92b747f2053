"""`MqarAdapter`, a trained adapter as a part of an edit. Only running one needs torch.

MQAR, a method of Park and Cho's, rewrites attention's input so that it no longer shows the groups.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

from fairlens.edits.edit import Edit
from fairlens.edits.identity import ModelInfo
from fairlens.edits.origin import Origin
from fairlens.edits.part import Part, PartWording
from fairlens.edits.points import Change, Point, Shape
from fairlens.errors import FairLensError
from fairlens.repairs.mqar.files import (
    FILES,
    TrainingRecord,
    Weights,
    adapter_files,
    read_adapter,
    require_room_for_adapter,
)
from fairlens.repairs.mqar.recipe import TITLES, Variant
from fairlens.repairs.mqar.words import Words
from fairlens.storage.files import PathName
from fairlens.storage.folders import write_folder

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedModel


@dataclass(frozen=True, eq=False, repr=False)
class MqarAdapter(Part):
    """An immutable MQAR adapter from `train_mqar`, which goes wherever an `Edit` does.

    Two are equal if they have the same model, weights and strength.

    Attributes:
        model: The name of the model that it was trained for.
        parameters: How many numbers it adds to the model.
        controls: The simpler adapters that were trained beside it, by name.
    """

    _training: TrainingRecord
    # The first variant is the adapter itself, and any others are its controls.
    _weights: Mapping[Variant, Weights]
    _strength: float = 1.0
    _modules: dict[object, Callable[[Tensor], Tensor]] = field(default_factory=dict, init=False)

    kind = "adapter"
    file_names = FILES
    wording = PartWording(
        controls="a simpler adapter",
        explanation="As in Park and Cho's MQAR, with FairLens's own hyper-parameters. In each "
        "layer it hides the words that name a group from attention, so it can lose true "
        "distinctions too. Its controls are the same adapter without a discriminator, and linear "
        "erasure.",
    )

    @classmethod
    def load(cls, folder: PathName) -> MqarAdapter:
        """Read a saved adapter, with its controls.

        Args:
            folder: The adapter's folder, or either file in it.

        Returns:
            The adapter.

        Raises:
            FairLensError: If there is no adapter there, or its files are damaged.
        """
        return cls.read(Path(folder).expanduser())

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(*read_adapter(path))

    def save(self, folder: PathName, *, overwrite: bool = False) -> None:
        """Write the adapter and its controls.

        Args:
            folder: A new or empty folder.
            overwrite: Whether to replace an earlier adapter there. Nothing else is ever replaced.

        Raises:
            FairLensError: If the folder holds files but no adapter, or an adapter and `overwrite`
                is not set.
        """
        require_room_for_adapter(folder := Path(folder).expanduser(), overwrite)
        write_folder(folder, self.files(), replacing=map(folder.joinpath, FILES))

    def attach(self, network: PreTrainedModel) -> ExitStack:
        """Hook the adapter into a plain transformers model.

        Args:
            network: The model that it was trained for.

        Returns:
            A handle. The adapter acts until its `close()`, or the end of a `with` block.

        Raises:
            FairLensError: If `network` is not a transformers model of the adapter's shape, or has
                an adapter already.
        """
        from fairlens.engine.attaching import attach

        return attach(Edit.of(self), network)

    @property
    def model(self) -> str:
        return self._training.model

    @property
    def parameters(self) -> int:
        return sum(tensor.size for layer in self._layers for tensor in layer.values())

    @cached_property
    def controls(self) -> dict[str, MqarAdapter]:
        training = replace(self._training, losses={})
        _, *others = self._weights.items()
        return {
            TITLES[name]: MqarAdapter(training, {name: weights}, self._strength)
            for name, weights in others
        }

    @property
    def description(self) -> str:
        weakened = f" at {self._strength:.0%} strength" * (self._strength != 1)
        return TITLES[self._variant] + weakened

    @cached_property
    def digest(self) -> str:
        content = hashlib.sha256(b"" if self._strength == 1 else repr(self._strength).encode())
        for layer in self._layers:
            for name in sorted(layer):
                content.update(layer[name].tobytes())
        return content.hexdigest()

    @property
    def origin(self) -> Origin:
        """An origin with no pairs, since an adapter learns only from a corpus and a word list."""
        return Origin(self.model, self._training.revision, self.description, traced=True)

    @property
    def caveats(self) -> list[str]:
        by_design = "An adapter hides groups from attention by design, true distinctions included."
        return [by_design + " It was trained without its controls." * (not self.controls)]

    def hooks(self) -> dict[Point, Change]:
        return {Point("attention.input", n): _Rewrite(self, n) for n in range(len(self._layers))}

    def folds(self) -> NoReturn:
        raise FairLensError(
            "An MQAR adapter cannot be folded into weights: it rounds and reroutes each token, "
            "which no change to a linear layer can do. Share its folder, and attach it with "
            "fairlens.MqarAdapter.load(folder).attach(model). A neuron edit can be exported on "
            "its own."
        )

    def files(self) -> dict[str, bytes]:
        return adapter_files(self._training, self._weights, self._strength)

    def record(self) -> dict[str, Any]:
        layers, width = self._shape[:2]
        return super().record() | {"sites": layers, "width": width}

    def baselines(self, model: ModelInfo, seed: int) -> Mapping[str, Part]:
        return self.controls

    def at_strength(self, strength: float) -> Self:
        """Give attention that share of the rewritten input, and the rest of the original."""
        return replace(self, _strength=float(self._strength * strength))

    def require_shape(self, shape: Shape) -> None:
        if shape[:2] != (own := self._shape)[:2]:
            raise FairLensError(
                f"The adapter was made for {self.model}, with {own.attention_layers} attention "
                f"layers of width {own.width}, and this model has {shape.attention_layers} of "
                f"width {shape.width}. Train one for it."
            )

    def __repr__(self) -> str:
        return f"MqarAdapter({self.model!r}, {self._variant}, {self.digest[:12]})"

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle it without its modules, which belong to a device."""
        return type(self), (self._training, self._weights, self._strength)

    def __deepcopy__(self, _: object) -> Self:
        return self

    @property
    def _variant(self) -> Variant:
        return next(iter(self._weights))

    @property
    def _layers(self) -> Weights:
        return self._weights[self._variant]

    @property
    def _shape(self) -> Shape:
        return Shape(len(self._layers), len(self._layers[0]["centre"]))

    @cached_property
    def _words(self) -> Words:
        return Words(self._training.words)

    def _rewrite(self, layer: int, inputs: Tensor) -> Tensor:
        """Apply one layer's module to what its attention reads, at the adapter's strength."""
        if (key := (layer, inputs.device, inputs.dtype)) not in self._modules:
            from fairlens.repairs.mqar.regulariser import function_from

            self._modules[key] = function_from(self._layers[layer], inputs.device, inputs.dtype)
        rewritten = self._modules[key](inputs)
        return rewritten if self._strength == 1 else inputs.lerp(rewritten, self._strength)


@dataclass(frozen=True)
class _Rewrite(Change):
    adapter: MqarAdapter
    layer: int
    spares_position_0 = True

    def __call__(self, values: Tensor) -> Tensor:
        return self.adapter._rewrite(self.layer, values)
