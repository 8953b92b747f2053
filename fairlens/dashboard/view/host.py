"""What every page of one server shares."""

from pathlib import Path
from typing import Any

from fairlens.edits.identity import ModelInfo
from fairlens.jobs.registry import Job, JobRegistry, ModelWork, Result
from fairlens.jobs.runner import Runner
from fairlens.locate.shipped import as_shipped
from fairlens.operations.opening import load_opening, opening_requests
from fairlens.pairs.checking import TokenCheck
from fairlens.repairs.mqar.part import MqarAdapter


class Host:
    """`adapter` is a folder, whose adapter every visitor is offered."""

    def __init__(
        self, runner: Runner, data_dir: Path | None = None, adapter: Path | None = None
    ) -> None:
        self.runner, self.registry, self.data_dir = runner, JobRegistry(runner), data_dir
        self.adapter = MqarAdapter.load(adapter) if adapter else None
        self.adapter_name = adapter.absolute().name if adapter else ""
        self.opening_check: TokenCheck | None = None
        self._shipped_model: ModelInfo | None = None
        self._opening: dict[ModelWork[Any], Any] = {}
        if shipped := load_opening(runner.choice.name):
            scores, opening = shipped
            texts, effect = opening_requests(scores)
            self._shipped_model, self.opening_check = scores.model, opening.check
            self._opening = {
                ModelWork(scores.model, texts): opening.texts,
                ModelWork(scores.model, effect): opening.effect,
            }

    @property
    def model(self) -> ModelInfo | None:
        """The model in use or, until the first has loaded, the one whose results ship."""
        state = self.runner.state
        first = state.asked_for == self.runner.choice.name
        return state.in_use or (self._shipped_model if first else None)

    def ready(self, work: ModelWork[Result]) -> Job[Result] | None:
        """Its result, if that takes no work. What ships stands in for a GPU's, and says so."""
        request, model = work.request, work.model
        if (known := self._opening.get(work) or request.known(model)) is not None:
            return self.registry.post(work, known)
        # On a CPU, another precision is chosen in order to see what it gives.
        if (there := as_shipped(model)).device == model.device:
            return None
        shipped = self._opening.get(ModelWork(there, request)) or request.shipped(there)
        return None if shipped is None else self.registry.post(work, shipped, there)
