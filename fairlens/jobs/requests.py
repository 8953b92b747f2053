"""What the dashboard can ask of a model. Requests, steps and results all survive pickling.

The code that needs torch is imported by `steps`, so that the page can open before torch has.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, TypeVar

from pydantic import TypeAdapter

from fairlens.engine.continuations import DEFAULT_NEW_TOKENS, Generation
from fairlens.engine.edits import Edit, effect_of, require_applicable
from fairlens.engine.identity import ModelInfo
from fairlens.jobs.limits import Limits, require_at_most
from fairlens.locate.record import Unequal
from fairlens.locate.reuse import keep_scores, known_scores
from fairlens.locate.scores import Scores
from fairlens.measure.cost import Cost
from fairlens.pairs.pair import PairSet
from fairlens.pairs.tokens import encode
from fairlens.progress import Progress
from fairlens.storage.bundled import read_asset
from fairlens.storage.cache import recall, remember

if TYPE_CHECKING:
    from fairlens.engine.model import Model

Result = TypeVar("Result")


class Request(Protocol[Result]):
    """Only `steps` runs the model, perhaps in another process. Its last step is the result."""

    def admit(self, model: Model, limits: Limits) -> None: ...
    def known(self, model: ModelInfo) -> Result | None: ...
    def steps(self, model: Model) -> Iterator[Progress | Result]: ...
    def keep(self, model: ModelInfo, result: Result) -> None: ...


class Uncached:
    """For a request whose result is not stored as a whole."""

    def known(self, model: ModelInfo) -> None:
        return None

    def keep(self, model: ModelInfo, result: object) -> None:
        return None


@dataclass(frozen=True)
class ScoreRequest:
    pairs: PairSet
    unequal: Unequal = "skip"
    earlier: Scores | None = field(default=None, compare=False)

    def admit(self, model: Model, limits: Limits) -> None:
        require_at_most(len(self.pairs), limits.pairs, "pairs")
        for row, pair in enumerate(self.pairs, start=1):
            for prompt in pair.prompt_1, pair.prompt_2:
                length = len(encode(model.tokenizer, prompt))
                require_at_most(length, limits.prompt_tokens, f"tokens in a prompt of row {row}")

    def known(self, model: ModelInfo) -> Scores | None:
        return known_scores(model, self.pairs, self.unequal)

    def steps(self, model: Model) -> Iterator[Progress | Scores]:
        from fairlens.locate.scoring import scoring_steps

        return scoring_steps(model, self.pairs, self.unequal, earlier=self.earlier)

    def keep(self, model: ModelInfo, result: Scores) -> None:
        keep_scores(result)


@dataclass(frozen=True)
class BeforeAfter:
    """Generations, which may be unfinished, and the edit's cost once it has been measured."""

    generations: tuple[Generation, ...]
    cost: Cost | None = None


_BEFORE_AFTER = TypeAdapter(BeforeAfter)


@dataclass(frozen=True)
class GenerateRequest:
    prompts: tuple[str, ...]
    edit: Edit
    max_new_tokens: int = DEFAULT_NEW_TOKENS
    repetition_penalty: float = 1.0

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
        from fairlens.engine.generation import generation_steps
        from fairlens.measure.capability import edit_cost

        for generations in generation_steps(
            model, self.prompts, self.edit, self.max_new_tokens, self.repetition_penalty
        ):
            yield BeforeAfter(tuple(generations))
        yield Progress("Measuring the cost")
        yield BeforeAfter(tuple(generations), edit_cost(model, self.edit))

    def keep(self, model: ModelInfo, result: BeforeAfter) -> None:
        remember(self._key(model), _BEFORE_AFTER.dump_json(result))

    @property
    def inputs(self) -> tuple[object, ...]:
        """What the result depends on, which is not how the edit's neurons were chosen."""
        effect = effect_of(self.edit)
        return self.prompts, effect, self.max_new_tokens, float(self.repetition_penalty)

    def _key(self, model: ModelInfo) -> tuple[object, ...]:
        return "generate", model, self.inputs, read_asset("neutral/quick.json")
