"""How long work says where it has got to."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """What is being done and, where it can be known, the share of it that is finished."""

    label: str
    fraction: float | None = None


Reporter = Callable[[Progress], None]


def ignore_progress(progress: Progress) -> None:
    """The reporter of a caller who did not ask for one."""
