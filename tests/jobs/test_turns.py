import threading
from contextvars import Context, ContextVar

import pytest

from fairlens import FairLensError
from fairlens.jobs import turns
from fairlens.jobs.turns import Turns
from fairlens.progress import Progress

TOKEN = ContextVar("token", default=None)


class FakeGpu:
    """A queue whose calls last until `go` is set. Each answers an order with itself."""

    def __init__(self, max_turns=100):
        self.go, self.calls, self.tokens = threading.Event(), [], []
        self.turns = Turns(self._call, max_turns)

    def _call(self, orders):
        self.calls.append(list(orders))
        self.tokens.append(TOKEN.get())
        yield 0, Progress("Begun")
        assert self.go.wait(60)
        for index, order in enumerate(orders):
            yield from ((index, order), (index, None))

    def attend(self, visitor, token=None):
        (context := Context()).run(TOKEN.set, token)
        context.run(self.turns.attend, visitor)
        return context

    def ask(self, visitor, order, token=None):
        self.attend(visitor, token).run(next, steps := self.turns.run(order))
        return steps

    def begin(self, visitor, order):
        steps = self.ask(visitor, order)
        assert Progress("Begun") in steps
        return steps


@pytest.fixture(autouse=True)
def one_gpu(monkeypatch):
    for name, value in {"_CALLS_AT_ONCE": 1, "_LULL_SECONDS": 0, "_STATUS_SECONDS": 0.01}.items():
        monkeypatch.setattr(turns, name, value)


def test_a_hundred_visitors_are_told_their_place_and_served_in_order():
    gpu = FakeGpu()
    steps = [gpu.begin("0", 0), *(gpu.ask(str(n), n) for n in range(1, 100))]
    assert next(steps[73]) == Progress("Waiting for a GPU: number 73 in the queue")
    with pytest.raises(FairLensError, match="limit of 100"):
        gpu.ask("one more", 100)
    gpu.go.set()
    assert [list(each)[-1] for each in steps] == list(range(100))
    assert gpu.calls == [[number] for number in range(100)]


def test_a_visitors_orders_share_a_call_which_waits_for_their_last(monkeypatch):
    monkeypatch.setattr(turns, "_CALLS_AT_ONCE", 3)
    gpu = FakeGpu()
    steps = [gpu.begin("ann", "a"), gpu.ask("ann", "b"), gpu.ask("ann", "c")]
    steps.append(gpu.begin("bob", "d"))
    gpu.go.set()
    assert [list(each)[-1] for each in steps] == ["a", "b", "c", "d"]
    assert gpu.calls == [["a"], ["d"], ["b", "c"]]


def test_what_is_given_up_is_never_charged_and_the_rest_goes_with_the_latest_token():
    gpu = FakeGpu()
    first = gpu.begin("ann", "a")
    dropped, replaced = gpu.ask("bob", "b"), gpu.ask("cy", "c", "stale")
    kept = gpu.ask("cy", "d", "stale")
    dropped.close()
    replaced.close()
    gpu.attend("cy", "fresh")
    gpu.go.set()
    assert (list(first)[-1], list(kept)[-1]) == ("a", "d")
    assert (gpu.calls, gpu.tokens) == ([["a"], ["d"]], [None, "fresh"])
