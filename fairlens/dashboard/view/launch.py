"""Work that waits for a button. It goes on when the settings change, under its own name."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic

from fairlens.dashboard.view.session import ASKED_SECONDS, StartedJob
from fairlens.dashboard.view.view import Result, View, attempt
from fairlens.dashboard.workspace.record import Workspace
from fairlens.errors import FairLensError
from fairlens.jobs.registry import JobStatus, ModelWork, Work
from fairlens.progress import Progress

# The parts of a workspace that the request of any button can depend on.
_SETTINGS = ("draft", "steer", "repair", "adapter", "evaluation", "sweep", "decisions", "texts")


@dataclass(frozen=True)
class LaunchStatus:
    """`other` is the subject of the last work, if that was asked for with other settings."""

    slot: str
    progress: Progress | None = None
    stoppable: bool = False
    stopped_at: Progress | None = None
    error: str | None = None
    problem: str | None = None
    other: str | None = None
    other_finished: bool = False


@dataclass(frozen=True)
class Launch(Generic[Result]):
    """`subject` names the work in a person's words. One that `acts` is done anew at each press."""

    slot: str
    work: Callable[[View], Work[Result]]
    subject: Callable[[View], str]
    acts: bool = False

    def outcome(self, view: View) -> JobStatus[Result]:
        """That of the work which the workspace asks for now, and never of any other."""
        if (work := attempt(self.work, view)) is None:
            return JobStatus()
        asked = view.session.asked.get(self.slot)
        if asked and asked.job.work == work and not asked.stopped_at:
            return asked.job.outcome
        return JobStatus() if self.acts else view.stored(work)

    def result(self, view: View) -> Result:
        if (result := self.outcome(view).result) is None:
            raise FairLensError("There is no result for these settings yet.")
        return result

    def status(self, view: View) -> LaunchStatus:
        try:
            work, problem = self.work(view), None
        except FairLensError as error:
            work, problem = None, str(error)
        outcome, asked = self.outcome(view), view.session.asked.get(self.slot)
        status = LaunchStatus(self.slot, outcome.progress, error=outcome.error, problem=problem)
        if asked is None or _of_another_model(asked, view):
            return status
        if asked.job.work == work:
            stopped_at = asked.stopped_at if outcome.result is None else None
            return replace(status, stoppable=asked.running, stopped_at=stopped_at)
        if asked.stopped_at:
            return status
        last = asked.job.outcome
        finished = last.result is not None and outcome.result is None
        if not (last.progress or last.error or finished):
            return status
        status = replace(status, other=asked.subject, other_finished=finished)
        return replace(status, progress=last.progress, stoppable=asked.running, error=last.error)

    def start(self, view: View) -> None:
        work, session, registry = self.work(view), view.session, view.host.registry
        if isinstance(work, ModelWork):
            view.require_loaded()
        if last := session.asked.get(self.slot):
            if last.running and last.job.work == work:
                return
            last.job.release((session.name, self.slot))
            session.asked_before.append(last.job)
        if self.acts and (done := registry.find(work)) and done.outcome.result is not None:
            registry.forget(done)
        job = registry.start(work, (session.name, self.slot), ASKED_SECONDS)
        needed = *view.draft.kept, *view.workspace.decisions.kept
        packed = {kept.digest: view.blobs.packed[kept.digest] for kept in needed}
        session.asked[self.slot] = StartedJob(self.subject(view), job, view.workspace, packed)

    def stop(self, view: View) -> None:
        asked = view.session.asked.get(self.slot)
        if asked and asked.running:
            view.session.asked[self.slot] = replace(asked, stopped_at=asked.job.outcome.progress)
            asked.job.release((view.session.name, self.slot))

    def revisit(self, view: View) -> Workspace:
        """Back to the pairs, edit and settings that the last work was asked for with."""
        if (asked := view.session.asked.get(self.slot)) is None:
            raise FairLensError("Those settings are no longer known.")
        view.blobs.packed |= asked.packed
        return view.workspace.but(**{name: getattr(asked.workspace, name) for name in _SETTINGS})


def _of_another_model(asked: StartedJob, view: View) -> bool:
    """Such work is stopping by itself, and no setting would bring its result back."""
    work = asked.job.work
    return (
        isinstance(work, ModelWork)
        and work.model != view.known_model
        and not asked.job.outcome.error
    )
