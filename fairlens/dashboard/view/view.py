"""One look at a workspace: the only way from a request to its result."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar

from fairlens.dashboard.view.host import Host
from fairlens.dashboard.view.prompting import prompted_model
from fairlens.dashboard.view.session import FOLLOWING_SECONDS, Session
from fairlens.dashboard.workspace.record import Workspace
from fairlens.edits.identity import ModelInfo
from fairlens.errors import FairLensError
from fairlens.jobs.registry import Job, JobStatus, ModelWork, Work
from fairlens.operations.operation import Operation
from fairlens.progress import Progress

Result = TypeVar("Result")


class NotYetError(FairLensError):
    """What is needed is on its way. It is no fault of the person's."""


@dataclass
class Reply:
    """What an action has for the browser, beside a new workspace."""

    notice: str = ""
    refusal: str = ""
    downloads: list[tuple[str, bytes]] = field(default_factory=list)
    # The id of an element to bring into view.
    show: str = ""


@dataclass
class ProgressReads:
    """How often work has been seen under way. What added none stays true until some work ends."""

    count: int = 0


class View:
    """While someone types or drags, new work waits for a `lull` of so many seconds."""

    def __init__(
        self,
        host: Host,
        session: Session,
        workspace: Workspace,
        reply: Reply | None = None,
        lull: float = 0,
    ) -> None:
        self.host, self.session, self.workspace = host, session, workspace
        self.reply, self._lull = reply or Reply(), lull
        self.draft, self.blobs = workspace.draft, session.blobs
        self.limits, self.tokenizer = host.runner.limits, host.runner.tokenizer
        self.state, self.metered = host.runner.state, host.runner.metered
        self.known_model, self.chat, self.chat_fault = prompted_model(host, self.draft.prompting)
        self.followed: dict[Work[Any], Job[Any]] = {}
        self.absent: set[Work[Any]] = set()
        self.memo: dict[object, tuple[Any, int]] = {}
        self.progress_reads = ProgressReads()

    def at(self, workspace: Workspace) -> "View":
        """A look at another workspace. What it follows, this one follows too."""
        other = View(self.host, self.session, workspace, self.reply, self._lull)
        other.followed, other.absent, other.progress_reads = (
            self.followed,
            self.absent,
            self.progress_reads,
        )
        return other

    @property
    def model(self) -> ModelInfo:
        if self.known_model is None:
            raise self._no_model()
        return self.known_model

    def require_loaded(self) -> None:
        if self.state.in_use is None:
            raise self._no_model()

    def require_local(self, refusal: str) -> None:
        """A workspace comes from the visitor, so a public server trusts no path or id in it."""
        if self.limits.public:
            raise FairLensError(refusal)

    def on_model(self, request: Operation[Result], *names: str) -> Work[Result]:
        return ModelWork(self.model, request, names)

    def stored(self, work: Work[Result]) -> JobStatus[Result]:
        """The result, if there is one anywhere, or how this page's job for it stands."""
        job = self.followed.get(work) or self.host.registry.find(work)
        if job is None and isinstance(work, ModelWork) and work not in self.absent:
            job = None if work in self.session.absent else self.host.ready(work)
            if job is None:
                self.absent.add(work)
        if job and job.outcome.result is not None:
            self.followed[work] = job
        return self._glance(job) if job and work in self.followed else JobStatus()

    def follow(self, work: Work[Result]) -> JobStatus[Result]:
        """As `stored`, but the work is done if need be, for as long as the page shows it."""
        if (job := self.session.following.get(work)) and job.outcome.error:
            self.followed[work] = job
        if (outcome := self.stored(work)).result is not None or outcome.error:
            return outcome
        if isinstance(work, ModelWork) and self.state.in_use is None:
            if self.state.loading:
                return JobStatus(progress=Progress("Waiting for the model"))
            return JobStatus(error=str(self._no_model()))
        job = self.host.registry.start(work, self.session.name, FOLLOWING_SECONDS, lull=self._lull)
        self.followed[work] = job
        return self._glance(job)

    def foresee(self, work: Work[Any]) -> None:
        """Follow work that nothing shows yet. If it fails, it is left for whoever will show it."""
        if work != self.session.failed_ahead and self.follow(work).error:
            self.session.failed_ahead = work
            self.followed.pop(work, None)

    def need(self, work: Work[Result], waiting: str) -> Result:
        """The result of work that is followed. Until there is one, this raises."""
        if (outcome := self.follow(work)).result is None:
            raise FairLensError(outcome.error) if outcome.error else NotYetError(waiting)
        return outcome.result

    def _glance(self, job: Job[Result]) -> JobStatus[Result]:
        outcome = job.outcome
        self.progress_reads.count += outcome.progress is not None
        return outcome

    def _no_model(self) -> FairLensError:
        if self.state.loading:
            return NotYetError("The model is still loading.")
        return FairLensError("No model is loaded.")


def derived(function: Callable[[View], Result]) -> Callable[[View], Result]:
    """Works it out once for a view, so that all its panels see the same."""

    @wraps(function)
    def once(view: View) -> Result:
        before = view.progress_reads.count
        if function not in view.memo:
            view.memo[function] = function(view), view.progress_reads.count - before
        result: Result
        result, progress_reads = view.memo[function]
        view.progress_reads.count = before + progress_reads
        return result

    return once


def attempt(function: Callable[[View], Result], view: View) -> Result | None:
    """For what is shown if it can be, and explained elsewhere if it cannot."""
    try:
        return function(view)
    except FairLensError:
        return None


def refusal(function: Callable[[View], object], view: View) -> str:
    """Why the function fails, or nothing if it does not."""
    try:
        function(view)
    except FairLensError as error:
        return str(error)
    return ""
