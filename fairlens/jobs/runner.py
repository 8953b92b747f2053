"""The runners' base class, which waits for the model, applies the limits and uses the cache."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from fairlens.edits.identity import ModelInfo
from fairlens.engine.choice import ModelChoice
from fairlens.engine.model import Model
from fairlens.errors import FairLensError, first_line
from fairlens.jobs.limits import Limits
from fairlens.operations.operation import Operation, Result
from fairlens.pairs.tokens import Tokenizer
from fairlens.progress import Progress

_POLL_SECONDS = 0.2

_logger = logging.getLogger(__name__)


class QuotaError(FairLensError):
    """This visitor has no GPU quota left, though another might have."""


@dataclass(frozen=True)
class ModelState:
    """The model `in_use`, if any, and the progress or the error of loading the one `asked_for`."""

    asked_for: str
    in_use: ModelInfo | None = None
    loading: Progress | None = None
    error: str | None = None

    @property
    def name(self) -> str:
        """The name of the model in use, or else of the one that is asked for."""
        return self.in_use.name if self.in_use else self.asked_for


class Runner(ABC):
    """Holds the dashboard's model and runs requests on it. The dashboard has no other way to it."""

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
        """How many jobs, or on ZeroGPU visitors, are running or waiting."""
        return 0

    @abstractmethod
    def start(self) -> None:
        """Load the first model. Call this once, just before serving."""

    def attend(self, visitor: str) -> None:  # noqa: B027
        """Record that any work which begins in the present context is for this visitor."""

    def switch(self, choice: ModelChoice) -> None:
        """Begin loading another model. The present one serves until that has succeeded."""
        raise FairLensError(
            "The host chooses this server's model. Run FairLens yourself to switch."
        )

    def loading(self) -> Iterator[Progress]:
        """Yield progress, a few times a second, for as long as a model is loading."""
        while progress := self.state.loading:
            yield progress
            time.sleep(_POLL_SECONDS)

    def validate(self, request: Operation[Result]) -> None:
        """Raise if the model in use would refuse a request. Without a model, nothing is known."""
        if model := self._model:
            request.validate(model)

    def run(
        self, request: Operation[Result], on: ModelInfo | None = None
    ) -> Generator[Progress | Result]:
        """Yield a request's steps, the last being its result. To cancel, stop iterating.

        The model uses the chat template and system prompt of `on`, or else the host's.
        """
        if self._model is None:
            for progress in self.loading():
                yield Progress(f"Waiting for the model. {progress.label}", progress.fraction)
        if (model := self._model) is None:
            raise FairLensError("No model is loaded. ", str(self.state.error))
        model = model.prompted_by(on.chat) if on else model
        model.require_room_for_prompts()
        # The limits come first, since they bound the time that validating takes.
        self.limits.admit(request.cost(model))
        request.validate(model)
        if (known := request.known(model.info)) is not None:
            yield known
            return
        request.prepare()
        # A report of its place in the queue can come after the result, which must be the last step.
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
    def _execute(self, model: Model, request: Operation[Result]) -> Iterator[Progress | Result]:
        """Queue a request that has been admitted and is not cached, and yield its steps."""

    def _use(self, model: Model) -> None:
        # For a moment no model is in use, so that nothing of the new one gets the old one's name.
        self.state = replace(self.state, in_use=None)
        self._model, self.tokenizer = model, model.tokenizer
        self.state = ModelState(model.info.name, in_use=model.info)


def failure_message(error: Exception) -> str:
    """What to tell a visitor whose job raised. An unexpected error is logged as well."""
    if isinstance(error, FairLensError):
        return str(error)
    _logger.error("A job failed.", exc_info=error)
    return f"The work failed ({first_line(error)})."
