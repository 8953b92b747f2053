"""Continuing prompts before and after an edit, and measuring what the edit cost."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from pydantic import TypeAdapter

from fairlens.edits.edit import Edit, as_edit
from fairlens.edits.identity import ModelInfo
from fairlens.edits.part import Part
from fairlens.engine.continuations import DEFAULT_NEW_TOKENS, Generation, Order
from fairlens.engine.model import Model
from fairlens.measure.cost import Cost
from fairlens.operations.demands import (
    Demand,
    Size,
    Workload,
    note_control_tokens,
    prompt_sizes,
    tokens_in,
)
from fairlens.operations.operation import Operation, perform
from fairlens.progress import Progress, reporting
from fairlens.storage.bundled import read_asset


def generate(
    model: Model,
    prompts: Sequence[str] | str,
    *,
    edit: Edit | Part | None = None,
    max_new_tokens: int = DEFAULT_NEW_TOKENS,
    repetition_penalty: float = 1.0,
) -> list[Generation]:
    """Continue each prompt greedily, without and with `edit`, in one batch.

    A `repetition_penalty` of 1 is none. Any other changes what the model says.
    """
    prompts = (prompts,) if isinstance(prompts, str) else tuple(prompts)
    request = GenerateRequest(
        prompts, as_edit(edit), max_new_tokens, repetition_penalty, with_cost=False, cache=False
    )
    return list(perform(model, request).generations)


def edit_cost(model: Model, edit: Edit | Part) -> Cost:
    """Perplexity on a short neutral text, and five facts, without and with `edit`."""
    cost = perform(model, GenerateRequest((), as_edit(edit), cache=False)).cost
    assert cost is not None
    return cost


@dataclass(frozen=True)
class BeforeAfter:
    """Generations, which may be unfinished, and the edit's cost once it has been measured."""

    generations: tuple[Generation, ...]
    cost: Cost | None = None


_BEFORE_AFTER = TypeAdapter(BeforeAfter)
# About those of the neutral text and the facts, before and after.
_COST_TOKENS = 1_000


@dataclass(frozen=True)
class GenerateRequest(Order, Operation[BeforeAfter]):
    with_cost: bool = True

    streams = True

    @property
    def needs_glu(self) -> bool:
        return self.edit.needs_glu or not self.edit

    def validate(self, model: Model) -> None:
        self.edit.require_applicable(model.info)
        note_control_tokens(model, map(str, self.prompts))

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Size("neurons", len(self.edit), "neurons")
        yield Size("new_tokens", self.max_new_tokens, "new tokens")
        yield from prompt_sizes(model, self.prompts)

    def workload(self, model: Model) -> Workload:
        rows = 2 * len(self.prompts)
        read = 2 * tokens_in(self.cost(model)) + rows * self.max_new_tokens
        return Workload(read + _COST_TOKENS * self.with_cost, self.max_new_tokens)

    def steps(self, model: Model) -> Generator[Progress | BeforeAfter, None, BeforeAfter]:
        for [step] in self.steps_together(model, [self], lambda _: True):
            yield step
            if isinstance(step, BeforeAfter):
                # Whoever wants no unfinished results still gets to pause after each token.
                result = step
                yield Progress("Generating")
        return result

    @classmethod
    def steps_together(
        cls, model: Model, requests: Sequence[Self], wanted: Callable[[int], bool]
    ) -> Iterator[Sequence[Progress | BeforeAfter]]:
        from fairlens.engine.generation import generation_steps
        from fairlens.measure.capability import cost_steps

        def measuring(share: float | None) -> list[Progress]:
            return [Progress("Measuring the cost", share)] * len(requests)

        found: list[list[Generation]] = [[] for _ in requests]
        for found in generation_steps(model, requests, wanted):
            yield [BeforeAfter(tuple(generations)) for generations in found]
        costs = {}
        if edits := [
            each.edit for at, each in enumerate(requests) if each.with_cost and wanted(at)
        ]:
            yield measuring(None)
            costs = yield from reporting(cost_steps(model, edits), measuring)
        yield [
            BeforeAfter(tuple(generations), costs.get(request.edit) if request.with_cost else None)
            for request, generations in zip(requests, found, strict=True)
        ]

    @property
    def key(self) -> object:
        settings = self.max_new_tokens, float(self.repetition_penalty)
        neutral = self.with_cost and read_asset("neutral/quick.json")
        return self.prompts, self.edit.digest, settings, neutral

    def encode(self, result: BeforeAfter, model: ModelInfo) -> bytes:
        return _BEFORE_AFTER.dump_json(result)

    def decode(self, data: bytes) -> BeforeAfter:
        return _BEFORE_AFTER.validate_json(data)
