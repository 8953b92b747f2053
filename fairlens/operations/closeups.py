"""Requests about one neuron."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from fairlens.edits.edit import Edit, Neuron, require_applicable
from fairlens.edits.identity import ModelInfo
from fairlens.jobs.limits import Limits, require_at_most
from fairlens.locate.profile import NextTokens, Profile
from fairlens.locate.ranking import Grid
from fairlens.operations.score import Uncached
from fairlens.pairs.tokens import encode
from fairlens.storage.cache import recall, remember

if TYPE_CHECKING:
    from fairlens.engine.model import Model


@dataclass(frozen=True)
class DifferencesRequest:
    """One pass serves every neuron, so this is cached and only a category's first look waits."""

    pairs: tuple[tuple[str, str], ...]

    def admit(self, model: Model, limits: Limits) -> None:
        _require_short(model, limits, chain.from_iterable(self.pairs))

    def known(self, model: ModelInfo) -> Grid | None:
        return recall(("differences", model, self.pairs), np.load)

    def steps(self, model: Model) -> Iterator[Grid]:
        from fairlens.locate.profiling import pair_differences

        yield pair_differences(model, self.pairs)

    def keep(self, model: ModelInfo, result: Grid) -> None:
        np.save(data := io.BytesIO(), result)
        remember(("differences", model, self.pairs), data.getvalue())


@dataclass(frozen=True)
class _Closeup(Uncached):
    """These are quicker to compute than to cache."""

    model_name: str
    neuron: Neuron
    prompts: tuple[str, ...]

    def admit(self, model: Model, limits: Limits) -> None:
        require_applicable(Edit.zero([self.neuron], model=self.model_name), model.info)
        _require_short(model, limits, self.prompts)


@dataclass(frozen=True)
class ProfileRequest(_Closeup):
    def steps(self, model: Model) -> Iterator[Profile]:
        from fairlens.locate.profiling import profile_neuron

        yield profile_neuron(model, self.neuron, self.prompts)


@dataclass(frozen=True)
class GainRequest(_Closeup):
    gain: float

    def steps(self, model: Model) -> Iterator[tuple[NextTokens, ...]]:
        from fairlens.locate.profiling import next_tokens

        yield next_tokens(model, self.neuron, self.prompts, self.gain)


def _require_short(model: Model, limits: Limits, prompts: Iterable[str]) -> None:
    most = min(limits.prompt_tokens, model.max_tokens)
    for prompt in prompts:
        require_at_most(len(encode(model.tokenizer, prompt)), most, "tokens in a prompt")
