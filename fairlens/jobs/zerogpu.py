"""The runner for a ZeroGPU Space, where a GPU exists only inside a forked worker."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import spaces  # This must be imported before anything starts CUDA.

from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.jobs.runner import Runner
from fairlens.operations.operation import Operation, Result, together
from fairlens.pairs.chat import Chat
from fairlens.progress import Progress

_SECONDS_A_JOB = 60


class ZeroGpuRunner(Runner):
    """Loads once, before the server starts. Only requests and steps cross to the worker."""

    def start(self) -> None:
        # Loading runs a few passes, which only the CPU can do outside a worker.
        choice = self.choice
        model = replace(choice, device="cpu", dtype=choice.dtype or "bfloat16").load()
        model.move_to(choice.device or "cuda")

        def steps(request: Operation[Any], chat: Chat | None) -> Iterator[Any]:
            try:
                yield from (
                    step for [step] in together(model.prompted_by(chat), [request], lambda _: True)
                )
            except FairLensError as error:
                # An exception would reach the server without its class.
                yield error

        self._steps_on_gpu = spaces.GPU(duration=_SECONDS_A_JOB)(steps)
        self._use(model)

    def _execute(self, model: Model, request: Operation[Result]) -> Iterator[Progress | Result]:
        for step in self._steps_on_gpu(request, model.info.chat):
            if isinstance(step, FairLensError):
                raise step
            yield step
