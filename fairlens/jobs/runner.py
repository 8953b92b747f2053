"""What both runners do in the server's own process: wait, admit, and use the cache."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

from fairlens.edits.identity import ModelInfo
from fairlens.engine.choice import ModelChoice
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.jobs.limits import Limits
from fairlens.operations.operation import Operation, Result
from fairlens.pairs.tokens import Tokenizer
from fairlens.progress import Progress

_POLL_SECONDS = 0.2
_RECENT_RESULTS = 32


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
        self._recent: dict[str | None, Any] = {}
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

    def run(self, request: Operation[Result]) -> Generator[Progress | Result]:
        """The steps of a request, the last being its result. To cancel, stop iterating."""
        if self._model is None:
            for progress in self.loading():
                yield Progress(f"Waiting for the model. {progress.label}", progress.fraction)
        if (model := self._model) is None:
            raise FairLensError(f"No model is loaded. {self.state.error}")
        request.validate(model)
        self.limits.admit(request.cost(model))
        key = request.cache_key(model.info)
        recent: Result | None = self._recent.get(key)
        if (known := request.known(model.info) if recent is None else recent) is not None:
            yield known
            return
        request.prepare()
        for step in self._execute(model, request):
            yield step
        assert not isinstance(step, Progress)
        if not self.limits.public:
            request.keep(model.info, step)
        elif key:
            # Results hold their prompts, so a public server keeps its latest in memory alone.
            with self._keeping:
                self._recent = dict([*self._recent.items(), (key, step)][-_RECENT_RESULTS:])

    def result(self, request: Operation[Result]) -> Result:
        """The last step of a request that is too quick to need progress."""
        *_, last = self.run(request)
        assert not isinstance(last, Progress)
        return last

    @abstractmethod
    def _execute(self, model: Model, request: Operation[Result]) -> Iterator[Progress | Result]: ...

    def _use(self, model: Model) -> None:
        self._model, self.tokenizer = model, model.tokenizer
        self.state = ModelState(model.info.name, in_use=model.info)
