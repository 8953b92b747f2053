"""The replies that an endpoint has given, kept in the cache so that none is paid for twice."""

import logging
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import TypeAdapter

from fairlens.behaviour.responders.completions import Completion
from fairlens.errors import first_line
from fairlens.storage.cache import cache_folder
from fairlens.storage.formats import digest

_STORED = TypeAdapter(Completion)
_SETUP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, checksum TEXT, completion TEXT);
"""
_ADD = "REPLACE INTO replies VALUES (:key, :checksum, :completion)"
_RENEW = "UPDATE replies SET checksum = :checksum, completion = :completion WHERE key = :key"

_logger = logging.getLogger(__name__)


class ReplyStore:
    """Completions by key, for any number of threads. If it fails, the work goes on without it.

    Unless it `grows` it takes no new keys, and only brings those that it has up to date.
    """

    def __init__(self, *, grows: bool) -> None:
        self._path, self._lock = cache_folder() / "replies.sqlite", threading.Lock()
        self._database: sqlite3.Connection | None = None
        self._write = _ADD if grows else _RENEW
        if not (grows or self._path.is_file()):
            return
        with self._guarded():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(0o600)
            self._database = sqlite3.connect(
                self._path, timeout=30, isolation_level=None, check_same_thread=False
            )
            self._database.executescript(_SETUP)

    def get(self, key: str) -> Completion | None:
        with self._guarded():
            query = "SELECT checksum, completion FROM replies WHERE key = ?"
            for checksum, stored in self._database.execute(query, [key]) if self._database else ():
                return _STORED.validate_json(stored) if checksum == digest(key, stored) else None
        return None

    def put(self, key: str, completion: Completion) -> None:
        stored = _STORED.dump_json(completion).decode()
        with self._guarded():
            if self._database:
                row = {"key": key, "checksum": digest(key, stored), "completion": stored}
                self._database.execute(self._write, row)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                self._database = None
                _logger.warning(
                    "Replies are not being stored, since %s cannot be used (%s). Delete it, or set "
                    "FAIRLENS_CACHE_DIR to another folder.",
                    *(self._path, first_line(error)),
                )
