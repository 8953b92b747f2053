"""A trained adapter: a value that never touches a model's weights. Only using it needs torch."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from fairlens.edits.part import Intervention, Stamp
from fairlens.repairs.mqar.recipe import TITLES, Recipe, Variant
from fairlens.repairs.mqar.words import Cue, Words
from fairlens.storage.files import PathName

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedModel

    from fairlens.repairs.mqar.running import Modules

# One mapping of names to tensors for each attention layer.
Weights = Sequence[Mapping[str, NDArray[np.float32]]]


@dataclass(frozen=True)
class Training:
    """What an adapter was trained for and from. `losses` has each step's mean over the layers."""

    model: str
    revision: str
    recipe: Recipe
    corpus: str
    corpus_digest: str
    corpus_tokens: int
    cue_tokens: int
    words: tuple[Cue, ...]
    losses: Mapping[str, Sequence[float]]

    @property
    def notes(self) -> list[str]:
        wanted = self.recipe.tokens * (1 - self.recipe.cue_share)
        short = (
            f"{self.corpus} has only {self.corpus_tokens:,} tokens, and {wanted:,.0f} were wanted. "
            "The adapter may mistake ordinary words for cues, which costs perplexity."
        )
        return [short] * (self.corpus_tokens < wanted / 2)


@dataclass(frozen=True, eq=False, repr=False)
class MqarAdapter:
    """The result of `train_mqar`. It goes wherever an `Edit` does."""

    _training: Training
    # The first variant is the adapter itself, and any others are its controls.
    _weights: Mapping[Variant, Weights] = field(repr=False)

    @classmethod
    def load(cls, folder: PathName) -> MqarAdapter:
        from fairlens.repairs.mqar.files import load_adapter

        return load_adapter(Path(folder).expanduser())

    def save(self, folder: PathName, *, overwrite: bool = False) -> None:
        """`overwrite` replaces an earlier adapter, and nothing else."""
        from fairlens.repairs.mqar.files import save_adapter

        save_adapter(self, Path(folder).expanduser(), overwrite)

    def attach(self, network: PreTrainedModel) -> ExitStack:
        """Act on a plain transformers model, until the result is closed or its `with` ends."""
        from fairlens.repairs.mqar.running import attach

        return attach(self, network)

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
        return {TITLES[name]: MqarAdapter(training, {name: weights}) for name, weights in others}

    def __repr__(self) -> str:
        return f"MqarAdapter({self.model!r}, {self._variant}, {self._stamp.digest[:12]})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Intervention) and self._stamp == other._stamp

    def __hash__(self) -> int:
        return hash(self._stamp)

    def __reduce__(self) -> tuple[object, ...]:
        """Without the modules, which belong to a device."""
        return type(self), (self._training, self._weights)

    def __deepcopy__(self, _: object) -> Self:
        return self

    @property
    def _variant(self) -> Variant:
        return next(iter(self._weights))

    @property
    def _layers(self) -> Weights:
        return self._weights[self._variant]

    @cached_property
    def _words(self) -> Words:
        return Words(self._training.words)

    @cached_property
    def _stamp(self) -> Stamp:
        content = hashlib.sha256()
        for layer in self._layers:
            for name in sorted(layer):
                content.update(layer[name].tobytes())
        return Stamp(
            method=TITLES[self._variant],
            model=self.model,
            revision=self._training.revision,
            sites=len(self._layers),
            width=len(self._layers[0]["centre"]),
            digest=content.hexdigest(),
        )

    @cached_property
    def _modules(self) -> Modules:
        from fairlens.repairs.mqar.running import Modules

        return Modules(self._layers)

    def _rewrite(self, site: int, inputs: Tensor) -> Tensor:
        return self._modules.rewrite(site, inputs)
