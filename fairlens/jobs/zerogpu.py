"""The runner for Hugging Face's ZeroGPU, where a GPU exists only inside a forked worker."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import spaces  # This must be imported before anything starts CUDA.

from fairlens.engine.choice import ModelChoice
from fairlens.engine.model import Model, NoDeviceError
from fairlens.errors import FairLensError
from fairlens.jobs import refusals
from fairlens.jobs.durations import MAX_SECONDS, seconds_for
from fairlens.jobs.forking import load_for_workers
from fairlens.jobs.limits import Limits
from fairlens.jobs.runner import Runner, failure_message
from fairlens.jobs.turns import WAITING, Turns
from fairlens.operations.demands import Workload
from fairlens.operations.operation import Operation, Result, served_steps
from fairlens.pairs.chat import Chat
from fairlens.progress import Progress

_PATIENCE_SECONDS, _PAUSE_SECONDS = 300, 2
# A call that ran out of time is made again with this many times the seconds.
_RETRY_FACTOR = 4
# Less than its GPUs have, since visitors also pay for the time that the weights take to get there.
_ASSUMED_BYTES = 24e9


class _Order(NamedTuple):
    """A request as it is sent to the worker, with its chat template and its estimated size."""

    request: Operation[Any]
    chat: Chat | None
    workload: Workload | None


class ZeroGpuRunner(Runner):
    """Loads its model once, before the server starts. Only requests and steps cross the fork."""

    metered = True

    def __init__(self, choice: ModelChoice, limits: Limits) -> None:
        super().__init__(choice, limits)
        self._turns = Turns(self._call, limits.jobs)

    @property
    def jobs(self) -> int:
        return self._turns.visitors

    def start(self) -> None:
        model = load_for_workers(replace(self.choice, dtype=_precision(self.choice)))
        model.move_to(self.choice.device or "cuda")

        def steps(orders: dict[int, _Order], seconds: int) -> Iterator[tuple[int, object]]:
            for index, order in orders.items():
                yield from ((index, step) for step in _in_the_worker(model, order))

        self._steps_on_gpu = spaces.GPU(duration=lambda orders, seconds: seconds)(steps)
        self._use(model)

    def attend(self, visitor: str) -> None:
        self._turns.attend(visitor)

    def _execute(self, model: Model, request: Operation[Result]) -> Iterator[Progress | Result]:
        if request.resumes:
            # It stores its work as it goes, so all of that may be in the cache.
            with suppress(NoDeviceError):
                yield from served_steps(model.without_device(), request)
                return
        yield from self._turns.run(_Order(request, model.info.chat, request.workload(model)))

    def _call(self, orders: Sequence[_Order]) -> Generator[tuple[int, object]]:
        """Do some orders on a GPU. Retry while none is free, and for longer if time ran out."""
        assert self._model
        pending, deadline = dict(enumerate(orders)), time.monotonic() + _PATIENCE_SECONDS
        seconds = seconds_for(self._model, (each.workload for each in orders))
        while pending:
            try:
                with closing(self._steps_on_gpu(pending.copy(), seconds)) as steps:
                    for index, step in steps:
                        if step is None or isinstance(step, FairLensError):
                            del pending[index]
                        yield index, step
            except Exception as error:
                if refusals.is_busy(error) and time.monotonic() < deadline:
                    time.sleep(_PAUSE_SECONDS)
                elif refusals.ran_out_of_time(error) and seconds < MAX_SECONDS:
                    seconds = min(_RETRY_FACTOR * seconds, MAX_SECONDS)
                else:
                    raise refusals.explained(error) from None
                yield from ((index, WAITING) for index in pending)


def _in_the_worker(model: Model, order: _Order) -> Iterator[object]:
    """Yield an order's steps, and then None or its error.

    A raised exception would end the whole call, and reach the server without its class.
    """
    try:
        yield from served_steps(model.prompted_by(order.chat), order.request)
        yield None
    except Exception as error:
        yield FairLensError(failure_message(error))


def _precision(choice: ModelChoice) -> str:
    """Choose the dtype for an assumed amount of memory, since there is no GPU to ask yet."""
    from fairlens.engine.checkpoints import find_checkpoint
    from fairlens.engine.devices import fits_easily
    from fairlens.engine.loading import load_skeleton

    if choice.dtype not in (None, "auto"):
        return choice.dtype
    parameters = load_skeleton(find_checkpoint(choice.name, choice.revision)).num_parameters()
    return "float32" if fits_easily(parameters, _ASSUMED_BYTES) else "bfloat16"
