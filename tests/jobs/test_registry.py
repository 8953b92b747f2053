import gc
import threading
import time
from contextvars import Context, ContextVar
from dataclasses import dataclass, field

import pytest

from fairlens import FairLensError
from fairlens.jobs.registry import JobRegistry, JobStatus, ModelWork, Work
from fairlens.jobs.runner import QuotaError
from fairlens.progress import Progress
from tests.jobs.holding import Doing, started


@dataclass(frozen=True)
class Counting(Work):
    """It counts until `go` is set. Its `runs` have an entry for each time that it began."""

    name: str
    go: threading.Event = field(default_factory=threading.Event, compare=False)
    runs: list = field(default_factory=list, compare=False)

    def steps(self, runner):
        self.runs.append(self.name)
        while not self.go.wait(0.01):
            yield Progress("Counting")
        if self.name == "faulty":
            raise FairLensError("It failed.")
        yield self.name


def ended(job):
    deadline = time.monotonic() + 30
    while job.outcome.progress:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return job.outcome


@pytest.fixture
def registry():
    return JobRegistry(None)


def test_equal_work_is_done_once_and_goes_on_while_anyone_holds_it(registry):
    job = registry.start(work := Counting("a"), "first", 60)
    assert registry.start(again := Counting("a"), "second", 60) is job
    job.release("first")
    work.go.set()
    assert (ended(job).result, work.runs, again.runs) == ("a", ["a"], [])
    assert registry.find(Counting("b")) is None


@pytest.mark.parametrize("seconds", [60, 0.05])
def test_work_stops_when_it_is_let_go_or_its_time_runs_out(registry, seconds):
    job = registry.start(work := Counting("a"), "holder", seconds)
    if seconds == 60:
        job.release("holder")
    assert (ended(job), registry.find(work)) == (JobStatus(), None)


def test_work_that_is_let_go_during_the_lull_never_begins(registry):
    job = registry.start(work := Counting("a"), "holder", 60, lull=0.2)
    job.release("holder")
    assert (ended(job), work.runs) == (JobStatus(), [])


def test_a_failure_is_told_and_can_be_tried_again(registry):
    (work := Counting("faulty")).go.set()
    for tries in 1, 2:
        assert (ended(registry.start(work, "holder", 60)).error, len(work.runs)) == (
            "It failed.",
            tries,
        )


def test_an_unexpected_error_is_told_and_logged(registry, caplog):
    class Broken(Counting):
        def steps(self, runner):
            yield Progress("Dividing")
            raise ZeroDivisionError("by zero")

    assert ended(registry.start(Broken("a"), "holder", 60)).error == "The work failed (by zero)."
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(("second", "result"), [(5, "paid"), (0, None)])
def test_shared_work_is_charged_to_a_holder_who_has_quota(registry, second, result):
    quota = ContextVar("quota")

    class Charged(Counting):
        def steps(self, runner):
            yield from super().steps(runner)
            if not quota.get():
                raise QuotaError("There is none.")

    work = Charged("paid")
    for holder, seconds in ("first", 0), ("second", second):
        (context := Context()).run(quota.set, seconds)
        job = context.run(registry.start, work, holder, 60)
    work.go.set()
    assert ended(job) == JobStatus(result, error=None if result else "There is none.")
    assert len(work.runs) == 2


def test_a_result_that_nobody_refers_to_is_forgotten(registry):
    job = registry.post(work := Counting("a"), "result")
    assert registry.find(work) is job
    del job
    gc.collect()
    assert registry.find(work) is None


def test_one_models_result_is_never_filed_under_another(llama_folder, load_tiny):
    def steps(model):
        yield Progress("Working")
        return "done"

    work = ModelWork(load_tiny("phi3").info, Doing(steps))
    outcome = ended(JobRegistry(started(llama_folder)).start(work, "holder", 60))
    assert (outcome.result, outcome.error) == (
        None,
        "The model was changed before this had finished.",
    )
