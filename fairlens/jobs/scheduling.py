"""A multi-level feedback queue that shares one local model among the dashboard's jobs.

There are four queues, which take turns of half a second. Streams, which are requests whose text is
shown as it comes, have their own. All other work starts in the quick queue, and moves to a slower
one as it uses up time. Each queue serves in order of arrival, except that the slowest is round
robin. So a long job holds up a short one for a turn, and never to its end. Requests that can share
a batch do so if they wait together.

No request can join a batch that has begun, and a second stream costs far more than more rows would.
So a stream waits, up to a limit, while requests are still joining it, and for the streams ahead of
it. One that is full or has waited long takes its first steps before those go on, so that everybody
sees words soon. After those steps it gives way to a shared quick batch, which has shown nothing.
"""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fairlens.engine.memory import trim_heap
from fairlens.engine.model import Model
from fairlens.errors import needing_packages
from fairlens.jobs.limits import require_room_in_queue
from fairlens.operations.operation import Operation, together
from fairlens.progress import Progress

_STREAMS, _QUICK, _SLOWER, _SLOWEST = range(4)
# The seconds of model time that a batch may use for each of its requests, and stay in its queue.
_ALLOWANCE = {_QUICK: 2.0, _SLOWER: 40.0}
_TURN_SECONDS = 0.5
# A waiting request reports its place this often, and less often when there are many.
_STATUS_SECONDS, _FEW_JOBS, _MAX_STATUS_SECONDS = 0.25, 10, 2.0
_MAX_BATCH = 32
_OPENING_STEPS, _PATIENCE_SECONDS = 3, 5.0
# While the model is busy, pages poll less often, and so requests join a stream further apart.
_LULL_SECONDS, _BUSY_LULL_SECONDS, _GATHERING_SECONDS = 1.0, 4.0, 20.0
# A batch pauses while each of its requests has this many steps unread.
_MAX_UNREAD = 2
_END = object()


@dataclass(eq=False)
class _QueuedRequest:
    """A request in a batch. Its outbox gets its steps, and then an exception or `_END`."""

    request: Operation[Any]
    delivered: threading.Condition
    outbox: deque[object] = field(default_factory=deque)
    wanted: bool = True
    arrived: float = field(default_factory=lambda: time.monotonic())


@dataclass(eq=False)
class _RequestBatch:
    """Requests that are computed together. `steps` is None until the batch has begun."""

    model: Model
    members: list[_QueuedRequest]
    steps: Iterator[Sequence[object]] | None = None
    seconds: float = 0
    steps_taken: int = 0

    @property
    def wanted(self) -> bool:
        return any(each.wanted for each in self.members)

    @property
    def ready(self) -> bool:
        """Whether any of its requests can take another step."""
        return any(each.wanted and len(each.outbox) < _MAX_UNREAD for each in self.members)

    @property
    def is_urgent(self) -> bool:
        """Whether this stream is in its first steps, or is full, or has waited long to begin."""
        if self.steps:
            return self.steps_taken < _OPENING_STEPS
        waited = time.monotonic() - self.members[0].arrived
        return len(self.members) == _MAX_BATCH or waited >= _PATIENCE_SECONDS

    def has_room_for(self, model: Model, request: Operation[Any]) -> bool:
        first = self.members[0].request
        if not (type(request) is type(first) and request.shares_batches and first.shares_batches):
            return False
        same = model is self.model or model.info == self.model.info
        return same and not self.steps and len(self.members) < _MAX_BATCH

    def awaits_more(self, others_are_busy: bool) -> bool:
        """Whether this stream should wait for more requests to join it."""
        now, first, last = time.monotonic(), self.members[0], self.members[-1]
        is_open = self.has_room_for(self.model, first.request)
        if not is_open or now - first.arrived >= _GATHERING_SECONDS:
            return False
        if others_are_busy:
            return now - last.arrived < _BUSY_LULL_SECONDS
        return last is not first and now - last.arrived < _LULL_SECONDS

    def begin(self) -> None:
        """Close the batch to new requests."""
        self.steps = self.steps or self._steps()

    def _steps(self) -> Iterator[Sequence[object]]:
        requests = [each.request for each in self.members]
        with needing_packages("This work"):
            yield from together(self.model, requests, lambda at: self.members[at].wanted)


