"""Results to standard output, and progress to standard error."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar

from fairlens.progress import Progress, Reporter

# Users' text and models' text are never markup.
output = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
messages = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def one_line(text: str) -> str:
    """Text with its line breaks and terminal controls written as escapes."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


@contextmanager
def progress_bar() -> Iterator[Reporter]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Bar(*columns, console=messages, transient=True, disable=not messages.is_terminal) as bar:
        task = bar.add_task("Starting", total=None)

        def report(progress: Progress) -> None:
            bar.tasks[0].total = None if progress.fraction is None else 1
            bar.update(task, description=progress.label, completed=progress.fraction or 0)

        yield report
