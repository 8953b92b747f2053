import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace


@contextmanager
def held(scheduler):
    """Keeps the model busy in one step, so that all that is asked meanwhile has to wait."""
    reached, release = threading.Event(), threading.Event()

    def steps(model):
        reached.set()
        release.wait(60)
        yield "done"

    with ThreadPoolExecutor(1) as pool:
        pool.submit(list, scheduler.run(None, SimpleNamespace(steps=steps)))
        assert reached.wait(60)
        try:
            yield
        finally:
            release.set()
