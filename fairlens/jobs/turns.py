"""The queue for ZeroGPU, where a GPU is lent for one call and charged to the visitor who asks.

An order is one request, and a turn is one call. Each call pays for a worker's start, so all the
orders that a visitor makes together share one. A visitor has one call at a time, and calls begin in
order of arrival. Waiting costs nothing.
"""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from fairlens.jobs.limits import require_room_in_queue
from fairlens.progress import Progress

Order = TypeVar("Order")

_CALLS_AT_ONCE = 8
# A call waits this long for more to join it. Work that is given up meanwhile is never charged.
_LULL_SECONDS = 0.4
_STATUS_SECONDS = 0.2
WAITING = Progress("Waiting for a GPU")

_visitor = ContextVar("visitor", default="")


@dataclass(eq=False)
class _QueuedOrder(Generic[Order]):
    """An order in a turn. Its outbox gets its steps, and then an exception or None."""

    order: Order
    outbox: SimpleQueue[object] = field(default_factory=SimpleQueue)
    wanted: bool = True
    begun: bool = False


@dataclass(eq=False)
class _Turn(Generic[Order]):
    """One visitor's call. `context` holds their web request, which says whose quota to charge."""

    visitor: str
    context: Context
    queued_orders: list[_QueuedOrder[Order]] = field(default_factory=list)
    ready_at: float = 0

    @property
    def wanted(self) -> bool:
        return any(each.wanted for each in self.queued_orders)


class Turns(Generic[Order]):
    """Gathers each visitor's orders into calls, and makes a few calls at a time.

    `call` does some orders, and yields each step with the index of its order. After an order's last
    step, it yields None or an exception.
    """

    def __init__(
        self, call: Callable[[Sequence[Order]], Generator[tuple[int, object]]], max_turns: int
    ) -> None:
        self._call, self._max_turns = call, max_turns
        # Both are keyed by visitor, in order of arrival.
        self._waiting: dict[str, _Turn[Order]] = {}
        self._calling: dict[str, _Turn[Order]] = {}
        self._lock = threading.Lock()

    @property
    def visitors(self) -> int:
        """How many visitors have a call waiting or running."""
        with self._lock:
            return len(self._waiting.keys() | self._calling.keys())

    def attend(self, visitor: str) -> None:
        """Record whose orders are made in the present context.

        A web request's token expires, so a waiting turn takes the context of the latest request.
        """
        _visitor.set(visitor)
        if turn := self._waiting.get(visitor):
            turn.context = copy_context()

    def run(self, order: Order) -> Iterator[Any]:
        """Yield the order's steps, and its place while it waits. Closing this withdraws it."""
        turn, queued = self._join(order)
        step: object = WAITING
        try:
            while step is not None:
                if isinstance(step, Exception):
                    raise step
                yield step
                step = self._collect(turn, queued)
        finally:
            with self._lock:
                queued.wanted = False
                if self._waiting.get(turn.visitor) is turn:
                    turn.queued_orders.remove(queued)
                    if not turn.queued_orders:
                        del self._waiting[turn.visitor]

    def _join(self, order: Order) -> tuple[_Turn[Order], _QueuedOrder[Order]]:
        visitor, queued = _visitor.get(), _QueuedOrder(order)
        with self._lock:
            others = (self._waiting.keys() | self._calling.keys()) - {visitor}
            require_room_in_queue(len(others), self._max_turns)
            turn = self._waiting.setdefault(visitor, _Turn(visitor, copy_context()))
            turn.queued_orders.append(queued)
            turn.ready_at = time.monotonic() + _LULL_SECONDS
        return turn, queued

    def _collect(self, turn: _Turn[Order], queued: _QueuedOrder[Order]) -> object:
        """Wait for an order's next step. If that takes long, start any calls that are due."""
        while True:
            try:
                return queued.outbox.get(timeout=_STATUS_SECONDS)
            except Empty:
                with self._lock:
                    self._begin_calls()
                    queue = [*self._waiting.values()]
            if turn in queue and turn.ready_at < time.monotonic():
                return Progress(f"Waiting for a GPU: number {queue.index(turn) + 1} in the queue")
            if not queued.begun:
                return WAITING

    def _begin_calls(self) -> None:
        for visitor, turn in [*self._waiting.items()]:
            free = len(self._calling) < _CALLS_AT_ONCE and visitor not in self._calling
            if free and turn.ready_at < time.monotonic():
                self._calling[visitor] = self._waiting.pop(visitor)
                run = turn.context.run
                threading.Thread(target=run, args=[self._make_call, turn], daemon=True).start()

    def _make_call(self, turn: _Turn[Order]) -> None:
        try:
            with closing(self._call([each.order for each in turn.queued_orders])) as steps:
                for index, step in steps:
                    turn.queued_orders[index].begun = True
                    turn.queued_orders[index].outbox.put(step)
                    if not turn.wanted:
                        return
        except Exception as error:
            for queued in turn.queued_orders:
                queued.outbox.put(error)
        finally:
            with self._lock:
                del self._calling[turn.visitor]
                self._begin_calls()
