"""Work that waits for a button, with the actions and the status of that button.

A job goes on when the settings change. Its result is shown only under the settings that it was
started with, and the button offers to go back to those.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic

from fairlens.dashboard.view.session import STARTED_SECONDS, StartedJob
from fairlens.dashboard.view.view import NotYetError, Result, View, attempt
from fairlens.dashboard.workspace.record import Workspace
from fairlens.errors import FairLensError
from fairlens.jobs.registry import JobStatus, ModelWork, Work
from fairlens.progress import Progress

# The parts of a workspace that the request of any button can depend on.
_SETTINGS = (
    "draft",
    "scan",
    "steer",
    "repair",
    "adapter",
    "evaluation",
    "sweep",
    "decisions",
    "texts",
)
_NO_RESULT = "There is no result for these settings yet."


@dataclass(frozen=True)
class LaunchStatus:
    """What the button of a `Launch` shows beside it."""

    slot: str
    # Whether there is a result for the present settings.
    done: bool
    progress: Progress | None
    error: str | None
    # Why the present settings make no request, if they do not.
    problem: str | None
    stoppable: bool = False
    stopped_at: Progress | None = None
    # The subject of the button's last job, if that was started with other settings.
    other: str | None = None
    other_finished: bool = False


@dataclass(frozen=True)
class Launch(Generic[Result]):
    """A button that starts a job.

    Attributes:
        slot: Its name, which its actions' names begin with. A page runs one job for each slot.
        work: Gives the work that a workspace asks for, or raises the reason why there is none.
        subject: Names that work in a person's words, such as "Auditing Age".
        repeats: Whether each press does the work again, as it must if it writes or fetches files.
    """

    slot: str
    work: Callable[[View], Work[Result]]
    subject: Callable[[View], str]
    repeats: bool = False

    def outcome(self, view: View) -> JobStatus[Result]:
        """Return the status of the work that the workspace asks for, and never of any other."""
        if (work := attempt(self.work, view)) is None:
            return JobStatus()
        started = view.session.started.get(self.slot)
        if started and started.job.work == work and not started.stopped_at:
            return view.status_of(started.job)
        return JobStatus() if self.repeats else view.stored(work)

    def result(self, view: View, missing: str = _NO_RESULT) -> Result:
        """Return the result for the present settings, or raise `NotYetError(missing)`."""
        if (result := self.outcome(view).result) is None:
            raise NotYetError(missing)
        return result

    def status(self, view: View) -> LaunchStatus:
        try:
            work, problem = self.work(view), None
        except FairLensError as error:
            work, problem = None, str(error)
        outcome, started = self.outcome(view), view.session.started.get(self.slot)
        done = outcome.result is not None
        status = LaunchStatus(self.slot, done, outcome.progress, outcome.error, problem)
        if started is None or _of_another_model(started, view):
            return status
        if started.job.work == work:
            stopped_at = None if done else started.stopped_at
            return replace(status, stoppable=started.running, stopped_at=stopped_at)
        if started.stopped_at:
            return status
        last = view.status_of(started.job)
        finished = last.result is not None and not done
        if not (last.progress or last.error or finished):
            return status
        status = replace(status, other=started.subject, other_finished=finished)
        return replace(status, progress=last.progress, stoppable=started.running, error=last.error)

    def start(self, view: View) -> None:
        work, session, registry = self.work(view), view.session, view.host.registry
        if isinstance(work, ModelWork):
            view.require_loaded()
        if last := session.started.get(self.slot):
            if last.running and last.job.work == work:
                return
            last.job.release((session.name, self.slot))
            session.started_before.append(last.job)
        if self.repeats and (done := registry.find(work)) and done.outcome.result is not None:
            registry.forget(done)
        job = registry.start(work, (session.name, self.slot), STARTED_SECONDS)
        needed = *view.draft.blobs, *view.workspace.decisions.blobs
        packed = {ref.digest: view.blobs.packed[ref.digest] for ref in needed}
        session.started[self.slot] = StartedJob(self.subject(view), job, view.workspace, packed)

    def stop(self, view: View) -> None:
        started = view.session.started.get(self.slot)
        if started and started.running:
            progress = started.job.outcome.progress
            view.session.started[self.slot] = replace(started, stopped_at=progress)
            started.job.release((view.session.name, self.slot))

    def revisit(self, view: View) -> Workspace:
        """Go back to the pairs, edit and settings that the last job was started with."""
        if (started := view.session.started.get(self.slot)) is None:
            raise FairLensError("Those settings are no longer known.")
        view.blobs.packed |= started.packed
        return view.workspace.but(**{name: getattr(started.workspace, name) for name in _SETTINGS})


def _of_another_model(started: StartedJob, view: View) -> bool:
    """Whether the model has changed since. Such a job stops, and no setting brings it back."""
    work = started.job.work
    is_other = isinstance(work, ModelWork) and work.model != view.known_model
    return is_other and not started.job.outcome.error
