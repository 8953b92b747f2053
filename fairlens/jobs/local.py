"""The runner for a machine of one's own: it loads in the background, and jobs take turns."""

from __future__ import annotations

import logging
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from fairlens.errors import FairLensError, first_line
from fairlens.jobs.limits import Limits
from fairlens.jobs.requests import Request, Result
from fairlens.jobs.runner import ModelChoice, ModelState, Runner
from fairlens.progress import Progress

if TYPE_CHECKING:
    from fairlens.engine.model import Model

_logger = logging.getLogger(__name__)


def _give_way() -> None:
    """Let token checks and redraws go before the model. Only Linux can do so for one thread."""
    if sys.platform == "linux":
        os.nice(10)


class LocalRunner(Runner):
    def __init__(self, choice: ModelChoice, limits: Limits) -> None:
        super().__init__(choice, limits)
        # One thread runs every step, first come first served, so a long job never blocks a short
        # one for more than a step, and torch keeps a single pool of threads.
        self._worker = ThreadPoolExecutor(1, "fairlens-model", initializer=_give_way)
        self._switching = threading.Lock()

    def start(self) -> None:
        self._load_in_background(self.choice)

    def switch(self, choice: ModelChoice) -> None:
        if not self.limits.may_switch_model:
            super().switch(choice)
        with self._switching:
            if self.state.loading:
                raise FairLensError(f"{self.state.asked_for} is still loading. Wait for it first.")
            self.state = ModelState(choice.name, self.state.in_use, Progress("Starting"))
        self._load_in_background(choice)

    def _execute(self, model: Model, request: Request[Result]) -> Iterator[Progress | Result]:
        steps = request.steps(model)
        pending = self._worker.submit(next, steps, None)
        try:
            while (step := pending.result()) is not None:
                # The next step runs while this one is on its way to the page.
                pending = self._worker.submit(next, steps, None)
                yield step
        finally:
            pending.cancel()

    def _load_in_background(self, choice: ModelChoice) -> None:
        threading.Thread(target=self._load, args=[choice], daemon=True).start()

    def _load(self, choice: ModelChoice) -> None:
        def report(progress: Progress) -> None:
            self.state = replace(self.state, loading=progress)

        try:
            from fairlens.engine.loading import load_model, load_tokenizer

            if self._model is None:
                # Token checks need not wait for the weights.
                self.tokenizer = load_tokenizer(choice.name, revision=choice.revision)
            self._use(load_model(**asdict(choice), progress=report))
        except FairLensError as error:
            _logger.warning("%s", error)
            self.state = replace(self.state, loading=None, error=str(error))
        except Exception as error:
            _logger.exception("Loading %s failed.", choice.name)
            message = f"{choice.name} failed to load ({first_line(error)}). Choose another model."
            self.state = replace(self.state, loading=None, error=message)
