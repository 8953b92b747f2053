"""The user's cache of computed results. Losing any of it costs only time."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

import platformdirs

from fairlens.errors import FairLensError
from fairlens.storage.files import MEGABYTE, write_atomically
from fairlens.storage.formats import digest

Value = TypeVar("Value")

CAPACITY = 2_000 * MEGABYTE

# Raise this whenever a change to FairLens changes a cached result.
_METHODS_VERSION = 1

_logger = logging.getLogger(__name__)
_unchecked: dict[Path, int] = {}
_version = cache(version)


def cache_folder() -> Path:
    return Path(os.environ.get("FAIRLENS_CACHE_DIR") or platformdirs.user_cache_dir("fairlens"))


def recall(key: object, read: Callable[[Path], Value]) -> Value | None:
    """The value stored under `key`, or None if it is absent or damaged."""
    path = _entry(key)
    try:
        value = read(path)
    except (OSError, EOFError, ValueError, FairLensError):
        return None
    with suppress(OSError):
        os.utime(path)
    return value


def remember(key: object, data: bytes) -> None:
    """Store `data` under `key`, dropping the least recently used entries past the capacity."""
    path = _entry(key)
    try:
        write_atomically(path, data)
    except FairLensError as error:
        _logger.warning("The result was not cached. %s", error)
        return
    # An evaluation writes thousands of small entries, too many to list the folder after each.
    _unchecked[path.parent] = _unchecked.get(path.parent, CAPACITY) + len(data)
    if _unchecked[path.parent] > CAPACITY / 100:
        _unchecked[path.parent] = 0
        _evict(path.parent)


def _evict(folder: Path) -> None:
    # Another process may be evicting the same entries.
    with suppress(OSError):
        entries = [(entry.stat(), entry) for entry in folder.glob("*.result")]
        room = CAPACITY
        for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime_ns):
            room -= status.st_size
            if room < 0:
                entry.unlink()


def _entry(key: object) -> Path:
    name = digest(key, _METHODS_VERSION, _version("torch"), _version("transformers"))
    return cache_folder() / "results" / f"{name}.result"
