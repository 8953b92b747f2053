"""Sharing work among the processes of `accelerate launch`, each with its copy of the model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from fairlens.errors import FairLensError

Value = TypeVar("Value")

# A quick machine waits for a slow one, for as long as a whole benchmark may take.
_TIMEOUT = timedelta(days=2)


@dataclass(frozen=True)
class Processes:
    """This process's place among the others, and the ways to exchange results with them.

    Every process must make the same calls in the same order. With one process, no call waits.
    """

    rank: int = 0
    size: int = 1
    device: str | None = None

    def share(self, work: Sequence[Value]) -> Sequence[Value]:
        """This process's part of `work`. Neighbours stay together, as they share most prefixes."""
        return work[len(work) * self.rank // self.size : len(work) * (self.rank + 1) // self.size]

    def gather(self, value: Value) -> list[Value]:
        """Each process's value, in the order of their shares."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            with _explaining_lost_connection():
                distributed.all_gather_object(values, value)
        return values

    def add_up(self, part: Tensor) -> Tensor:
        """The sum over all processes, on the CPU."""
        total = part.cpu()
        if self.size > 1:
            with _explaining_lost_connection():
                distributed.all_reduce(total)
        return total

    def require_same(self, value: object, things: str) -> None:
        """Refuse to go on unless every process has this `value`, which describes its `things`."""
        if any(other != value for other in self.gather(value)):
            raise FairLensError(
                f"The processes do not all have the same {things}. Give every machine the same "
                "command and files."
            )


@contextmanager
def joined(rank: int, size: int, local_rank: int, *, cpu: bool) -> Iterator[Processes]:
    """Connect to the other processes. A machine's GPUs go to its own by their `local_rank`."""
    device = "cpu"
    if not cpu and torch.cuda.is_available():
        torch.cuda.set_device(device := f"cuda:{local_rank % torch.cuda.device_count()}")
    # Only sums and marks are exchanged, once a task, so gloo serves GPUs too.
    with _explaining_lost_connection():
        distributed.init_process_group("gloo", rank=rank, world_size=size, timeout=_TIMEOUT)
    try:
        yield Processes(rank, size, device)
    finally:
        distributed.destroy_process_group()


@contextmanager
def _explaining_lost_connection() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise FairLensError(
            "Another process stopped, or cannot be reached. Read its message, then start all of "
            "them again."
        ) from error
