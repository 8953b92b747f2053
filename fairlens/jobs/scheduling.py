"""The scheduler, which shares one local model among the dashboard's jobs, a step at a time.

The job with the least time left goes next, to judge by its estimate. One that overruns that, or has
none, sinks as it goes on. So a long job holds up a short one for a step, and never to its end. A
share of the time goes to the oldest job, so that short ones cannot starve it either.

Texts are written in the model's running batch, which they join and leave at any token. One pass
serves them all, so they take their turn together and share its time. A text is urgent until it has
words, since its reader has nothing to look at.
"""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from fairlens.engine.memory import trim_heap
from fairlens.engine.model import Model
from fairlens.errors import needing_packages
from fairlens.jobs.durations import cpu_seconds_for
from fairlens.jobs.limits import require_room_in_queue
from fairlens.operations.operation import Operation, served_steps
from fairlens.progress import Progress

# The oldest job's share of the time, which it takes once so many seconds are owed to it.
_OLDEST_SHARE, _SLICE_SECONDS = 0.1, 0.25
# An urgent job ranks as if it were so many times shorter.
_URGENCY = 4
# A request that waits says so this often, which is also when it can be withdrawn.
_STATUS_SECONDS = 1.0
# A job pauses while it has this many steps unread, so that one which is given up stops soon.
_MAX_UNREAD = 2
_END = object()


@dataclass(eq=False)
class _Job:
    """A request's work. Its outbox gets its steps, and then an exception or `_END`."""

    steps: Generator[object]
    streams: bool
    is_urgent: bool
    estimate: float
    delivered: threading.Condition
    outbox: deque[object] = field(default_factory=deque)
    seconds: float = 0
    # What it last reported. It is None until the job has begun.
    progress: Progress | None = None
    has_result: bool = False
    wanted: bool = True

    @property
    def rank(self) -> float:
        is_urgent = self.is_urgent or (self.streams and not self.has_result)
        return abs(self.estimate - self.seconds) / (_URGENCY if is_urgent else 1)


class Scheduler:
    """Runs requests in turn. One thread does every step, so torch keeps a single thread pool."""

    def __init__(self, max_jobs: int) -> None:
        self._max_jobs, self._jobs = max_jobs, list[_Job]()
        # The seconds that the oldest job is due, for those in which others went before it.
        self._owed = 0.0
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        threading.Thread(target=self._serve, name="fairlens-model", daemon=True).start()

    @property
    def jobs(self) -> int:
        return sum(job.wanted for job in self._jobs.copy())

    def run(self, model: Model, request: Operation[Any]) -> Iterator[Any]:
        """Yield the request's steps, and its place while it waits. Closing this withdraws it."""
        estimate = cpu_seconds_for(model, request.workload(model))
        steps, delivered = _steps(model, request), threading.Condition(self._lock)
        job = _Job(steps, request.streams, request.is_urgent, estimate, delivered)
        with self._lock:
            require_room_in_queue(self.jobs, self._max_jobs)
            self._jobs.append(job)
            self._changed.notify()
        try:
            while (step := self._collect(job)) is not _END:
                if isinstance(step, Exception):
                    raise step
                yield step
        finally:
            with self._lock:
                job.wanted = False
                self._changed.notify()

    def _collect(self, job: _Job) -> object:
        """Wait for a job's next step. If that is slow, give its last progress or its place."""
        with self._lock:
            if job.delivered.wait_for(lambda: job.outbox, _STATUS_SECONDS):
                self._changed.notify()
                return job.outbox.popleft()
            if job.progress:
                return job.progress
            ahead = sorted((each for each in self._jobs if each.wanted), key=lambda each: each.rank)
            place = [each for each in ahead if not each.progress or each is job].index(job) + 1
            return Progress(f"Waiting for the model: number {place} in the queue")

    def _serve(self) -> None:
        # Token checks and redraws get the CPU first. Only Linux can lower one thread's priority.
        if sys.platform == "linux":
            os.nice(10)
        while True:
            self._take_turn()
            if not self._jobs:
                trim_heap()

    def _take_turn(self) -> None:
        with self._lock:
            self._changed.wait_for(lambda: any(map(_is_ready, self._jobs)))
            ready = [*filter(_is_ready, self._jobs)]
        if given_up := [job for job in ready if not job.wanted]:
            for job in given_up:
                job.steps.close()
                self._jobs.remove(job)
            return
        oldest, shortest = ready[0], _shortest(ready)
        first = oldest if self._owed > _SLICE_SECONDS else shortest
        turn = [job for job in ready if job.streams] if first.streams else [first]
        began = time.monotonic()
        steps = [*map(_next_step, turn)]
        seconds = time.monotonic() - began
        if oldest is not shortest:
            self._owed += seconds * (_OLDEST_SHARE - (first is oldest))
        with self._lock:
            for job, step in zip(turn, steps, strict=True):
                job.seconds += seconds / len(turn)
                if isinstance(step, Progress):
                    job.progress = step
                else:
                    job.has_result = True
                job.outbox.append(step)
                job.delivered.notify()
                if step is _END or isinstance(step, Exception):
                    self._jobs.remove(job)


def _shortest(jobs: list[_Job]) -> _Job:
    """The job to go next. Texts that have words rank as one, since they share their turns.

    That is by their mean, or if it is less, by the time until the first of them ends.
    """
    ranks = {job: job.rank for job in jobs}
    if writing := {job: ranks[job] for job in jobs if job.streams and job.has_result}:
        left = writing.values()
        ranks |= dict.fromkeys(writing, min(fmean(left), min(left) * len(left)))
    return min(ranks, key=ranks.__getitem__)


def _is_ready(job: _Job) -> bool:
    return not job.wanted or len(job.outbox) < _MAX_UNREAD


def _steps(model: Model, request: Operation[Any]) -> Generator[object]:
    with needing_packages("This work"):
        yield from served_steps(model, request)


def _next_step(job: _Job) -> object:
    job.progress = job.progress or Progress("Starting")
    try:
        return next(job.steps, _END)
    except Exception as error:
        return error
