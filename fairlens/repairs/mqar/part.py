"""A trained adapter: a value that never touches a model's weights. Only using it needs torch."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

from fairlens.edits.edit import Edit
from fairlens.edits.identity import ModelInfo
from fairlens.edits.origin import Origin
from fairlens.edits.part import Part, Wording
from fairlens.edits.points import Change, Point, Shape
from fairlens.errors import FairLensError
from fairlens.repairs.mqar.files import (
    FILES,
    Training,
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

    from fairlens.repairs.mqar.running import Modules


@dataclass(frozen=True, eq=False, repr=False)
class MqarAdapter(Part):
    """The result of `train_mqar`. It goes wherever an `Edit` does."""

    _training: Training
    # The first variant is the adapter itself, and any others are its controls.
    _weights: Mapping[Variant, Weights] = field(repr=False)
    _strength: float = 1.0

    kind = "adapter"
    file_names = FILES
    wording = Wording(
        controls="a simpler adapter",
        explanation="As in Park and Cho's MQAR, with FairLens's own hyper-parameters. In each "
        "layer it hides the words that name a group from attention, so it can lose true "
        "distinctions too. Its controls are the same adapter without a discriminator, and linear "
        "erasure.",
    )

    @classmethod
    def load(cls, folder: PathName) -> MqarAdapter:
        return cls.read(Path(folder).expanduser())

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(*read_adapter(path))

    def save(self, folder: PathName, *, overwrite: bool = False) -> None:
        """`overwrite` replaces an earlier adapter, and nothing else."""
        require_room_for_adapter(folder := Path(folder).expanduser(), overwrite)
        write_folder(folder, self.files(), replacing=map(folder.joinpath, FILES))

    def attach(self, network: PreTrainedModel) -> ExitStack:
        """Act on a plain transformers model, until the result is closed or its `with` ends."""
        from fairlens.engine.attaching import attach

        return attach(Edit.of(self), network)

    @property
    def model(self) -> str:
        """The model that it was trained for."""
        return self._training.model

    @property
    def parameters(self) -> int:
        """How many numbers it adds to the model."""
        return sum(tensor.size for layer in self._layers for tensor in layer.values())

    @cached_property
    def controls(self) -> dict[str, MqarAdapter]:
        """By name, the simpler adapters that were trained beside it, for the verdict."""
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
        """It learns from a corpus and a word list, and never sees a pair."""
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
        sites, width = self._shape[:2]
        return super().record() | {"sites": sites, "width": width}

    def baselines(self, model: ModelInfo, seed: int) -> Mapping[str, Part]:
        return self.controls

    def at_strength(self, strength: float) -> Self:
        """Attention reads that share of the rewritten input, and the rest of the original."""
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
        """Without the modules, which belong to a device."""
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

    @cached_property
    def _modules(self) -> Modules:
        from fairlens.repairs.mqar.running import Modules

        return Modules(self._layers)

    def _rewrite(self, site: int, inputs: Tensor) -> Tensor:
        rewritten = self._modules.rewrite(site, inputs)
        return rewritten if self._strength == 1 else inputs.lerp(rewritten, self._strength)


@dataclass(frozen=True)
class _Rewrite(Change):
    adapter: MqarAdapter
    site: int
    spares_position_0 = True

    def __call__(self, values: Tensor) -> Tensor:
        return self.adapter._rewrite(self.site, values)
