"""Results to standard output, and progress to standard error."""

import json
import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar

from fairlens.errors import Message, worded
from fairlens.progress import Progress, Reporter

_SECONDS_BETWEEN_LINES = 20

# Users' text and models' text are never markup.
output = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
messages = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def one_line(text: str) -> str:
    """Write line breaks and terminal controls as escapes, so that text stays text."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


@contextmanager
def progress_bar() -> Iterator[Reporter]:
    """Yield a reporter that draws a bar on a terminal, or writes a line to a log now and then."""
    label, left = (
        TextColumn(f"{{task.{x}}}", markup=False) for x in ("description", "fields[left]")
    )
    columns = label, BarColumn(), TimeElapsedColumn(), left
    next_line, stage = time.monotonic() + _SECONDS_BETWEEN_LINES, ""
    with Bar(*columns, console=messages, transient=True, disable=not messages.is_terminal) as bar:
        task = bar.add_task("Starting", total=None, left="")

        def report(progress: Progress) -> None:
            nonlocal next_line, stage
            bar.tasks[0].total = None if progress.fraction is None else 1
            text, done = one_line(progress.label), progress.fraction or 0
            bar.update(task, description=text, completed=done, left=progress.time_left)
            due = time.monotonic() >= next_line and (progress.time_left or progress.stage)
            if bar.disable and (due or progress.stage not in ("", stage)):
                next_line, stage = time.monotonic() + _SECONDS_BETWEEN_LINES, progress.stage
                messages.print(f"{text}; {done:.0%} in all, {progress.time_left}".rstrip(", "))

        yield report


def as_flag(option: str, value: object) -> str:
    """Spell an option, and any value for it, as the command line does."""
    flag = option.replace("_", "-")
    if value is False:
        return "--raw" if option == "chat" else f"--no-{flag}"
    return f"--{flag}" if value in (None, True) else f"--{flag} {value}"


def with_flags(record: logging.LogRecord) -> bool:
    """Reword a logged note for the command line. As a logging filter, it lets all through."""
    if isinstance(record.msg, Message):
        record.msg = worded(record.msg, as_flag)
    return True
