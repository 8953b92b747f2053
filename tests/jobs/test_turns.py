import threading
from contextvars import Context, ContextVar

import pytest

from fairlens import FairLensError
from fairlens.jobs import turns
from fairlens.jobs.turns import Turns
from fairlens.progress import Progress

TOKEN = ContextVar("token", default=None)


class Lender:
    """Its calls last until `go` is set. Each answers an order with itself."""

    def __init__(self, most_turns=100):
        self.go, self.calls, self.tokens = threading.Event(), [], []
        self.turns = Turns(self._call, most_turns)

    def _call(self, orders):
        self.calls.append(list(orders))
        self.tokens.append(TOKEN.get())
        yield 0, Progress("Begun")
        assert self.go.wait(60)
        for index, order in enumerate(orders):
            yield from ((index, order), (index, None))

    def hear(self, visitor, token=None):
        (context := Context()).run(TOKEN.set, token)
        context.run(self.turns.attend, visitor)
        return context

    def ask(self, visitor, order, token=None):
        self.hear(visitor, token).run(next, steps := self.turns.run(order))
        return steps

    def begin(self, visitor, order):
        steps = self.ask(visitor, order)
        assert Progress("Begun") in steps
        return steps


@pytest.fixture(autouse=True)
def one_gpu(monkeypatch):
    for name, value in {"_CALLS_AT_ONCE": 1, "_LULL_SECONDS": 0, "_NEWS_SECONDS": 0.01}.items():
        monkeypatch.setattr(turns, name, value)


def test_a_hundred_visitors_are_told_their_place_and_served_in_order():
    lender = Lender()
    steps = [lender.begin("0", 0), *(lender.ask(str(n), n) for n in range(1, 100))]
    assert next(steps[73]) == Progress("Waiting for a GPU: number 73 in the queue")
    with pytest.raises(FairLensError, match="limit of 100"):
        lender.ask("one more", 100)
    lender.go.set()
    assert [list(each)[-1] for each in steps] == list(range(100))
    assert lender.calls == [[number] for number in range(100)]


def test_a_visitors_orders_share_a_call_which_waits_for_their_last(monkeypatch):
    monkeypatch.setattr(turns, "_CALLS_AT_ONCE", 3)
    lender = Lender()
    steps = [lender.begin("ann", "a"), lender.ask("ann", "b"), lender.ask("ann", "c")]
    steps.append(lender.begin("bob", "d"))
    lender.go.set()
    assert [list(each)[-1] for each in steps] == ["a", "b", "c", "d"]
    assert lender.calls == [["a"], ["d"], ["b", "c"]]


def test_what_is_given_up_is_never_charged_and_the_rest_goes_with_the_latest_token():
    lender = Lender()
    first = lender.begin("ann", "a")
    dropped, replaced = lender.ask("bob", "b"), lender.ask("cy", "c", "stale")
    kept = lender.ask("cy", "d", "stale")
    dropped.close()
    replaced.close()
    lender.hear("cy", "fresh")
    lender.go.set()
    assert (list(first)[-1], list(kept)[-1]) == ("a", "d")
    assert (lender.calls, lender.tokens) == ([["a"], ["d"]], [None, "fresh"])
