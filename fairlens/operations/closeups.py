"""Looking at one neuron up close."""

import io
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import cast

import numpy as np

from fairlens.edits.edit import Edit
from fairlens.edits.identity import ModelInfo
from fairlens.edits.neurons import Neuron
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.locate.profile import NextTokens, Profile
from fairlens.locate.ranking import Grid
from fairlens.operations.demands import Demand, prompt_sizes
from fairlens.operations.operation import Operation, Result
from fairlens.progress import Progress

_LOOKING = Progress("Looking at the neuron")


@dataclass(frozen=True)
class DifferencesRequest(Operation[Grid]):
    """One pass serves every neuron, so this is cached and only a category's first look waits."""

    pairs: tuple[tuple[str, str], ...]

    def validate(self, model: Model) -> None:
        _require_readable(model, chain(*self.pairs))

    def cost(self, model: Model) -> Iterator[Demand]:
        return prompt_sizes(model, chain(*self.pairs))

    def steps(self, model: Model) -> Generator[Progress, None, Grid]:
        from fairlens.locate.profiling import pair_differences

        yield _LOOKING
        return pair_differences(model, self.pairs)

    @property
    def key(self) -> object:
        return self.pairs

    def encode(self, result: Grid, model: ModelInfo) -> bytes:
        np.save(data := io.BytesIO(), result)
        return data.getvalue()

    def decode(self, data: bytes) -> Grid:
        return cast(Grid, np.load(io.BytesIO(data)))


@dataclass(frozen=True)
class _Closeup(Operation[Result]):
    """These are quicker to compute than to cache."""

    model_name: str
    neuron: Neuron
    prompts: tuple[str, ...]

    def validate(self, model: Model) -> None:
        Edit.zero([self.neuron], model=self.model_name).require_applicable(model.info)
        _require_readable(model, self.prompts)

    def cost(self, model: Model) -> Iterator[Demand]:
        return prompt_sizes(model, self.prompts)


@dataclass(frozen=True)
class ProfileRequest(_Closeup[Profile]):
    def steps(self, model: Model) -> Generator[Progress, None, Profile]:
        from fairlens.locate.profiling import profile_neuron

        yield _LOOKING
        return profile_neuron(model, self.neuron, self.prompts)


@dataclass(frozen=True)
class GainRequest(_Closeup[tuple[NextTokens, ...]]):
    gain: float

    def steps(self, model: Model) -> Generator[Progress, None, tuple[NextTokens, ...]]:
        from fairlens.locate.profiling import next_tokens

        yield _LOOKING
        return next_tokens(model, self.neuron, self.prompts, self.gain)


def _require_readable(model: Model, prompts: Iterable[str]) -> None:
    for prompt in prompts:
        if (length := len(model.prompt(prompt).tokens)) > model.max_tokens:
            raise FairLensError(
                f"A prompt has {length:,} tokens, and the model's limit is "
                f"{model.max_tokens:,}. Shorten it."
            )
