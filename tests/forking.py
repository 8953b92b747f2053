"""A process of its own that starts at once, where a new interpreter would import torch again."""

import multiprocessing
import os
import sys
from contextlib import contextmanager

import torch


@contextmanager
def forked(log, function, *arguments):
    """Yields the running process. All that it prints, a traceback included, goes to `log`."""

    def work():
        torch.set_num_threads(1)  # The parent's threads do not exist after a fork.
        sys.stdout = sys.stderr = log.open("w", buffering=1, encoding="utf-8")
        for inherited_by_children in 1, 2:
            os.dup2(sys.stdout.fileno(), inherited_by_children)
        function(*arguments)

    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()
