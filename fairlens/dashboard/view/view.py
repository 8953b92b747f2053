"""The `View`, which is the only way from a request to its result, and helpers for using one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar, TypeVarTuple

from fairlens.dashboard.view.entries import Upload
from fairlens.dashboard.view.host import Host
from fairlens.dashboard.view.prompting import prompted_model
from fairlens.dashboard.view.session import FOLLOWING_SECONDS, Session
from fairlens.dashboard.workspace.record import Workspace
from fairlens.dashboard.workspace.values import BlobRef
from fairlens.edits.identity import ModelInfo
from fairlens.errors import FairLensError
from fairlens.jobs.registry import Job, JobStatus, ModelWork, Work
from fairlens.operations.operation import Operation
from fairlens.progress import Progress
from fairlens.storage.files import assumed_encoding

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

_SHORTEST_DELAY = 0.1
_FEW_JOBS = 5


class NotYetError(FairLensError):
    """What a panel needs is on its way, or not yet asked for. It is not shown as a fault."""


@dataclass
class Reply:
    """What an action has for the browser besides a new workspace: messages and files.

    A `notice` fades, and a `warning` stays until it is dismissed.
    """

    notice: str = ""
    warning: str = ""
    refusal: str = ""
    downloads: list[tuple[str, bytes]] = field(default_factory=list)
    # The id of an element to bring into view.
    show: str = ""


@dataclass
class Lookups:
    """What has been looked up while one reply was drawn. Views made by `View.at` share it."""

    # The jobs that the reply shows, or waits for.
    followed: dict[Work[Any], Job[Any]] = field(default_factory=dict)
    # The work that has no result in the disk cache.
    uncached: set[Work[Any]] = field(default_factory=set)
    # Whether the status of a job that is still under way has been read.
    saw_progress: bool = False


class View:
    """A workspace together with the server's state, from which panels and actions get all else.

    New jobs wait for `delay` seconds, so that typing or dragging does not start one for each step.
    """

    def __init__(
        self,
        host: Host,
        session: Session,
        workspace: Workspace,
        reply: Reply | None = None,
        delay: float = 0,
    ) -> None:
        self.host, self.session, self.workspace = host, session, workspace
        self.reply, self._delay = reply or Reply(), delay
        self.draft, self.blobs = workspace.draft, session.blobs
        self.limits, self.tokenizer = host.runner.limits, host.runner.tokenizer
        self.state, self.metered = host.runner.state, host.runner.metered
        self.known_model, self.chat, self.chat_fault = prompted_model(host, self.draft.prompting)
        self.lookups = Lookups()
        # What `call_noting_progress` returned for each `derived` function.
        self.memo: dict[object, tuple[Any, bool]] = {}

    def at(self, workspace: Workspace) -> "View":
        """Return a view of another workspace. The work that it follows, this one follows too."""
        other = View(self.host, self.session, workspace, self.reply, self._delay)
        other.lookups = self.lookups
        return other

    def promptly(self) -> "View":
        """Return this view for quick work, which starts at the shortest pause in typing."""
        other = self.at(self.workspace)
        other._delay = min(self._delay, _SHORTEST_DELAY)
        return other

    def call_noting_progress(self, function: Callable[["View"], Result]) -> tuple[Result, bool]:
        """Return `function(self)`, and whether it read the status of a job still under way.

        If it did not, its result stays true however those jobs progress, until one of them ends.
        """
        saw_before, self.lookups.saw_progress = self.lookups.saw_progress, False
        try:
            return function(self), self.lookups.saw_progress
        finally:
            self.lookups.saw_progress |= saw_before

    @property
    def model(self) -> ModelInfo:
        """The model, as this workspace prompts it. Raises `FairLensError` while there is none."""
        if self.known_model is None:
            raise self._no_model()
        return self.known_model

    @property
    def is_crowded(self) -> bool:
        """Whether so many jobs are waiting that work which can wait should."""
        return self.host.runner.jobs > _FEW_JOBS

    def require_loaded(self) -> None:
        """Raise unless weights are loaded. Shipped results make a model known before that."""
        if self.state.in_use is None:
            raise self._no_model()

    def require_local(self, refusal: str) -> None:
        """Refuse on a public server, which trusts no path or hub id in a visitor's workspace."""
        if self.limits.public:
            raise FairLensError(refusal)

    def store_text(self, file: Upload) -> BlobRef:
        """Store an uploaded table or text, and warn if its encoding has to be assumed."""
        data = file.data(self.limits.file_bytes)
        self.reply.warning = assumed_encoding(data, file.name)
        return self.blobs.store(file.name, data)

    def on_model(self, request: Operation[Result], *names: str) -> Work[Result]:
        """Make the work of running a request on the model. Its result quotes any `names`."""
        return ModelWork(self.model, request, names)

    def stored(self, work: Work[Result]) -> JobStatus[Result]:
        """Return the work's result if there is one anywhere, or the status of this page's job."""
        followed, uncached = self.lookups.followed, self.lookups.uncached
        job = followed.get(work) or self.host.registry.find(work)
        if job is None and isinstance(work, ModelWork) and work not in uncached:
            job = None if work in self.session.uncached else self.host.ready(work)
            if job is None:
                uncached.add(work)
        if job and job.outcome.result is not None:
            followed[work] = job
        return self.status_of(job) if job and work in followed else JobStatus()

    def follow(self, work: Work[Result]) -> JobStatus[Result]:
        """Like `stored`, but start the work if need be. It runs as long as the page shows it."""
        if (job := self.session.following.get(work)) and job.outcome.error:
            self.lookups.followed[work] = job
        if (outcome := self.stored(work)).result is not None or outcome.error:
            return outcome
        if isinstance(work, ModelWork) and self.state.in_use is None:
            return self.waiting_for_model()
        job = self.host.registry.start(work, self.session.name, FOLLOWING_SECONDS, lull=self._delay)
        self.lookups.followed[work] = job
        return self.status_of(job)

    def prefetch(self, work: Work[Any]) -> None:
        """Follow work that nothing shows yet. If it fails, the panel that shows it tries again."""
        if work != self.session.failed_prefetch and self.follow(work).error:
            self.session.failed_prefetch = work
            self.lookups.followed.pop(work, None)

    def need(self, work: Work[Result], waiting: str) -> Result:
        """Follow the work and return its result. Until then, raise `NotYetError(waiting)`."""
        return result_of(self.follow(work), waiting)

    def waiting_for_model(self) -> JobStatus[Any]:
        """Return the status of work that cannot start, because no model is loaded."""
        if self.state.loading:
            return JobStatus(progress=Progress("Waiting for the model"))
        return JobStatus(error=str(self._no_model()))

    def status_of(self, job: Job[Result]) -> JobStatus[Result]:
        """Return a job's status. While it is under way, a panel that asks is drawn at each step."""
        outcome = job.outcome
        self.lookups.saw_progress |= outcome.progress is not None
        return outcome

    def _no_model(self) -> FairLensError:
        if self.state.loading:
            return NotYetError("The model is still loading.")
        return FairLensError("No model is loaded.")


def result_of(status: JobStatus[Result], waiting: str) -> Result:
    """Return a job's result, or raise its error, or else raise `NotYetError(waiting)`."""
    if status.result is None:
        raise FairLensError(status.error) if status.error else NotYetError(waiting)
    return status.result


def derived(function: Callable[[View], Result]) -> Callable[[View], Result]:
    """Have a function computed once for each view, so that all panels see the same value."""

    @wraps(function)
    def once(view: View) -> Result:
        if function not in view.memo:
            view.memo[function] = view.call_noting_progress(function)
        result: Result
        result, saw_progress = view.memo[function]
        # A panel that reuses the value depends on the same jobs as the one that computed it.
        view.lookups.saw_progress |= saw_progress
        return result

    return once


def attempt(function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result | None:
    """Call a function, or return None on a `FairLensError`, which another panel will explain."""
    try:
        return function(*arguments)
    except FairLensError:
        return None


def refusal(function: Callable[[*Arguments], object], *arguments: *Arguments) -> str:
    """Return the message of the `FairLensError` that a call raises, or "" if it raises none."""
    try:
        function(*arguments)
    except FairLensError as error:
        return str(error)
    return ""
