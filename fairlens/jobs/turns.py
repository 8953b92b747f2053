"""Whose turn it is with a GPU that is lent by the call, and charged to the visitor who asks.

Each call pays for a worker's start, so all that one visitor asks for together shares a call. A
visitor has one call at a time, and calls begin in order of arrival. Waiting costs nothing.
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
_NEWS_SECONDS = 0.2
_WAITING = Progress("Waiting for a GPU")

_visitor = ContextVar("visitor", default="")


@dataclass(eq=False)
class _Ticket(Generic[Order]):
    """Its outbox gets steps, and then an exception or None."""

    order: Order
    outbox: SimpleQueue[object] = field(default_factory=SimpleQueue)
    wanted: bool = True
    begun: bool = False


@dataclass(eq=False)
class _Turn(Generic[Order]):
    """The `context` holds the visitor's web request, which says whose quota to charge."""

    visitor: str
    context: Context
    tickets: list[_Ticket[Order]] = field(default_factory=list)
    ready_at: float = 0

    @property
    def wanted(self) -> bool:
        return any(each.wanted for each in self.tickets)


class Turns(Generic[Order]):
    """`call` does some orders, and gives each step with the index of its order.

    After an order's last step, it gives None or an exception.
    """

    def __init__(
        self, call: Callable[[Sequence[Order]], Generator[tuple[int, object]]], most_turns: int
    ) -> None:
        self._call, self._most_turns = call, most_turns
        # Both are by visitor, in order of arrival.
        self._waiting: dict[str, _Turn[Order]] = {}
        self._calling: dict[str, _Turn[Order]] = {}
        self._lock = threading.Lock()

    @property
    def visitors(self) -> int:
        with self._lock:
            return len(self._waiting.keys() | self._calling.keys())

    def attend(self, visitor: str) -> None:
        """A request's proof of who sent it expires, so a turn is taken with the latest."""
        _visitor.set(visitor)
        if turn := self._waiting.get(visitor):
            turn.context = copy_context()

    def run(self, order: Order) -> Iterator[Any]:
        """The order's steps, and its place while it waits. Closing this withdraws it."""
        turn, ticket = self._join(order)
        step: object = _WAITING
        try:
            while step is not None:
                if isinstance(step, Exception):
                    raise step
                yield step
                step = self._collect(turn, ticket)
        finally:
            with self._lock:
                ticket.wanted = False
                if self._waiting.get(turn.visitor) is turn:
                    turn.tickets.remove(ticket)
                    if not turn.tickets:
                        del self._waiting[turn.visitor]

    def _join(self, order: Order) -> tuple[_Turn[Order], _Ticket[Order]]:
        visitor, ticket = _visitor.get(), _Ticket(order)
        with self._lock:
            others = (self._waiting.keys() | self._calling.keys()) - {visitor}
            require_room_in_queue(len(others), self._most_turns)
            turn = self._waiting.setdefault(visitor, _Turn(visitor, copy_context()))
            turn.tickets.append(ticket)
            turn.ready_at = time.monotonic() + _LULL_SECONDS
        return turn, ticket

    def _collect(self, turn: _Turn[Order], ticket: _Ticket[Order]) -> object:
        while True:
            try:
                return ticket.outbox.get(timeout=_NEWS_SECONDS)
            except Empty:
                with self._lock:
                    self._begin_calls()
                    line = [*self._waiting.values()]
            if turn in line and turn.ready_at < time.monotonic():
                return Progress(f"Waiting for a GPU: number {line.index(turn) + 1} in the queue")
            if not ticket.begun:
                return _WAITING

    def _begin_calls(self) -> None:
        for visitor, turn in [*self._waiting.items()]:
            free = len(self._calling) < _CALLS_AT_ONCE and visitor not in self._calling
            if free and turn.ready_at < time.monotonic():
                self._calling[visitor] = self._waiting.pop(visitor)
                run = turn.context.run
                threading.Thread(target=run, args=[self._take, turn], daemon=True).start()

    def _take(self, turn: _Turn[Order]) -> None:
        try:
            with closing(self._call([each.order for each in turn.tickets])) as steps:
                for index, step in steps:
                    turn.tickets[index].begun = True
                    turn.tickets[index].outbox.put(step)
                    if not turn.wanted:
                        return
        except Exception as error:
            for ticket in turn.tickets:
                ticket.outbox.put(error)
        finally:
            with self._lock:
                del self._calling[turn.visitor]
                self._begin_calls()
