"""Asking for generations and their edit's cost, alone or in one batch with other visitors'."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from fairlens.edits.edit import effect_of, require_applicable
from fairlens.edits.identity import ModelInfo
from fairlens.engine.continuations import Generation, Order
from fairlens.jobs.limits import Limits, require_at_most
from fairlens.measure.cost import Cost
from fairlens.pairs.tokens import encode
from fairlens.progress import Progress, reporting
from fairlens.storage.bundled import read_asset
from fairlens.storage.cache import recall, remember

if TYPE_CHECKING:
    from fairlens.engine.model import Model


@dataclass(frozen=True)
class BeforeAfter:
    """Generations, which may be unfinished, and the edit's cost once it has been measured."""

    generations: tuple[Generation, ...]
    cost: Cost | None = None


_BEFORE_AFTER = TypeAdapter(BeforeAfter)


@dataclass(frozen=True)
class GenerateRequest(Order):
    def admit(self, model: Model, limits: Limits) -> None:
        require_applicable(self.edit, model.info)
        require_at_most(len(self.edit), limits.neurons, "neurons")
        require_at_most(self.max_new_tokens, limits.new_tokens, "new tokens")
        for prompt in self.prompts:
            length = len(encode(model.tokenizer, prompt))
            require_at_most(length, limits.prompt_tokens, "tokens in a prompt")

    def known(self, model: ModelInfo) -> BeforeAfter | None:
        return recall(self._key(model), lambda path: _BEFORE_AFTER.validate_json(path.read_bytes()))

    def steps(self, model: Model) -> Iterator[Progress | BeforeAfter]:
        return (step for [step] in shared_steps(model, [self], lambda _: True))

    def keep(self, model: ModelInfo, result: BeforeAfter) -> None:
        remember(self._key(model), _BEFORE_AFTER.dump_json(result))

    @property
    def inputs(self) -> tuple[object, ...]:
        """What the result depends on, which is not how the edit's neurons were chosen."""
        effect = effect_of(self.edit)
        return self.prompts, effect, self.max_new_tokens, float(self.repetition_penalty)

    def _key(self, model: ModelInfo) -> tuple[object, ...]:
        return "generate", model, self.inputs, read_asset("neutral/quick.json")


def shared_steps(
    model: Model, requests: Sequence[GenerateRequest], wanted: Callable[[int], bool]
) -> Iterator[list[Progress] | list[BeforeAfter]]:
    """A step for each request at a time. Nothing more is done for an index that is not `wanted`."""
    from fairlens.engine.generation import generation_steps
    from fairlens.measure.capability import cost_steps

    def measuring(share: float | None) -> list[Progress]:
        return [Progress("Measuring the cost", share)] * len(requests)

    for found in generation_steps(model, requests, wanted):
        yield [BeforeAfter(tuple(generations)) for generations in found]
    yield measuring(None)
    edits = [request.edit for index, request in enumerate(requests) if wanted(index)]
    costs = yield from reporting(cost_steps(model, edits), measuring)
    yield [
        BeforeAfter(tuple(generations), costs.get(request.edit))
        for request, generations in zip(requests, found, strict=True)
    ]
