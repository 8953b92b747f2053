"""What both runners do in the server's own process: wait, admit, and use the cache."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fairlens.edits.identity import DEFAULT_MODEL, ModelInfo
from fairlens.errors import FairLensError
from fairlens.jobs.limits import Limits
from fairlens.operations.score import Request, Result, Uncached
from fairlens.pairs.tokens import Tokenizer
from fairlens.progress import Progress

if TYPE_CHECKING:
    from fairlens.engine.model import Model

_POLL_SECONDS = 0.2
_RECENT_RESULTS = 32


@dataclass(frozen=True)
class ModelChoice:
    name: str = DEFAULT_MODEL
    revision: str | None = None
    device: str | None = None
    dtype: str | None = None


@dataclass(frozen=True)
class ModelState:
    """The model in use, if any, and how loading the one last asked for is going or went."""

    asked_for: str
    in_use: ModelInfo | None = None
    loading: Progress | None = None
    error: str | None = None


class Runner(ABC):
    """The dashboard's only way to a model."""

    def __init__(self, choice: ModelChoice, limits: Limits) -> None:
        self.choice = choice
        self.limits = limits
        self.state = ModelState(choice.name, loading=Progress("Starting"))
        self.tokenizer: Tokenizer | None = None
        self._model: Model | None = None
        self._recent: dict[tuple[ModelInfo, object], Any] = {}
        self._keeping = threading.Lock()

    @property
    def jobs(self) -> int:
        """How many share the model just now."""
        return 0

    @abstractmethod
    def start(self) -> None:
        """Load the first model. Call this once, just before serving."""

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

    def run(self, request: Request[Result]) -> Generator[Progress | Result]:
        """The steps of a request, the last being its result. To cancel, stop iterating."""
        if self._model is None:
            for progress in self.loading():
                yield Progress(f"Waiting for the model. {progress.label}", progress.fraction)
        if (model := self._model) is None:
            raise FairLensError(f"No model is loaded. {self.state.error}")
        request.admit(model, self.limits)
        if (known := self._known(model.info, request)) is not None:
            yield known
            return
        for step in self._execute(model, request):
            yield step
        assert not isinstance(step, Progress)
        self._keep(model.info, request, step)

    def result(self, request: Request[Result]) -> Result:
        """The last step of a request that is too quick to need progress."""
        *_, last = self.run(request)
        assert not isinstance(last, Progress)
        return last

    @abstractmethod
    def _execute(self, model: Model, request: Request[Result]) -> Iterator[Progress | Result]: ...

    def _known(self, model: ModelInfo, request: Request[Result]) -> Result | None:
        if isinstance(request, Uncached):
            return None
        recent: Result | None = self._recent.get((model, request))
        return request.known(model) if recent is None else recent

    def _keep(self, model: ModelInfo, request: Request[Result], result: Result) -> None:
        """Results hold their prompts, so a public server keeps its latest in memory alone."""
        if not self.limits.public:
            request.keep(model, result)
        elif not isinstance(request, Uncached):
            with self._keeping:
                recent = [*self._recent.items(), ((model, request), result)]
                self._recent = dict(recent[-_RECENT_RESULTS:])

    def _use(self, model: Model) -> None:
        self._model, self.tokenizer = model, model.tokenizer
        self.state = ModelState(model.info.name, in_use=model.info)