class Scheduler:
    """Runs requests in turn. One thread does every step, so torch keeps a single thread pool."""

    def __init__(self, max_jobs: int) -> None:
        self.jobs = 0
        self._max_jobs = max_jobs
        self._queues: list[list[_RequestBatch]] = [[] for _ in range(4)]
        self._current = 0
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        threading.Thread(target=self._serve, name="fairlens-model", daemon=True).start()

    def run(self, model: Model, request: Operation[Any]) -> Iterator[Any]:
        """Yield the request's steps, and its place while it waits. Closing this withdraws it."""
        member = self._join(model, request)
        try:
            while (step := self._collect(member)) is not _END:
                if isinstance(step, Exception):
                    raise step
                yield step
        finally:
            with self._lock:
                member.wanted = False
                self.jobs -= 1
                self._changed.notify()

    def _join(self, model: Model, request: Operation[Any]) -> _QueuedRequest:
        member = _QueuedRequest(request, threading.Condition(self._lock))
        with self._lock:
            require_room_in_queue(self.jobs, self._max_jobs)
            self.jobs += 1
            queue = self._queues[_STREAMS if request.streams else _QUICK]
            if batch := next((each for each in queue if each.has_room_for(model, request)), None):
                batch.members.append(member)
            else:
                queue.append(_RequestBatch(model, [member]))
            self._changed.notify()
        return member

    def _collect(self, member: _QueuedRequest) -> object:
        """Wait for a request's next step. If that takes long, give its place in the queue."""
        with self._lock:
            interval = min(_STATUS_SECONDS * max(self.jobs / _FEW_JOBS, 1), _MAX_STATUS_SECONDS)
            while not member.delivered.wait_for(lambda: member.outbox, interval):
                if place := self._place(member):
                    return Progress(f"Waiting for the model: number {place} in the queue")
            self._changed.notify()
            return member.outbox.popleft()

    def _place(self, member: _QueuedRequest) -> int:
        """A request's place in its queue, from 1. It is 0 if it is running, or in the slowest."""
        for queue in self._queues[:_SLOWEST]:
            for place, batch in enumerate(batch for batch in queue if batch.wanted):
                if member in batch.members:
                    # The head of a queue is waiting too, until it has had a turn.
                    return place or int(not batch.steps)
        return 0

    def _serve(self) -> None:
        """Take turns for ever. The memory of a shared stream is given back once all have ended."""
        # Token checks and redraws get the CPU first. Only Linux can lower one thread's priority.
        if sys.platform == "linux":
            os.nice(10)
        had_shared_stream = False
        while True:
            self._take_turn()
            if streams := self._queues[_STREAMS].copy():
                had_shared_stream |= len(streams[0].members) > 1
            elif had_shared_stream:
                had_shared_stream = False
                trim_heap()

    def _take_turn(self) -> None:
        """Run the next batch for a turn, and move it to a slower queue if it used up its time."""
        with self._lock:
            while not (batch := self._next()):
                self._changed.wait(_STATUS_SECONDS if self._queues[_STREAMS] else None)
            batch.begin()
        began, has_more = time.monotonic(), True
        while has_more and batch.ready and time.monotonic() - began < _TURN_SECONDS:
            has_more = self._step(batch)
            if self._current == _STREAMS and batch.steps_taken == _OPENING_STEPS:
                break
        batch.seconds += (time.monotonic() - began) / len(batch.members)
        with self._lock:
            number = self._current
            outgrown = batch.seconds > _ALLOWANCE.get(number, batch.seconds)
            if not has_more or outgrown or number == _SLOWEST:
                self._queues[number].remove(batch)
                if has_more:
                    self._queues[number + outgrown].append(batch)

    def _next(self) -> _RequestBatch | None:
        """The first ready batch of the next queue that has one, which becomes the current queue."""
        for queue in self._queues:
            queue[:] = [batch for batch in queue if batch.wanted]
        for step in range(1, len(self._queues) + 1):
            number = (self._current + step) % len(self._queues)
            ready = [batch for batch in self._queues[number] if batch.ready]
            if number == _STREAMS:
                ready = self._due(ready)
            if ready:
                self._current = number
                return ready[0]
        return None

    def _due(self, streams: list[_RequestBatch]) -> list[_RequestBatch]:
        """The streams that may have this turn, in order."""
        quick = self._queues[_QUICK]
        due = [batch for batch in streams if not batch.awaits_more(others_are_busy=bool(quick))]
        urgent = [batch for batch in due if batch.is_urgent]
        shared_is_next = quick and len(quick[0].members) > 1
        return urgent or ([] if shared_is_next else due)

    def _step(self, batch: _RequestBatch) -> bool:
        """Compute and deliver one step of a batch. Return whether there are more."""
        assert batch.steps
        batch.steps_taken += 1
        try:
            steps = next(batch.steps, [_END] * len(batch.members))
        except Exception as error:
            if len(batch.members) > 1:
                # It may be one request's fault, so each gets a batch of its own.
                alone = [_RequestBatch(batch.model, [member]) for member in batch.members]
                with self._lock:
                    for each in alone:
                        each.begin()
                    self._queues[self._current][:0] = alone
                return False
            steps = [error]
        with self._lock:
            for member, step in zip(batch.members, steps, strict=True):
                member.outbox.append(step)
                member.delivered.notify()
        return not (steps[0] is _END or isinstance(steps[0], Exception))
