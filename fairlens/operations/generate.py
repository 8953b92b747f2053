"""Continuing prompts before and after an edit, and measuring what the edit cost."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Annotated

from pydantic import TypeAdapter

from fairlens.edits.edit import EditSource, as_edit
from fairlens.engine.continuations import DEFAULT_NEW_TOKENS, Generation, GenerationInput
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
from fairlens.operations.library import with_options
from fairlens.operations.operation import Operation, perform
from fairlens.operations.options import EditOption
from fairlens.options import Option, Options
from fairlens.progress import Progress, reporting
from fairlens.storage.bundled import read_asset


@dataclass(frozen=True)
class GenerateOptions(Options):
    prompts: Annotated[
        Sequence[str] | str, Option("The texts to continue.", metavar="PROMPT...", form="arguments")
    ]
    _: KW_ONLY
    edit: EditOption = None
    max_new_tokens: Annotated[int, Option("The most tokens to add.", 1)] = DEFAULT_NEW_TOKENS
    repetition_penalty: Annotated[
        float, Option("A penalty on tokens that have been used. 1 is none.")
    ] = 1.0

    def request(self, *, with_cost: bool = False) -> "GenerateRequest":
        """Make the request, which `with_cost` also measures the cost of any edit."""
        prompts = (self.prompts,) if isinstance(self.prompts, str) else tuple(self.prompts)
        edit, settings = as_edit(self.edit), (self.max_new_tokens, self.repetition_penalty)
        return GenerateRequest(prompts, edit, *settings, with_cost and bool(edit), cache=False)


@with_options(GenerateOptions)
def generate(model: Model, options: GenerateOptions) -> list[Generation]:
    """Continue each prompt greedily, without and with an edit. The text can be offensive.

    Returns:
        Both continuations of each prompt. Without an edit they are equal.
    """
    return list(perform(model, options.request()).generations)


def edit_cost(model: Model, edit: EditSource) -> Cost:
    """Measure quickly what an edit does to the model's general ability.

    Args:
        model: A model from `load_model`.
        edit: An edit, one of its parts, or the path of either.

    Returns:
        Perplexity on a short neutral text, and five facts, each without and with the edit.
    """
    cost = perform(model, GenerateRequest((), as_edit(edit), cache=False)).cost
    assert cost is not None
    return cost


@dataclass(frozen=True)
class BeforeAfter:
    """Generations, which may be unfinished, and the edit's cost once it has been measured."""

    generations: tuple[Generation, ...]
    cost: Cost | None = None


# Roughly the tokens that measuring a cost reads, before and after.
_COST_TOKENS = 1_000


@dataclass(frozen=True)
class GenerateRequest(GenerationInput, Operation[BeforeAfter]):
    """Generates without and with an edit, and then `with_cost` measures the edit's cost."""

    with_cost: bool = True

    streams = True
    json_type = TypeAdapter(BeforeAfter)

    @property
    def needs_glu(self) -> bool:
        return self.edit.needs_glu or not self.edit

    def validate(self, model: Model) -> None:
        self.edit.require_applicable(model.info)
        note_control_tokens(model, map(str, self.prompts))

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Size("neurons", self.edit.neuron_count, "neurons")
        yield Size("new_tokens", self.max_new_tokens, "new tokens")
        yield from prompt_sizes(model, self.prompts)

    def workload(self, model: Model) -> Workload:
        rows = 2 * len(self.prompts)
        read = 2 * tokens_in(self.cost(model)) + rows * self.max_new_tokens
        return Workload(read + _COST_TOKENS * self.with_cost, self.max_new_tokens)

    def steps(self, model: Model) -> Generator[Progress | BeforeAfter, None, BeforeAfter]:
        from fairlens.engine.generation import generation_steps
        from fairlens.measure.capability import cost_steps

        found = BeforeAfter(())
        for generations in generation_steps(model, self):
            found = BeforeAfter(tuple(generations))
            has_words = any(each.before or each.after for each in generations)
            yield found if has_words else Progress("Generating")
        if not self.with_cost:
            return found
        measuring = partial(Progress, "Measuring the cost")
        return replace(found, cost=(yield from reporting(cost_steps(model, self.edit), measuring)))

    @property
    def key(self) -> object:
        settings = self.max_new_tokens, float(self.repetition_penalty)
        neutral = self.with_cost and read_asset("neutral/quick.json")
        return self.prompts, self.edit.digest, settings, neutral
