"""What the server holds for an open page. None of it is the person's work, so it can be lost."""

import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fairlens.dashboard.workspace.blobs import BlobStore
from fairlens.dashboard.workspace.record import Workspace
from fairlens.jobs.registry import Job, JobStatus, Work
from fairlens.locate.scores import Scores
from fairlens.progress import Progress

# How long work goes on without word from the page: what it follows, and what a button began.
FOLLOWING_SECONDS, ASKED_SECONDS = 10, 600

_RELOAD_SECONDS = 15
_IDLE_SECONDS = 1_800
_MOST_SESSIONS = 500
_RECENT_RESULTS = 12


@dataclass(frozen=True)
class StartedJob:
    """Work that a button began, with the workspace as it was then."""

    subject: str
    job: Job[Any]
    workspace: Workspace
    packed: dict[str, str]
    stopped_at: Progress | None = None

    @property
    def running(self) -> bool:
        return self.job.outcome.progress is not None and self.stopped_at is None


class LastReply(NamedTuple):
    """The last reply: its packed workspace, its panels' digests, and the news that it had.

    The `settled` panels showed nothing of any work under way.
    """

    workspace: str
    digests: dict[str, str]
    news: list[object]
    settled: set[str]


@dataclass
class Session:
    """The registry forgets a result that no session refers to, so each keeps its latest."""

    name: str
    blobs: BlobStore
    following: dict[Work[Any], Job[Any]] = field(default_factory=dict)
    asked: dict[str, StartedJob] = field(default_factory=dict)
    followed_before: deque[Job[Any]] = field(default_factory=lambda: deque(maxlen=_RECENT_RESULTS))
    asked_before: deque[Job[Any]] = field(default_factory=lambda: deque(maxlen=_RECENT_RESULTS))
    # By panel, what a figure was drawn from, and the drawing.
    figures: dict[str, tuple[object, str]] = field(default_factory=dict)
    # What was not in the cache at the last look, and is not looked for again while it shows.
    absent: set[Work[Any]] = field(default_factory=set)
    failed_ahead: Work[Any] | None = None
    shown: LastReply | None = None
    last_scores: Scores | None = None
    expires: float = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def running(self) -> list[StartedJob]:
        return [each for each in self.asked.values() if each.running]

    @property
    def outcomes(self) -> list[JobStatus[Any]]:
        jobs = *self.following.values(), *(each.job for each in self.asked.values())
        return [job.outcome for job in jobs]

    def follow_only(self, jobs: dict[Work[Any], Job[Any]]) -> None:
        """Let go of what the page no longer shows, and hold on to what it asked for."""
        for work, job in self.following.items():
            if work not in jobs:
                job.release(self.name)
                if job.outcome.result is not None and job not in self.followed_before:
                    self.followed_before.append(job)
        self.following = jobs
        self.hold_on()

    def hold_on(self) -> None:
        for job in self.following.values():
            job.hold(self.name, FOLLOWING_SECONDS)
        for slot, asked in self.asked.items():
            if asked.running:
                asked.job.hold((self.name, slot), ASKED_SECONDS)

    def leave(self) -> None:
        """The page is closing, or else reloading, in which case its successor takes over."""
        self.expires = time.monotonic() + 4 * _RELOAD_SECONDS
        for slot, asked in self.asked.items():
            if asked.running:
                asked.job.hold((self.name, slot), _RELOAD_SECONDS)


class Sessions:
    def __init__(self, blob_limit: int) -> None:
        self._blob_limit = blob_limit
        self._open: dict[str, Session] = {}
        self._lock = threading.Lock()

    def find(self, name: str) -> Session | None:
        return self._open.get(name)

    def open(self, name: str, earlier: str = "") -> Session:
        """A new one starts as a copy of the `earlier` one, which its tab had before it loaded."""
        with self._lock:
            now = time.monotonic()
            session = self._open.pop(name, None) or self._new(name, self._open.get(earlier))
            session.expires = now + _IDLE_SECONDS
            living = [(key, each) for key, each in self._open.items() if each.expires > now]
            self._open = dict([*living, (name, session)][-_MOST_SESSIONS:])
            return session

    def _new(self, name: str, earlier: Session | None) -> Session:
        session = Session(name, BlobStore(self._blob_limit))
        if earlier:
            session.blobs.packed = earlier.blobs.packed.copy()
            session.following, session.asked = earlier.following.copy(), earlier.asked.copy()
            session.followed_before = earlier.followed_before.copy()
            session.asked_before = earlier.asked_before.copy()
        return session
