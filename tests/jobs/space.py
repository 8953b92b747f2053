"""A stand-in for the `spaces` package. `benchmarks/zerogpu.py` uses the real one."""

import multiprocessing
import sys
from dataclasses import dataclass, field

import torch

from fairlens.engine.choice import ModelChoice
from fairlens.jobs import turns
from fairlens.jobs.hosting import create_runner


class ZeroGpuError(Exception):
    """It has what `spaces` gives to Gradio's."""

    def __init__(self, title, message):
        self.title, self.message = title, message


# In the words of spaces 0.51.
NO_QUOTA = ZeroGpuError(
    "ZeroGPU quota exceeded",
    "You have exceeded your ZeroGPU quota (8s requested vs. 3s left). Try again in 23:04:10. "
    "Authenticate with a Hugging Face token for more quota - https://huggingface.co/settings/tokens",
)
NO_GPU = ZeroGpuError("ZeroGPU queue timeout", "No GPU was available after 60s. Retry later")
ABORTED = ZeroGpuError("ZeroGPU worker error", "GPU task aborted")


@dataclass
class Space:
    """`asked` has each call's seconds. The next calls raise the `errors`, in order."""

    forks: bool = False
    asked: list = field(default_factory=list)
    errors: list = field(default_factory=list)

    def GPU(self, duration):  # noqa: N802
        def decorate(function):
            def call(*arguments):
                self.asked.append(duration(*arguments))
                if self.errors:
                    raise self.errors.pop(0)
                yield from _forked(function, arguments) if self.forks else function(*arguments)

            return call

        return decorate

    def runner(self, folder, monkeypatch):
        monkeypatch.setitem(sys.modules, "spaces", self)
        monkeypatch.delitem(sys.modules, "fairlens.jobs.zerogpu", raising=False)
        monkeypatch.setenv("SPACES_ZERO_GPU", "true")
        monkeypatch.setattr(turns, "_LULL_SECONDS", 0)
        monkeypatch.setattr(turns, "_STATUS_SECONDS", 0.02)
        choice = ModelChoice(str(folder), device="cpu", dtype="float32")
        runner = create_runner(choice, public=False)
        monkeypatch.setattr(sys.modules["fairlens.jobs.zerogpu"], "_PAUSE_SECONDS", 0)
        runner.start()
        return runner


def _forked(function, arguments):
    def work(connection):
        torch.set_num_threads(1)  # The parent's threads do not exist after a fork.
        for step in function(*connection.recv()):
            connection.send(step)
        connection.send(None)

    here, there = multiprocessing.Pipe()
    worker = multiprocessing.get_context("fork").Process(target=work, args=[there])
    worker.start()
    there.close()
    try:
        here.send(arguments)
        while (step := here.recv()) is not None:
            yield step
    finally:
        worker.kill()
        worker.join()
