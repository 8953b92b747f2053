"""Running a job for a visit, at a pace that leaves the machine to the model."""

import time
from collections.abc import Iterator
from contextlib import closing

from fairlens.dashboard.held import Job, Slot
from fairlens.dashboard.visit import Visit
from fairlens.jobs.runner import Runner
from fairlens.operations.operation import Operation, Result
from fairlens.progress import Progress

_REDRAW_SECONDS = 0.25
# With more jobs than this, each is redrawn less often, so that all together cost the same.
_FEW_JOBS = 4


def run_job(
    runner: Runner, visit: Visit, slot: Slot, request: Operation[Result], doing: Progress
) -> Iterator[Result | None]:
    """A request's results, with None for news of its progress, while the visit holds the job.

    Unfinished results that come too quickly are passed over. The last never is.
    """
    job = Job(doing)
    setattr(visit, slot, job)
    unseen: Result | None = None
    next_redraw = 0.0
    try:
        yield None
        with closing(runner.run(request)) as steps:
            for step in steps:
                if getattr(visit, slot) is not job:
                    return
                if isinstance(step, Progress):
                    job.progress = step
                else:
                    job.progress, unseen = doing, step
                if time.monotonic() >= next_redraw or (unseen is not None and unseen is not step):
                    yield unseen
                    pace = _REDRAW_SECONDS * max(runner.jobs / _FEW_JOBS, 1)
                    unseen, next_redraw = None, time.monotonic() + pace
        if unseen is not None and getattr(visit, slot) is job:
            yield unseen
    finally:
        if getattr(visit, slot) is job:
            setattr(visit, slot, None)


def stop_job(slot: Slot, visit: Visit) -> None:
    setattr(visit, slot, None)
