"""The user's cache of computed results. Losing any of it costs only time."""

import hashlib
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

# Raise this whenever a change to FairLens changes a cached result, or how it is encoded.
_METHODS_VERSION = 8
_CHECKSUM_BYTES = 32

_logger = logging.getLogger(__name__)
# The bytes written to each folder since its size was last checked.
_unchecked_bytes: dict[Path, int] = {}
_version = cache(version)


def cache_folder() -> Path:
    return Path(os.environ.get("FAIRLENS_CACHE_DIR") or platformdirs.user_cache_dir("fairlens"))


def recall(key: object, decode: Callable[[bytes], Value]) -> Value | None:
    """The value stored under `key`, or None if it is absent or damaged."""
    path = _path_of(key)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, data = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if checksum != _checksum(path, data):
        return None
    with suppress(OSError):
        os.utime(path)
    return decode(data)


def remember(key: object, data: bytes) -> None:
    """Store `data` under `key`, dropping the least recently used entries past the capacity."""
    path = _path_of(key)
    try:
        write_atomically(path, _checksum(path, data) + data, via=cache_folder())
    except FairLensError as error:
        _warn_once(cache_folder(), getattr(error.__cause__, "strerror", "cause unknown"))
        return
    # An evaluation writes thousands of small entries, too many to list the folder after each.
    _unchecked_bytes[path.parent] = _unchecked_bytes.get(path.parent, CAPACITY) + len(data)
    if _unchecked_bytes[path.parent] > CAPACITY / 100:
        _unchecked_bytes[path.parent] = 0
        _evict(path.parent)


def _checksum(path: Path, data: bytes) -> bytes:
    """A checksum of an entry's data and file name, so that it never answers for another entry."""
    checksum = hashlib.sha256(path.name.encode())
    checksum.update(data)
    return checksum.digest()


@cache
def _warn_once(folder: Path, cause: str) -> None:
    _logger.warning(
        "Results are not being cached, since %s cannot be written (%s). Set FAIRLENS_CACHE_DIR to "
        "another folder.",
        *(folder, cause),
    )


def _evict(folder: Path) -> None:
    # Another process may be evicting the same entries.
    with suppress(OSError):
        entries = [(entry.stat(), entry) for entry in folder.glob("*.result")]
        room = CAPACITY
        for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime_ns):
            room -= status.st_size
            if room < 0:
                entry.unlink()


def _path_of(key: object) -> Path:
    name = digest(key, _METHODS_VERSION, _version("torch"), _version("transformers"))
    return cache_folder() / "results" / f"{name}.result"
