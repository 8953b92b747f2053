"""Work by what was asked: each piece is done once, for as long as anyone wants it.

A result can be found only under the work that made it, so it cannot be shown as another's.
"""

import logging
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
from fairlens.errors import FairLensError, first_line
from fairlens.jobs.runner import QuotaError, Runner
from fairlens.operations.operation import Operation
from fairlens.progress import Progress

Result = TypeVar("Result")

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Work(ABC, Generic[Result]):
    """Equal work gives equal results."""

    @abstractmethod
    def steps(self, runner: Runner) -> Generator[Progress | Result]:
        """Progress and unfinished results, and at last the result."""


@dataclass(frozen=True)
class ModelWork(Work[Result]):
    """A request to one model. `names` are any that its result quotes, and its equality ignores."""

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
    """Where some work stands. With nothing set, it has not been asked for.

    `elsewhere` is the model that gave the result, if that is not quite the one that was asked.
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
    """It stops at its next step once every holder has let go, or has let its time run out.

    While it runs, `askers` has the context in which each holder asked for it.
    """

    work: Work[Result]
    outcome: JobStatus[Result]
    holders: dict[Hashable, float] = field(default_factory=dict)
    askers: dict[Hashable, Context] = field(default_factory=dict)

    def hold(self, holder: Hashable, seconds: float) -> None:
        self.holders[holder] = time.monotonic() + seconds

    def release(self, holder: Hashable) -> None:
        self.holders.pop(holder, None)

    @property
    def wanted(self) -> bool:
        return max(self.holders.copy().values(), default=0) > time.monotonic()


class JobRegistry:
    """It forgets a job that nobody refers to, and one that failed or was given up."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._jobs: WeakValueDictionary[Work[Any], Job[Any]] = WeakValueDictionary()
        self._lock = threading.Lock()

    def find(self, work: Work[Result]) -> Job[Result] | None:
        with self._lock:
            return self._jobs.get(work)

    def post(
        self, work: Work[Result], result: Result, elsewhere: ModelInfo | None = None
    ) -> Job[Result]:
        """Put up a result that needed no job."""
        with self._lock:
            job = self._jobs[work] = Job(work, JobStatus(result, elsewhere=elsewhere))
        return job

    def forget(self, job: Job[Any]) -> None:
        with self._lock:
            self._forget(job)

    def start(
        self, work: Work[Result], holder: Hashable, seconds: float, *, lull: float = 0
    ) -> Job[Result]:
        """Hold the job for `work`. A new one waits for `lull` seconds, in case minds change."""
        with self._lock:
            known = self._jobs.get(work)
            job = self._jobs[work] = known or Job(work, JobStatus(progress=Progress("Starting")))
            job.hold(holder, seconds)
            if job.outcome.progress:
                job.askers[holder] = copy_context()
        if known is None:
            threading.Thread(target=self._do, args=[job, lull], daemon=True).start()
        return job

    def _do(self, job: Job[Any], lull: float) -> None:
        time.sleep(lull)
        try:
            self._for_any_asker(job)
        except FairLensError as error:
            self._fail(job, str(error))
        except Exception as error:
            _logger.exception("A job failed.")
            self._fail(job, f"The work failed ({first_line(error)}).")
        with self._lock:
            job.askers.clear()

    def _for_any_asker(self, job: Job[Any]) -> None:
        """A ZeroGPU Space learns from the context whose quota to charge, and one may have none."""
        refused: set[Hashable] = set()

        def untried() -> list[Hashable]:
            return [
                each for each in job.askers.copy() if each in job.holders and each not in refused
            ]

        while True:
            asker = (untried() or [*job.askers])[0]
            try:
                return job.askers[asker].run(self._work, job)
            except QuotaError:
                refused.add(asker)
                if not untried():
                    raise

    def _work(self, job: Job[Any]) -> None:
        with closing(job.work.steps(self.runner)) as steps:
            while self._goes_on(job):
                if (step := next(steps, None)) is None:
                    job.outcome = JobStatus(job.outcome.unfinished)
                    return
                if isinstance(step, Progress):
                    job.outcome = replace(job.outcome, progress=step)
                else:
                    job.outcome = replace(job.outcome, unfinished=step)

    def _goes_on(self, job: Job[Any]) -> bool:
        with self._lock:
            if not (wanted := job.wanted):
                self._forget(job)
                job.outcome = JobStatus()
            return wanted

    def _fail(self, job: Job[Any], message: str) -> None:
        self.forget(job)
        job.outcome = JobStatus(error=message)

    def _forget(self, job: Job[Any]) -> None:
        if self._jobs.get(job.work) is job:
            del self._jobs[job.work]
