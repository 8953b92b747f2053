"""The runner for an ordinary machine, which loads models in the background and queues jobs."""

import logging
import threading
from collections.abc import Iterator
from dataclasses import replace

from fairlens.engine.choice import ModelChoice
from fairlens.engine.model import Model
from fairlens.errors import FairLensError, first_line, missing_package
from fairlens.jobs.limits import Limits
from fairlens.jobs.runner import ModelState, Runner
from fairlens.jobs.scheduling import Scheduler
from fairlens.operations.operation import Operation, Result
from fairlens.progress import Progress

_logger = logging.getLogger(__name__)


class LocalRunner(Runner):
    """Runs requests on a model in this process, through a `Scheduler`."""

    def __init__(self, choice: ModelChoice, limits: Limits) -> None:
        super().__init__(choice, limits)
        self._scheduler = Scheduler(limits.jobs)
        self._switching = threading.Lock()

    @property
    def jobs(self) -> int:
        return self._scheduler.jobs

    def start(self) -> None:
        self._load_in_background(self.choice)

    def switch(self, choice: ModelChoice) -> None:
        if self.limits.public:
            super().switch(choice)
        with self._switching:
            if self.state.loading:
                raise FairLensError(f"{self.state.asked_for} is still loading. Wait for it first.")
            self.state = ModelState(choice.name, self.state.in_use, Progress("Starting"))
        self._load_in_background(choice)

    def _execute(self, model: Model, request: Operation[Result]) -> Iterator[Progress | Result]:
        return self._scheduler.run(model, request)

    def _load_in_background(self, choice: ModelChoice) -> None:
        threading.Thread(target=self._load, args=[choice], daemon=True).start()

    def _load(self, choice: ModelChoice) -> None:
        """Load a model and put it to use. A failure is recorded in `state`, and not raised."""
        try:
            from fairlens.engine.devices import release_memory
            from fairlens.engine.loading import load_tokenizer

            if self._model is None:
                # Token checks need not wait for the weights.
                self.tokenizer = load_tokenizer(choice.name, revision=choice.revision)
            self._use(replace(self._load_making_room(choice), is_served=True))
            release_memory()
        except FairLensError as error:
            _logger.warning("%s", error)
            self.state = replace(self.state, loading=None, error=str(error))
        except Exception as error:
            _logger.exception("Loading %s failed.", choice.name)
            message = f"{choice.name} failed to load ({first_line(error)}). Choose another model."
            message = str(missing_package(error, choice.name) or message)
            self.state = replace(self.state, loading=None, error=message)

    def _report(self, progress: Progress) -> None:
        self.state = replace(self.state, loading=progress)

    def _load_making_room(self, choice: ModelChoice) -> Model:
        """Load a model, and unload the present one first if the new one fits only without it."""
        from fairlens.engine.devices import NoRoomError, release_memory

        try:
            return choice.load(self._report)
        except NoRoomError as error:
            if self._model is None or error.lacking > self._model.weight_bytes:
                raise
        self._model, self.state = None, replace(self.state, in_use=None)
        release_memory()
        return choice.load(self._report)
