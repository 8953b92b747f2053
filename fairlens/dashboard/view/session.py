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

# How long a job goes on with no message from the page, if a panel follows it or a button began it.
FOLLOWING_SECONDS, STARTED_SECONDS = 10, 600

_RELOAD_SECONDS = 15
_IDLE_SECONDS = 1_800
_MOST_SESSIONS = 500
_RECENT_RESULTS = 12


@dataclass(frozen=True)
class StartedJob:
    """A job that a button began, with the workspace and its `packed` blobs as they were then."""

    subject: str
    job: Job[Any]
    workspace: Workspace
    packed: dict[str, str]
    stopped_at: Progress | None = None

    @property
    def running(self) -> bool:
        return self.job.outcome.progress is not None and self.stopped_at is None


class LastReply(NamedTuple):
    """What the last reply to a page held, to tell how much of it the next one must draw again.

    Attributes:
        workspace: Its packed workspace.
        digests: The digest of each of its panels.
        state: The model's state and the jobs' statuses that it was drawn from.
        without_progress: The panels that read the status of no job that was under way.
    """

    workspace: str
    digests: dict[str, str]
    state: list[object]
    without_progress: set[str]


@dataclass
class Session:
    """The jobs, blobs and caches of one open page. A job stops once no session holds it."""

    name: str
    blobs: BlobStore
    # The jobs that its panels show, and by slot the last job that each button started.
    following: dict[Work[Any], Job[Any]] = field(default_factory=dict)
    started: dict[str, StartedJob] = field(default_factory=dict)
    # The registry forgets a result that nothing refers to, so these keep the latest ones alive.
    followed_before: deque[Job[Any]] = field(default_factory=lambda: deque(maxlen=_RECENT_RESULTS))
    started_before: deque[Job[Any]] = field(default_factory=lambda: deque(maxlen=_RECENT_RESULTS))
    # By panel, what a figure was drawn from, and its JSON.
    figures: dict[str, tuple[object, str]] = field(default_factory=dict)
    # Work that the disk cache lacked, which is not looked for again for as long as it is on show.
    uncached: set[Work[Any]] = field(default_factory=set)
    failed_prefetch: Work[Any] | None = None
    last_reply: LastReply | None = None
    last_scores: Scores | None = None
    expires: float = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def running(self) -> list[StartedJob]:
        return [each for each in self.started.values() if each.running]

    @property
    def outcomes(self) -> list[JobStatus[Any]]:
        jobs = *self.following.values(), *(each.job for each in self.started.values())
        return [job.outcome for job in jobs]

    def follow_only(self, jobs: dict[Work[Any], Job[Any]]) -> None:
        """Follow these jobs, and release the others, which the page does not show any more."""
        for work, job in self.following.items():
            if work not in jobs:
                job.release(self.name)
                if job.outcome.result is not None and job not in self.followed_before:
                    self.followed_before.append(job)
        self.following = jobs
        self.renew_holds()

    def renew_holds(self) -> None:
        """Keep this page's jobs going for a while longer."""
        for job in self.following.values():
            job.hold(self.name, FOLLOWING_SECONDS)
        for slot, started in self.started.items():
            if started.running:
                started.job.hold((self.name, slot), STARTED_SECONDS)

    def leave(self) -> None:
        """Let the buttons' jobs lapse soon. If the page is reloading, the new one takes over."""
        self.expires = time.monotonic() + 4 * _RELOAD_SECONDS
        for slot, started in self.started.items():
            if started.running:
                started.job.hold((self.name, slot), _RELOAD_SECONDS)


class Sessions:
    """The sessions of a server, by page id. The oldest and the idle ones are dropped."""

    def __init__(self, blob_limit: int) -> None:
        self._blob_limit = blob_limit
        self._open: dict[str, Session] = {}
        self._lock = threading.Lock()

    def find(self, name: str) -> Session | None:
        return self._open.get(name)

    def open(self, name: str, earlier: str = "") -> Session:
        """Find or make a session. After a reload, it is a copy of the tab's `earlier` one."""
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
            session.following, session.started = earlier.following.copy(), earlier.started.copy()
            session.followed_before = earlier.followed_before.copy()
            session.started_before = earlier.started_before.copy()
        return session
