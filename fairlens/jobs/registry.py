"""The dashboard's jobs, looked up by the work that they do.

Equal work is done once, for as long as any holder, such as a browser tab, wants it. A result
can be found only under the work that made it, so it cannot be shown as that of other work.
"""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Hashable
from contextlib import closing
from contextvars import Context, copy_context
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from fairlens.edits.identity import ModelInfo
from fairlens.errors import FairLensError
from fairlens.jobs.runner import QuotaError, Runner, failure_message
from fairlens.operations.operation import Operation
from fairlens.progress import Progress

Result = TypeVar("Result")


@dataclass(frozen=True)
class Work(ABC, Generic[Result]):
    """A hashable description of something to compute. Equal work must give equal results."""

    @abstractmethod
    def steps(self, runner: Runner) -> Generator[Progress | Result]:
        """Yield progress and unfinished results, and last of all the result."""


@dataclass(frozen=True)
class ModelWork(Work[Result]):
    """One request to one model.

    `names` has those that the result quotes but the request's equality ignores, such as a file's.
    """

    model: ModelInfo
    request: Operation[Result]
    names: tuple[str, ...] = ()
    # A model's equality leaves this out, and a folder may be loaded again with another template.
    tokenizer: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "tokenizer", self.model.tokenizer)

    def steps(self, runner: Runner) -> Generator[Progress | Result]:
        with closing(runner.run(self.request, self.model)) as steps:
            for step in steps:
                if (now := runner.state.in_use) is None or now.unprompted != self.model.unprompted:
                    raise FairLensError("The model was changed before this had finished.")
                yield step


@dataclass(frozen=True)
class JobStatus(Generic[Result]):
    """The state of some work. With no field set, it has not been asked for.

    `elsewhere` is the model that gave the result, if that is not quite the one that was asked, as
    with a shipped result from another device.
    """

    result: Result | None = None
    unfinished: Result | None = None
    progress: Progress | None = None
    error: str | None = None
    elsewhere: ModelInfo | None = None

    @property
    def latest(self) -> Result | None:
        return self.unfinished if self.result is None else self.result


@dataclass(eq=False)
class Job(Generic[Result]):
    """Work that is being done in a thread, or has been.

    `holders` has the time at which each holder's claim expires. The job stops at its next step once
    no claim is left. While it runs, `contexts` has the context in which each holder asked for it.
    """

    work: Work[Result]
    outcome: JobStatus[Result]
    holders: dict[Hashable, float] = field(default_factory=dict)
    contexts: dict[Hashable, Context] = field(default_factory=dict)

    def hold(self, holder: Hashable, seconds: float) -> None:
        """Claim the job for so many seconds from now."""
        self.holders[holder] = time.monotonic() + seconds

    def release(self, holder: Hashable) -> None:
        self.holders.pop(holder, None)

    @property
    def wanted(self) -> bool:
        return max(self.holders.copy().values(), default=0) > time.monotonic()


class JobRegistry:
    """Finds and starts jobs. It forgets one that failed, was given up, or nobody refers to."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._jobs: WeakValueDictionary[Work[Any], Job[Any]] = WeakValueDictionary()
        self._lock = threading.RLock()

    def find(self, work: Work[Result]) -> Job[Result] | None:
        with self._lock:
            return self._jobs.get(work)

    def post(
        self, work: Work[Result], result: Result, elsewhere: ModelInfo | None = None
    ) -> Job[Result]:
        """Register a result that is known already, as a finished job."""
        with self._lock:
            job = self._jobs[work] = Job(work, JobStatus(result, elsewhere=elsewhere))
        return job

    def forget(self, job: Job[Any]) -> None:
        with self._lock:
            if self._jobs.get(job.work) is job:
                del self._jobs[job.work]

    def start(
        self, work: Work[Result], holder: Hashable, seconds: float, *, lull: float = 0
    ) -> Job[Result]:
        """Hold the job for `work`, and start it if there is none.

        A new job first waits `lull` seconds, so that work which is given up at once never begins.
        """
        with self._lock:
            known = self._jobs.get(work)
            job = self._jobs[work] = known or Job(work, JobStatus(progress=Progress("Starting")))
            job.hold(holder, seconds)
            if job.outcome.progress:
                job.contexts[holder] = copy_context()
        if known is None:
            threading.Thread(target=self._run, args=[job, lull], daemon=True).start()
        return job

    def _run(self, job: Job[Any], lull: float) -> None:
        time.sleep(lull)
        try:
            self._run_for_any_holder(job)
        except Exception as error:
            self.forget(job)
            job.outcome = JobStatus(error=failure_message(error))
        with self._lock:
            job.contexts.clear()

    def _run_for_any_holder(self, job: Job[Any]) -> None:
        """Run a job in one holder's context, and in the next's if that one has no quota left.

        On ZeroGPU, the context says whose quota to charge.
        """
        refused: set[Hashable] = set()

        def untried() -> list[Hashable]:
            return [h for h in job.contexts.copy() if h in job.holders and h not in refused]

        while True:
            holder = (untried() or [*job.contexts])[0]
            try:
                return job.contexts[holder].run(self._run_steps, job)
            except QuotaError:
                refused.add(holder)
                if not untried():
                    raise

    def _run_steps(self, job: Job[Any]) -> None:
        with closing(job.work.steps(self.runner)) as steps:
            while self._still_wanted(job):
                if (step := next(steps, None)) is None:
                    job.outcome = JobStatus(job.outcome.unfinished)
                    return
                if isinstance(step, Progress):
                    job.outcome = replace(job.outcome, progress=step)
                else:
                    job.outcome = replace(job.outcome, unfinished=step)

    def _still_wanted(self, job: Job[Any]) -> bool:
        with self._lock:
            if not (wanted := job.wanted):
                self.forget(job)
                job.outcome = JobStatus()
            return wanted
