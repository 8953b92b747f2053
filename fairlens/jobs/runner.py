"""What both runners do in the server's own process: wait, admit, and use the cache."""

import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from fairlens.edits.identity import ModelInfo
from fairlens.engine.choice import ModelChoice
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.jobs.limits import Limits
from fairlens.operations.operation import Operation, Result
from fairlens.pairs.tokens import Tokenizer
from fairlens.progress import Progress

_POLL_SECONDS = 0.2


class QuotaError(FairLensError):
    """This visitor may not have the work done, though another might."""


@dataclass(frozen=True)
class ModelState:
    """The model in use, if any, and how loading the one last asked for is going or went."""

    asked_for: str
    in_use: ModelInfo | None = None
    loading: Progress | None = None
    error: str | None = None


class Runner(ABC):
    """The dashboard's only way to a model."""

    # Whether each start of work is charged to a visitor. Then one large request beats several small
    # ones, and nothing should be done in case it is wanted.
    metered: ClassVar[bool] = False

    def __init__(self, choice: ModelChoice, limits: Limits) -> None:
        self.choice = choice
        self.limits = limits
        self.state = ModelState(choice.name, loading=Progress("Starting"))
        self.tokenizer: Tokenizer | None = None
        self._model: Model | None = None

    @property
    def jobs(self) -> int:
        """How many share the model just now."""
        return 0

    @abstractmethod
    def start(self) -> None:
        """Load the first model. Call this once, just before serving."""

    def attend(self, visitor: str) -> None:  # noqa: B027
        """Note that work which begins in the present context is for this visitor."""

    def switch(self, choice: ModelChoice) -> None:
        """Begin loading another model. The present one serves until that has succeeded."""
        raise FairLensError(
            "The host chooses this server's model. Run FairLens yourself to switch."
        )

    def loading(self) -> Iterator[Progress]:
        """Progress, a few times a second, for as long as a model is loading."""
        while progress := self.state.loading:
            yield progress
            time.sleep(_POLL_SECONDS)

    def run(
        self, request: Operation[Result], on: ModelInfo | None = None
    ) -> Generator[Progress | Result]:
        """The steps of a request, the last being its result. To cancel, stop iterating.

        The model is prompted as `on` is, or else as the host chose.
        """
        if self._model is None:
            for progress in self.loading():
                yield Progress(f"Waiting for the model. {progress.label}", progress.fraction)
        if (model := self._model) is None:
            raise FairLensError(f"No model is loaded. {self.state.error}")
        model = model.prompted_by(on.chat) if on else model
        model.require_room_for_prompts()
        # The limits come first, since they bound the time that validating takes.
        self.limits.admit(request.cost(model))
        request.validate(model)
        if (known := request.known(model.info)) is not None:
            yield known
            return
        request.prepare()
        # Word of its place in the queue can come between a request's result and its end.
        result = None
        for step in self._execute(model, request):
            if not isinstance(step, Progress):
                result = step
            yield step
        assert result is not None
        if step is not result:
            yield result
        # Results hold their prompts, so a public server writes none down.
        if not self.limits.public:
            request.keep(model.info, result)

    @abstractmethod
    def _execute(self, model: Model, request: Operation[Result]) -> Iterator[Progress | Result]: ...

    def _use(self, model: Model) -> None:
        # For a moment no model is in use, so that nothing of the new one gets the old one's name.
        self.state = replace(self.state, in_use=None)
        self._model, self.tokenizer = model, model.tokenizer
        self.state = ModelState(model.info.name, in_use=model.info)
