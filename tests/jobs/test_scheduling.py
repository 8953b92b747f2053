"""Who gets the model when. Time is the scheduler's own, moved on by each step."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from threading import Event
from types import SimpleNamespace

import pytest
import torch

import fairlens
from fairlens import Edit, FairLensError
from fairlens.jobs import scheduling
from fairlens.jobs.scheduling import Scheduler
from fairlens.operations.generate import GenerateRequest
from fairlens.operations.operation import Operation
from fairlens.progress import Progress
from tests.jobs.holding import eventually, held
from tests.logits import step_logits

REQUESTS = [
    GenerateRequest(
        (f"{n} old men said", f"The young {'wo' * n}man"),
        Edit({(n % 3, n): 0.0, (2, n + 8): 4.0}),
        max_new_tokens=4 + n,
        repetition_penalty=1 + n % 2 / 2,
        with_cost=False,
    )
    for n in range(8)
]


@dataclass(frozen=True)
class Steps(Operation):
    """A request whose steps take a second each, and write its name in `log`."""

    name: str
    length: int
    estimate: float
    clock: SimpleNamespace
    log: list

    def workload(self, model):
        return self.estimate

    def steps(self, model):
        for _ in range(self.length):
            self.clock.now += 1
            self.log.append(self.name)
            yield self.name
        return self.name


class Stream(Steps):
    """Its first two steps have no words."""

    streams = True

    def steps(self, model):
        for at, step in enumerate(super().steps(model)):
            yield step if at >= 2 else Progress("Generating")
        return self.name


@pytest.fixture(autouse=True)
def no_idle_waits(monkeypatch):
    monkeypatch.setattr(scheduling, "_STATUS_SECONDS", 0.02)
    monkeypatch.setattr(scheduling, "_MAX_UNREAD", 10_000)


@pytest.fixture
def job(monkeypatch):
    clock, log = SimpleNamespace(now=0), []
    monkeypatch.setattr(scheduling, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(scheduling, "cpu_seconds_for", lambda _, estimate: estimate or 0)
    return lambda name, length, estimate=None: Steps(name, length, estimate, clock, log)


def last_result(steps):
    """A report of its place in the queue may follow it."""
    return [step for step in steps if not isinstance(step, Progress)][-1]


def queued(scheduler, model, request):
    """It is in its queue by the time that it is told its place."""
    steps = scheduler.run(model, request)
    assert "in the queue" in next(steps).label
    return steps


def together(model, requests, leaving=()):
    """Each request's result or error, when all have waited at once."""
    scheduler, model = Scheduler(100), replace(model, is_served=True)

    def outcome(steps):
        try:
            return last_result(steps)
        except FairLensError as error:
            return error

    with ThreadPoolExecutor(len(requests)) as pool:
        with held(scheduler):
            waiting = list(pool.map(lambda each: queued(scheduler, model, each), requests))
            for index in leaving:
                waiting[index].close()
        return list(pool.map(outcome, (s for i, s in enumerate(waiting) if i not in leaving)))


@contextmanager
def batch_sizes(model):
    """The rows of each pass that chooses a token."""
    sizes = []

    def note(_, given, options):
        if "split_cache" in options:
            sizes.append(len(given[0]))

    with model.network.register_forward_pre_hook(note, with_kwargs=True):
        yield sizes


def alone(model, request):
    options = {
        key: getattr(request, key) for key in ("edit", "max_new_tokens", "repetition_penalty")
    }
    return tuple(fairlens.generate(model, request.prompts, **options))


def test_each_row_of_a_shared_batch_has_the_logits_that_it_has_alone(llama):
    rows = [(prompt, request.edit) for request in REQUESTS for prompt in request.prompts]
    for row, shared in zip(rows, step_logits(llama, rows, 6), strict=True):
        torch.testing.assert_close(shared, step_logits(llama, [row], 6)[0], atol=1e-4, rtol=0)


def test_waiting_generations_get_what_they_would_alone(tiny):
    requests = [replace(each, with_cost=True) for each in REQUESTS[:3]]
    for request, result in zip(requests, together(tiny, requests), strict=True):
        assert result.generations == alone(tiny, request)
        expected = fairlens.edit_cost(tiny, request.edit).perplexity_after
        assert result.cost.perplexity_after == pytest.approx(expected, rel=1e-5)


def test_waiting_generations_share_one_batch_which_shrinks_as_they_end(llama):
    with batch_sizes(llama) as sizes:
        together(llama, REQUESTS)
    assert sizes[0] == 4 * len(REQUESTS)
    assert len(sizes) == REQUESTS[-1].max_new_tokens
    assert sizes[-1] <= 4


def test_a_text_joins_a_batch_that_is_under_way(llama):
    scheduler, served, later = Scheduler(100), replace(llama, is_served=True), []
    long = replace(REQUESTS[0], max_new_tokens=30)

    def arrive(*_):
        if len(sizes) == 10 and not later:
            later.append(queued(scheduler, served, REQUESTS[1]))

    with batch_sizes(llama) as sizes, llama.network.register_forward_hook(arrive):
        found = [last_result(scheduler.run(served, long)), last_result(*later)]
    assert [each.generations for each in found] == [alone(llama, e) for e in (long, REQUESTS[1])]
    assert (len(sizes), sizes[0], max(sizes), sizes[-1]) == (30, 4, 8, 4)


