import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from fairlens.engine.choice import ModelChoice
from fairlens.jobs.limits import LOCAL
from fairlens.jobs.local import LocalRunner
from fairlens.operations.operation import Operation


@dataclass(frozen=True)
class Doing(Operation):
    """A request whose steps are those of any function."""

    work: object

    def steps(self, model):
        return self.work(model)


def started(folder, limits=LOCAL):
    runner = LocalRunner(ModelChoice(str(folder), device="cpu"), limits)
    runner.start()
    list(runner.loading())
    return runner


def result_of(runner, request):
    return list(runner.run(request))[-1]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def held(scheduler):
    """Keeps the model busy in one step, so that all that is asked meanwhile has to wait."""
    reached, release = threading.Event(), threading.Event()

    def steps(model):
        reached.set()
        release.wait(60)
        yield "nearly"
        return "done"

    with ThreadPoolExecutor(1) as pool:
        pool.submit(list, scheduler.run(None, Doing(steps)))
        assert reached.wait(60)
        try:
            yield
        finally:
            release.set()
