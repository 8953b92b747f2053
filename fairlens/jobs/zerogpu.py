"""The runner for a ZeroGPU Space, where a GPU exists only inside a forked worker."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import spaces  # This must be imported before anything starts CUDA.

from fairlens.errors import FairLensError
from fairlens.jobs.runner import Runner
from fairlens.operations.score import Request, Result
from fairlens.progress import Progress

if TYPE_CHECKING:
    from fairlens.engine.model import Model

_SECONDS_A_JOB = 60


class ZeroGpuRunner(Runner):
    """Loads once, before the server starts. Only requests and steps cross to the worker."""

    def start(self) -> None:
        from fairlens.engine.loading import load_model

        # Loading runs a few passes, which only the CPU can do outside a worker.
        choice = self.choice
        model = load_model(
            choice.name, revision=choice.revision, device="cpu", dtype=choice.dtype or "bfloat16"
        )
        model.move_to(choice.device or "cuda")

        def steps(request: Request[Any]) -> Iterator[Any]:
            try:
                yield from request.steps(model)
            except FairLensError as error:
                # An exception would reach the server without its class.
                yield error

        self._steps_on_gpu = spaces.GPU(duration=_SECONDS_A_JOB)(steps)
        self._use(model)

    def _execute(self, model: Model, request: Request[Result]) -> Iterator[Progress | Result]:
        for step in self._steps_on_gpu(request):
            if isinstance(step, FairLensError):
                raise step
            yield step