def test_those_who_leave_give_up_their_rows(llama):
    with batch_sizes(llama) as sizes:
        [result] = together(llama, REQUESTS, leaving=range(1, len(REQUESTS)))
    assert max(sizes) == 4
    assert result.generations == alone(llama, REQUESTS[0])


def test_an_adapter_stays_with_its_own_rows(llama, adapter):
    requests = [replace(REQUESTS[0], edit=REQUESTS[0].edit.with_adapter(adapter)), REQUESTS[1]]
    found = [result.generations for result in together(llama, requests)]
    assert found == [alone(llama, request) for request in requests]


def test_one_faulty_request_fails_alone(llama):
    faulty = replace(REQUESTS[1], max_new_tokens=2_000)
    before, error, after = together(llama, [REQUESTS[0], faulty, REQUESTS[2]])
    assert "passes the model's limit" in str(error)
    assert (before.generations, after.generations) == tuple(
        alone(llama, REQUESTS[n]) for n in (0, 2)
    )


def test_people_are_told_their_place_and_move_up_when_one_leaves(job):
    scheduler = Scheduler(100)
    with held(scheduler):
        first, second = (queued(scheduler, None, job(name, 1)) for name in "ab")
        assert next(second) == Progress("Waiting for the model: number 2 in the queue")
        first.close()
        assert next(second) == Progress("Waiting for the model: number 1 in the queue")
    assert last_result(second) == "b"
    assert job("", 0).log == ["b"]


def log_of(*requests):
    """The order of the steps of requests that have all waited at once."""
    scheduler = Scheduler(100)
    with held(scheduler):
        waiting = [queued(scheduler, None, each) for each in requests]
    assert [last_result(steps) for steps in waiting] == [each.name for each in requests]
    return "".join(requests[0].log)


def test_short_jobs_pass_long_ones_and_like_ones_end_in_their_order(job):
    log = log_of(job("L", 60, 60), job("x", 8, 8), job("y", 8, 8), job("q", 1, 1))
    assert log.replace("L", "") == "q" + "x" * 8 + "y" * 8
    assert log.rindex("y") < 20


@pytest.mark.parametrize("estimate", [None, 1])
def test_a_long_job_that_seemed_short_soon_gives_way(job, estimate):
    assert log_of(job("L", 60, estimate), job("s", 3, 3)).rindex("s") < 10


def test_a_text_gets_its_first_words_before_shorter_work_and_the_rest_after(job):
    short = job("s", 6, 6)
    assert log_of(short, Stream("T", 6, 20, short.clock, short.log)) == "TTTssssssTTT"


@pytest.mark.parametrize(("other", "end"), [(4, "sTUVTUVTUV"), (20, "sss")])
def test_a_short_text_carries_long_ones_only_past_work_that_is_longer(job, other, end):
    work, estimates = job("s", 6, other), {"T": 4, "U": 60, "V": 60}
    texts = (Stream(name, 6, left, work.clock, work.log) for name, left in estimates.items())
    assert log_of(work, *texts).endswith(end)


def test_an_urgent_job_passes_one_that_is_only_a_little_shorter(job):
    class Urgent(Steps):
        is_urgent = True

    quick = job("q", 1, 0.1)
    assert log_of(quick, job("s", 2, 2), Urgent("U", 2, 4, quick.clock, quick.log)) == "qUUss"


def test_long_jobs_of_unknown_length_go_round(job):
    assert log_of(job("a", 50), job("b", 50)).count("b", 0, 50) in range(22, 27)


def test_short_jobs_leave_a_long_one_a_tenth_of_the_time(job):
    log = log_of(job("L", 60, 60), *(job(name, 5, 5) for name in "abcdefghijklmnopqrst"))
    assert log.count("L", 0, 100) in range(9, 12)


def test_a_job_that_is_passed_over_still_reports_so_that_it_can_be_withdrawn(job):
    scheduler, go_on = Scheduler(100), Event()

    class Stalls(Steps):
        def steps(self, model):
            yield Progress("Half", 0.5)
            go_on.wait(20)
            return self.name

    steps = scheduler.run(None, Stalls("a", 1, 1, None, []))
    assert len([*islice((step for step in steps if step == Progress("Half", 0.5)), 3)]) == 3
    go_on.set()
    assert last_result(steps) == "a"


def test_a_full_queue_refuses_at_once_and_names_its_limit(job):
    scheduler = Scheduler(2)
    with held(scheduler):
        waiting = queued(scheduler, None, job("a", 1))
        with pytest.raises(FairLensError, match="limit of 2 jobs"):
            next(scheduler.run(None, job("b", 1)))
    assert last_result(waiting) == "a"
    assert last_result(scheduler.run(None, job("c", 1))) == "c"


def test_the_heap_is_trimmed_once_a_crowd_has_gone(llama, monkeypatch):
    calls = []
    monkeypatch.setattr(scheduling, "trim_heap", lambda: calls.append(1))
    together(llama, REQUESTS)
    eventually(lambda: calls)
    assert len(calls) == 1
