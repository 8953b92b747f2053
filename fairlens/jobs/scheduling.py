"""Whose turn it is with the model.

Work stands in one of four lines, which take turns of half a second. Requests that stream have a
line of their own. All other work starts in the line for quick jobs, and moves to a slower line as
it uses up time. A line serves in order of arrival, except that the slowest goes round. So a long
job holds up a short one for a turn, and never to its end. Requests that can share a batch do so if
they wait together.

Nobody can join a batch once it has begun, and a second stream costs far more than more rows would.
So a stream waits while people are still joining it, up to a limit, and for those ahead of it. One
that is full or has waited long takes its first steps before those go on, so that all of a crowd
see words soon. After those it gives way to a quick batch, whose people have yet to see anything.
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
# The model's time that work may have used for each of its requests, and stay in its line.
_ALLOWANCE = {_QUICK: 2.0, _SLOWER: 40.0}
_TURN_SECONDS = 0.5
# Whoever waits is told their place this often, and less often in a crowd.
_NEWS_SECONDS, _FEW_JOBS, _LONGEST_SILENCE = 0.25, 10, 2.0
_MOST_SHARING = 32
_OPENING_STEPS, _PATIENCE_SECONDS = 3, 5.0
# While the model is busy, pages ask less often, and so people join further apart.
_LULL_SECONDS, _BUSY_LULL_SECONDS, _GATHERING_SECONDS = 1.0, 4.0, 20.0
# Work pauses while this many of its steps are unread.
_AHEAD = 2
_END = object()


@dataclass(eq=False)
class _Ticket:
    """One request. Its outbox gets steps, and then an exception or `_END`."""

    request: Operation[Any]
    delivered: threading.Condition
    outbox: deque[object] = field(default_factory=deque)
    wanted: bool = True
    came: float = field(default_factory=lambda: time.monotonic())


@dataclass(eq=False)
class _Work:
    model: Model
    tickets: list[_Ticket]
    steps: Iterator[Sequence[object]] | None = None
    seconds: float = 0
    taken: int = 0

    @property
    def wanted(self) -> bool:
        return any(each.wanted for each in self.tickets)

    @property
    def ready(self) -> bool:
        return any(each.wanted and len(each.outbox) < _AHEAD for each in self.tickets)

    @property
    def is_urgent(self) -> bool:
        if self.steps:
            return self.taken < _OPENING_STEPS
        waited = time.monotonic() - self.tickets[0].came
        return len(self.tickets) == _MOST_SHARING or waited >= _PATIENCE_SECONDS

    def has_room_for(self, model: Model, request: Operation[Any]) -> bool:
        first = self.tickets[0].request
        if not (type(request) is type(first) and request.shares_batches and first.shares_batches):
            return False
        same = model is self.model or model.info == self.model.info
        return same and not self.steps and len(self.tickets) < _MOST_SHARING

    def gathers(self, others_are_busy: bool) -> bool:
        """Whether this stream should wait for more to join it."""
        now, first, last = time.monotonic(), self.tickets[0], self.tickets[-1]
        if (
            not self.has_room_for(self.model, first.request)
            or now - first.came >= _GATHERING_SECONDS
        ):
            return False
        if others_are_busy:
            return now - last.came < _BUSY_LULL_SECONDS
        return last is not first and now - last.came < _LULL_SECONDS

    def begin(self) -> None:
        """Nobody can join it after this."""
        self.steps = self.steps or self._steps()

    def _steps(self) -> Iterator[Sequence[object]]:
        requests = [each.request for each in self.tickets]
        with needing_packages("This work"):
            yield from together(self.model, requests, lambda at: self.tickets[at].wanted)


class Scheduler:
    """One thread runs every step, so torch keeps a single pool of threads."""

    def __init__(self, most_jobs: int) -> None:
        self.jobs = 0
        self._most_jobs = most_jobs
        self._lines: list[list[_Work]] = [[] for _ in range(4)]
        self._whose_turn = 0
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        threading.Thread(target=self._serve, name="fairlens-model", daemon=True).start()

    def run(self, model: Model, request: Operation[Any]) -> Iterator[Any]:
        """The request's steps, and its place while it waits. Closing this withdraws it."""
        ticket = self._join(model, request)
        try:
            while (step := self._collect(ticket)) is not _END:
                if isinstance(step, Exception):
                    raise step
                yield step
        finally:
            with self._lock:
                ticket.wanted = False
                self.jobs -= 1
                self._changed.notify()

    def _join(self, model: Model, request: Operation[Any]) -> _Ticket:
        ticket = _Ticket(request, threading.Condition(self._lock))
        with self._lock:
            require_room_in_queue(self.jobs, self._most_jobs)
            self.jobs += 1
            line = self._lines[_STREAMS if request.streams else _QUICK]
            if batch := next((work for work in line if work.has_room_for(model, request)), None):
                batch.tickets.append(ticket)
            else:
                line.append(_Work(model, [ticket]))
            self._changed.notify()
        return ticket

    def _collect(self, ticket: _Ticket) -> object:
        with self._lock:
            silence = min(_NEWS_SECONDS * max(self.jobs / _FEW_JOBS, 1), _LONGEST_SILENCE)
            while not ticket.delivered.wait_for(lambda: ticket.outbox, silence):
                if place := self._place(ticket):
                    return Progress(f"Waiting for the model: number {place} in the queue")
            self._changed.notify()
            return ticket.outbox.popleft()

    def _place(self, ticket: _Ticket) -> int:
        """Counted from 1, in a line that serves in order. It is 0 for work that is being done."""
        for line in self._lines[:_SLOWEST]:
            for place, work in enumerate(work for work in line if work.wanted):
                if ticket in work.tickets:
                    # The first of a line is waiting too, until it has had a turn.
                    return place or int(not work.steps)
        return 0

    def _serve(self) -> None:
        # Token checks and redraws go before the model. Only Linux can do so for one thread.
        if sys.platform == "linux":
            os.nice(10)
        had_a_crowd = False
        while True:
            self._take_turn()
            if streams := self._lines[_STREAMS].copy():
                had_a_crowd |= len(streams[0].tickets) > 1
            elif had_a_crowd:
                had_a_crowd = False
                trim_heap()

    def _take_turn(self) -> None:
        with self._lock:
            while not (work := self._next()):
                self._changed.wait(_NEWS_SECONDS if self._lines[_STREAMS] else None)
            work.begin()
        began, going = time.monotonic(), True
        while going and work.ready and time.monotonic() - began < _TURN_SECONDS:
            going = self._step(work)
            if self._whose_turn == _STREAMS and work.taken == _OPENING_STEPS:
                break
        work.seconds += (time.monotonic() - began) / len(work.tickets)
        with self._lock:
            number = self._whose_turn
            outgrown = work.seconds > _ALLOWANCE.get(number, work.seconds)
            if not going or outgrown or number == _SLOWEST:
                self._lines[number].remove(work)
                if going:
                    self._lines[number + outgrown].append(work)

    def _next(self) -> _Work | None:
        for line in self._lines:
            line[:] = [work for work in line if work.wanted]
        for step in range(1, len(self._lines) + 1):
            number = (self._whose_turn + step) % len(self._lines)
            ready = [work for work in self._lines[number] if work.ready]
            if number == _STREAMS:
                ready = self._due(ready)
            if ready:
                self._whose_turn = number
                return ready[0]
        return None

    def _due(self, streams: list[_Work]) -> list[_Work]:
        """Those that may have this turn, in order."""
        quick = self._lines[_QUICK]
        due = [work for work in streams if not work.gathers(others_are_busy=bool(quick))]
        urgent = [work for work in due if work.is_urgent]
        crowd_is_next = quick and len(quick[0].tickets) > 1
        return urgent or ([] if crowd_is_next else due)

    def _step(self, work: _Work) -> bool:
        """Whether there is more to do."""
        assert work.steps
        work.taken += 1
        try:
            steps = next(work.steps, [_END] * len(work.tickets))
        except Exception as error:
            if len(work.tickets) > 1:
                # It may be one request's fault, so each gets a batch of its own.
                alone = [_Work(work.model, [ticket]) for ticket in work.tickets]
                with self._lock:
                    for each in alone:
                        each.begin()
                    self._lines[self._whose_turn][:0] = alone
                return False
            steps = [error]
        with self._lock:
            for ticket, step in zip(work.tickets, steps, strict=True):
                ticket.outbox.append(step)
                ticket.delivered.notify()
        return not (steps[0] is _END or isinstance(steps[0], Exception))
