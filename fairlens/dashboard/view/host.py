"""What all the pages of one server share: the model's runner, the jobs, and shipped results."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from fairlens.edits.edit import NO_EDIT
from fairlens.edits.identity import ModelInfo
from fairlens.jobs.registry import Job, JobRegistry, ModelWork, Result
from fairlens.jobs.runner import Runner
from fairlens.locate.shipped import as_shipped
from fairlens.operations.opening import load_opening, opening_requests
from fairlens.operations.operation import Operation
from fairlens.pairs.checking import TokenCheck
from fairlens.repairs.mqar.part import MqarAdapter


class Host:
    """The shared state of one server.

    Args:
        runner: Loads the model and runs requests on it.
        data_dir: A folder of benchmarks and corpora, to use instead of the hub.
        adapter: The folder of an MQAR adapter, which every visitor is offered.
    """

    def __init__(
        self, runner: Runner, data_dir: Path | None = None, adapter: Path | None = None
    ) -> None:
        self.runner, self.registry, self.data_dir = runner, JobRegistry(runner), data_dir
        self.adapter = MqarAdapter.load(adapter) if adapter else None
        self.adapter_name = adapter.absolute().name if adapter else ""
        # A public server loads and trains none, so it has only the one that it was started with.
        self.may_have_adapter = bool(self.adapter) or not runner.limits.public
        self.opening_check: TokenCheck | None = None
        self._shipped_model: ModelInfo | None = None
        self._opening: dict[ModelWork[Any], Any] = {}
        if shipped := load_opening(runner.choice.name):
            scores, opening = shipped
            self._shipped_model, self.opening_check = scores.model, opening.check
            unedited_texts, texts, effect, contrast = opening_requests(scores)
            results: dict[Operation[Any], object] = {
                unedited_texts: opening.unedited_texts,
                texts: opening.texts,
                effect: opening.effect,
                contrast: opening.contrast,
                replace(contrast, edit=NO_EDIT): opening.contrast.unedited,
            }
            self._opening = {ModelWork(scores.model, each): results[each] for each in results}

    @property
    def model(self) -> ModelInfo | None:
        """The model in use or, until the first has loaded, the one whose results ship."""
        state = self.runner.state
        first = state.asked_for == self.runner.choice.name
        return state.in_use or (self._shipped_model if first else None)

    def ready(self, work: ModelWork[Result]) -> Job[Result] | None:
        """Return a finished job for the work, if its result is in the cache or ships with FairLens.

        Shipped results were computed on a CPU. They stand in for a GPU's, and are marked as such.
        """
        request, model = work.request, work.model
        if (known := self._opening.get(work) or request.known(model)) is not None:
            return self.registry.post(work, known)
        # On a CPU, another precision is chosen in order to see what it gives.
        if (on_cpu := as_shipped(model)).device == model.device:
            return None
        shipped = self._opening.get(ModelWork(on_cpu, request)) or (
            request.shipped(on_cpu) if request.may_be_shipped else None
        )
        return None if shipped is None else self.registry.post(work, shipped, on_cpu)
