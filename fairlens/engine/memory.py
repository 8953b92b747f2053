"""Retrying work in smaller batches when memory runs out, and releasing what is unused."""

import ctypes
import logging
from collections.abc import Callable, Generator
from typing import TypeVar

from fairlens.engine.model import Model
from fairlens.errors import FairLensError, Hint, Message

Step = TypeVar("Step")
Result = TypeVar("Result")

# At this share of the usual size, a batch holds one prompt.
_LEAST_SHARE = 1 / 128
_GIGABYTE = 1e9
_OUT_OF_MEMORY = "out of memory", "allocate memory", "bad_alloc", "cublas_status_alloc_failed"

_logger = logging.getLogger(__name__)


def within_memory(
    model: Model, steps: Callable[[], Generator[Step, None, Result]]
) -> Generator[Step, None, Result]:
    """Run `steps`, starting again with batches of half the size each time memory runs out."""
    halvings = 0
    while True:
        try:
            return (yield from steps())
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        from fairlens.engine.devices import release_memory

        memory = model.memory
        with model.held():
            memory.shared_prefixes.clear()
            memory.unedited_layers.clear()
        release_memory()
        # One process cannot begin again while the others go on.
        if memory.share <= _LEAST_SHARE or model.processes.size > 1:
            memory.share *= 2**halvings
            raise FairLensError(_remedies_message(model))
        memory.share, halvings = memory.share / 2, halvings + 1
        _logger.warning("Memory ran out, so the work goes on with batches of half the size.")


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed. Only on CUDA does torch have a class for that."""
    import torch

    has_the_words = any(words in str(error).lower() for words in _OUT_OF_MEMORY)
    return has_the_words or isinstance(error, MemoryError | torch.OutOfMemoryError)


def _remedies_message(model: Model) -> str:
    from fairlens.engine.devices import free_bytes_on

    weights = model.weight_bytes / _GIGABYTE
    free = free_bytes_on(model.device) / _GIGABYTE
    ways = ["shorten the longest prompt", "choose a smaller model"]
    if model.weight_bytes > 3 * model.parameters:
        ways.insert(0, f"load the model in bfloat16, which frees {weights / 2:,.1f} GB")
    return Message(
        f"The work does not fit in memory. The weights take {weights:,.1f} GB on "
        f"{model.info.device}, which leaves {free:,.1f} GB for it. To make it fit, ",
        Hint("device", "spread it with {}, ", "auto") if model.info.device == "cuda" else "",
        f"{', '.join(ways[:-1])} or {ways[-1]}.",
    )


def trim_heap() -> None:
    """Return to the system what glibc keeps of freed batches, or a server would keep growing."""
    if trim := getattr(ctypes.pythonapi, "malloc_trim", None):
        trim(0)
