"""Progress reports, and helpers for work that is written as a generator of steps.

Long work yields after each short step and returns its result, so that a caller can show progress,
stop it, or take turns between several jobs.
"""

import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TypeVar

Step = TypeVar("Step")
Description = TypeVar("Description")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Progress:
    """What is being done and, where it can be known, the share finished and the time left.

    Long work names the `stage` that it is in, for logs that cannot redraw a bar.
    """

    label: str
    fraction: float | None = None
    seconds_left: float | None = None
    stage: str = ""

    @property
    def time_left(self) -> str:
        """The time left in words, such as "about 3 min left", or "" if it is not known."""
        if self.seconds_left is None:
            return ""
        if self.seconds_left < 90:
            return f"about {max(round(self.seconds_left / 5), 1) * 5} s left"
        hours, minutes = divmod(round(self.seconds_left / 60), 60)
        return f"about {f'{hours} h ' * bool(hours)}{minutes} min left"


Reporter = Callable[[Progress], None]


def ignore_progress(progress: Progress) -> None:
    """Report nothing. This is the default `Reporter`."""


def finish(
    steps: Generator[Step, None, Result], report: Callable[[Step], object] = lambda _: None
) -> Result:
    """Run a generator to its end, passing each step to `report`, and return its result."""
    while True:
        try:
            step = next(steps)
        except StopIteration as stop:
            result: Result = stop.value
            return result
        report(step)


def reporting(
    steps: Generator[Step, None, Result], describe: Callable[[Step], Description]
) -> Generator[Description, None, Result]:
    """Yield `describe(step)` for each of the steps, and return their result."""
    while True:
        try:
            step = next(steps)
        except StopIteration as stop:
            result: Result = stop.value
            return result
        yield describe(step)


def scaled(
    steps: Generator[float, None, Result], start: float, end: float
) -> Generator[float, None, Result]:
    """Report the work's progress, which runs from 0 to 1, as running from `start` to `end`."""
    return reporting(steps, lambda done: start + done * (end - start))


def progress_of(steps: Generator[object, None, Result]) -> Generator[Progress, None, Result]:
    """Yield the steps with the latest `Progress` in place of any unfinished result."""
    latest = Progress("Starting")

    def describe(step: object) -> Progress:
        nonlocal latest
        return (latest := step if isinstance(step, Progress) else latest)

    return reporting(steps, describe)


class Clock:
    """Reports progress through `total` items that are processed in chunks.

    The time left is estimated from the items that were computed, and not from those `done` before.
    """

    def __init__(self, things: str, total: int, done: int = 0) -> None:
        self._things, self._total = things, total
        self._done, self._timed, self._seconds = done, 0.0, 0.0

    def timing(
        self, steps: Generator[float, None, Result], size: int
    ) -> Generator[Progress, None, Result]:
        """Run a chunk of `size` items, whose steps are its share done. Yield total progress."""
        began, timed, seconds = time.monotonic(), self._timed, self._seconds

        def progress(share: float) -> Progress:
            if share:
                self._timed, self._seconds = (
                    timed + share * size,
                    seconds + time.monotonic() - began,
                )
            done = self._done + share * size
            left = (self._total - done) * self._seconds / self._timed if self._timed else None
            return Progress(
                f"{done:,.0f} of {self._total:,} {self._things}", done / self._total, left
            )

        yield progress(0)
        result = yield from reporting(steps, progress)
        self._done += size
        return result
