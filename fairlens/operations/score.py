"""What the dashboard can ask of a model. Requests, steps and results all survive pickling.

The code that needs torch is imported by `steps`, so that the page can open before torch has.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, TypeVar

from fairlens.edits.identity import ModelInfo
from fairlens.jobs.limits import Limits, require_at_most
from fairlens.locate.record import Unequal
from fairlens.locate.reuse import keep_scores, known_scores
from fairlens.locate.scores import Scores
from fairlens.pairs.pair import PairSet
from fairlens.pairs.tokens import encode
from fairlens.progress import Progress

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
        require_at_most(len(self.pairs.categories), limits.categories, "categories")
        for row, pair in enumerate(self.pairs, start=1):
            place = f" of row {row}" if len(self.pairs) > 1 else ""
            for prompt in pair.prompt_1, pair.prompt_2:
                length = len(encode(model.tokenizer, prompt))
                require_at_most(length, limits.prompt_tokens, f"tokens in a prompt{place}")

    def known(self, model: ModelInfo) -> Scores | None:
        return known_scores(model, self.pairs, self.unequal)

    def steps(self, model: Model) -> Iterator[Progress | Scores]:
        from fairlens.locate.scoring import scoring_steps

        return scoring_steps(model, self.pairs, self.unequal, earlier=self.earlier)

    def keep(self, model: ModelInfo, result: Scores) -> None:
        keep_scores(result)
