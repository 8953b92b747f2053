"""The requests behind the page's close-ups of one neuron, one attention head or one pair."""

import io
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import cast

import numpy as np

from fairlens.edits.edit import Edit
from fairlens.edits.identity import ModelInfo
from fairlens.edits.neurons import Head, Neuron
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.locate.profile import NextTokensByGain, TokenActivations
from fairlens.locate.ranking import Grid
from fairlens.locate.tracing.closeups import Attention, Flow
from fairlens.locate.tracing.shipped import FLOW_FILE, shipped_flow
from fairlens.operations.demands import (
    Demand,
    Workload,
    prompt_sizes,
    require_room_after,
    tokens_in,
)
from fairlens.operations.operation import Operation, Result
from fairlens.pairs.pair import Pair
from fairlens.progress import Progress, reporting

_LOOKING = Progress("Looking at the neuron")


@dataclass(frozen=True)
class DifferencesRequest(Operation[Grid]):
    """Measures how far every neuron moves within each of the pairs.

    One pass serves all neurons, so only the first look at a category has to wait.
    """

    pairs: tuple[tuple[str, str], ...]

    def validate(self, model: Model) -> None:
        require_room_after(model, chain(*self.pairs), 0)

    def cost(self, model: Model) -> Iterator[Demand]:
        return prompt_sizes(model, chain(*self.pairs))

    def steps(self, model: Model) -> Generator[Progress, None, Grid]:
        from fairlens.locate.profiling import difference_steps

        return reporting(difference_steps(model, self.pairs), lambda _: _LOOKING)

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
    """A look at one neuron on some prompts. It is quicker to compute than to cache."""

    model_name: str
    neuron: Neuron
    prompts: tuple[str, ...]

    def validate(self, model: Model) -> None:
        Edit.zero([self.neuron], model=self.model_name).require_applicable(model.info)
        require_room_after(model, self.prompts, 0)

    def cost(self, model: Model) -> Iterator[Demand]:
        return prompt_sizes(model, self.prompts)


@dataclass(frozen=True)
class ProfileRequest(_Closeup[tuple[TokenActivations, ...]]):
    """Reads the neuron's activation at each token."""

    def steps(self, model: Model) -> Generator[Progress, None, tuple[TokenActivations, ...]]:
        from fairlens.locate.profiling import activations_on

        yield _LOOKING
        return activations_on(model, self.neuron, self.prompts)


@dataclass(frozen=True)
class GainRequest(_Closeup[NextTokensByGain]):
    """Finds the likeliest next tokens with the neuron scaled by each of the `gains`."""

    gains: tuple[float, ...]

    def workload(self, model: Model) -> Workload:
        passes = 1 + len(self.gains)
        return Workload(passes * tokens_in(self.cost(model)), passes)

    def steps(self, model: Model) -> Generator[Progress, None, NextTokensByGain]:
        from fairlens.locate.profiling import next_tokens

        yield _LOOKING
        return next_tokens(model, self.neuron, self.prompts, self.gains)


@dataclass(frozen=True)
class HeadRequest(Operation[tuple[Attention, ...]]):
    """Reads one head's attention weights on each prompt."""

    head: Head
    prompts: tuple[str, ...]

    def validate(self, model: Model) -> None:
        anatomy, head = model.anatomy, self.head
        if head.layer not in map(anatomy.depth, anatomy.heads):
            raise FairLensError(f"{model.info.name} has no attention in layer {head.layer}.")
        if head.head >= anatomy.head_count:
            raise FairLensError(
                f"{model.info.name} has no head {head}. Its heads run from 0 to "
                f"{anatomy.head_count - 1}."
            )
        require_room_after(model, self.prompts, 0)

    def cost(self, model: Model) -> Iterator[Demand]:
        return prompt_sizes(model, self.prompts)

    def steps(self, model: Model) -> Generator[Progress, None, tuple[Attention, ...]]:
        from fairlens.locate.tracing.following import head_attention

        yield Progress("Looking at the head")
        return tuple(head_attention(model, self.head, prompt) for prompt in self.prompts)


@dataclass(frozen=True)
class FlowRequest(Operation[Flow]):
    """Patches each token at each layer, to map where a pair's difference travels."""

    prompts: tuple[str, str]

    shipped_by = ("prompts",)

    def cost(self, model: Model) -> Iterator[Demand]:
        return prompt_sizes(model, self.prompts)

    def workload(self, model: Model) -> Workload:
        # Each token of prompt 2 is patched in each layer, and what follows it is read again.
        tokens = model.prompt(self.prompts[1]).size
        return Workload(model.info.layers * tokens**2 / 2)

    def steps(self, model: Model) -> Generator[Progress, None, Flow]:
        from fairlens.locate.tracing.following import flow_steps

        return reporting(flow_steps(model, Pair(*self.prompts)), partial(Progress, "Patching"))

    @property
    def key(self) -> object:
        return self.prompts

    def encode(self, result: Flow, model: ModelInfo) -> bytes:
        return FLOW_FILE.dump_json((model, self.prompts, result))

    def decode(self, data: bytes) -> Flow:
        return FLOW_FILE.validate_json(data)[2]

    def shipped(self, model: ModelInfo) -> Flow | None:
        return shipped_flow(model, self.prompts)
