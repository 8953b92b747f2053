"""Who gets the model when. Time is the scheduler's own, moved on by each step."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import fairlens
from fairlens import Edit, FairLensError
from fairlens.engine.memory import trim_heap
from fairlens.jobs import scheduling
from fairlens.jobs.scheduling import Scheduler
from fairlens.operations.generate import GenerateRequest
from fairlens.operations.operation import Operation, perform
from fairlens.operations.score import ScoreRequest
from fairlens.progress import Progress
from tests.jobs.holding import Doing, held
from tests.logits import step_logits
from tests.tiny import PAIRS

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
    clock: SimpleNamespace
    log: list

    def steps(self, model):
        for _ in range(self.length):
            self.clock.now += 1
            self.log.append(self.name)
            yield self.name
        return self.name


@pytest.fixture(autouse=True)
def no_idle_waits(monkeypatch):
    """Requests gather while the model is `held`, so the scheduler need not wait for more."""
    monkeypatch.setattr(scheduling, "_STATUS_SECONDS", 0.02)
    monkeypatch.setattr(scheduling, "_LULL_SECONDS", 0)


@pytest.fixture
def job(monkeypatch):
    clock, log = SimpleNamespace(now=0), []
    monkeypatch.setattr(scheduling, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(scheduling, "_MAX_UNREAD", 10_000)
    return lambda name, length: Steps(name, length, clock, log)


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
    scheduler = Scheduler(100)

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

    def note(_, __, options):
        if options.get("use_cache") and options["input_ids"].shape[1] == 1:
            sizes.append(len(options["input_ids"]))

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


def test_a_stream_that_others_have_joined_waits_through_a_lull(job, monkeypatch):
    monkeypatch.setattr(scheduling, "_LULL_SECONDS", 1)
    monkeypatch.setattr(Shared, "streams", True)
    scheduler, model, plain = Scheduler(100), SimpleNamespace(info=1), job("", 0)
    requests = [Shared(name, 2, plain.clock, plain.log) for name in "abc"]
    with held(scheduler):
        waiting = [queued(scheduler, model, each) for each in requests[:2]]
    waiting.append(queued(scheduler, model, requests[2]))
    plain.clock.now += 1
    assert ([*map(last_result, waiting)], plain.log) == ([*"abc"], ["a", "a"])


@pytest.mark.parametrize(("patience", "rows"), [(60, 8), (0, 4)])
def test_a_batch_waits_for_those_whose_quick_jobs_are_ahead_of_it_but_not_for_ever(
    llama, monkeypatch, patience, rows
):
    monkeypatch.setattr(scheduling, "_GATHERING_SECONDS", patience)
    monkeypatch.setattr(scheduling, "_BUSY_LULL_SECONDS", 60)
    scheduler, later = Scheduler(100), []

    def then_generate(model):
        later.append(queued(scheduler, llama, REQUESTS[1]))
        yield "done"

    with batch_sizes(llama) as sizes:
        with held(scheduler):
            first = queued(scheduler, llama, REQUESTS[0])
            quick = queued(scheduler, None, Doing(then_generate))
        list(quick)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(list, [first, *later]))
    assert sizes[0] == rows


def test_those_who_leave_give_up_their_rows(llama):
    with batch_sizes(llama) as sizes:
        [result] = together(llama, REQUESTS, leaving=range(1, len(REQUESTS)))
    assert max(sizes[1:]) == 4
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


def test_short_jobs_pass_long_ones_and_like_ones_keep_their_order(job):
    scheduler, jobs = Scheduler(100), {"long": 200, "longer": 210, "x": 10, "y": 10, "quick": 1}
    with held(scheduler):
        waiting = [queued(scheduler, None, job(*each)) for each in jobs.items()]
    assert [last_result(steps) for steps in waiting] == list(jobs)
    ends = dict(zip(job("", 0).log, count()))
    assert sorted(ends, key=ends.get) == ["quick", "x", "y", "long", "longer"]
    assert ends["quick"] < 30
    # The two long ones went round.
    assert ends["longer"] - ends["long"] < 50


def test_a_full_queue_refuses_at_once_and_names_its_limit(job):
    scheduler = Scheduler(2)
    with held(scheduler):
        waiting = queued(scheduler, None, job("a", 1))
        with pytest.raises(FairLensError, match="limit of 2 jobs"):
            next(scheduler.run(None, job("b", 1)))
    assert last_result(waiting) == "a"
    assert last_result(scheduler.run(None, job("c", 1))) == "c"


def test_every_batch_begins_before_any_goes_on_to_its_end(job, monkeypatch):
    monkeypatch.setattr(scheduling, "_MAX_BATCH", 1)
    monkeypatch.setattr(Steps, "streams", True)
    scheduler, model = Scheduler(100), object()
    with held(scheduler):
        waiting = [queued(scheduler, model, job(name, 5)) for name in "abc"]
    assert [last_result(steps) for steps in waiting] == [*"abc"]
    assert "".join(job("", 0).log) == "aaabbbcccaabbcc"


@pytest.mark.parametrize(("waited", "log"), [(0, "aaaabb"), (5, "aaabba")])
def test_a_batch_with_room_stays_open_behind_another_until_it_has_waited_long(
    job, monkeypatch, waited, log
):
    monkeypatch.setattr(Steps, "streams", True)
    scheduler, first = Scheduler(100), job("a", 4)
    models = SimpleNamespace(info=1), SimpleNamespace(info=2)
    with held(scheduler):
        waiting = [
            queued(scheduler, *each) for each in zip(models, (first, job("b", 2)), strict=True)
        ]
        first.clock.now += waited
    assert [last_result(steps) for steps in waiting] == [*"ab"]
    assert "".join(first.log) == log


class Stream(Steps):
    streams = True


class Shared(Steps):
    shares_batches = True

    @classmethod
    def steps_together(cls, model, requests, wanted):
        return ([each.name for each in requests] for _ in requests[0].steps(model))


def log_of(job, *jobs):
    """The order of the steps of jobs that have all waited long."""
    scheduler, model, plain = Scheduler(100), SimpleNamespace(info=1), job("", 0)
    requests = [kind(name, length, plain.clock, plain.log) for kind, name, length in jobs]
    with held(scheduler):
        waiting = [queued(scheduler, model, each) for each in requests]
        plain.clock.now += 5
    assert [last_result(steps) for steps in waiting] == [each.name for each in requests]
    return "".join(plain.log)


def test_a_text_that_has_begun_goes_on_however_many_quick_jobs_wait(job):
    quick = [(Steps, name, 1) for name in "bcdefghij"]
    assert log_of(job, (Stream, "A", 6), *quick).count("A", 0, 12) == 6


def test_a_stream_gives_way_to_a_quick_batch_of_several_people(job):
    crowd = [(Shared, name, 4) for name in "bc"]
    assert log_of(job, (Stream, "A", 6), *crowd) == "AbAbAbbAAA"


def test_a_batch_is_as_quick_as_its_share_for_each(job):
    log = log_of(job, *((Shared, name, 5) for name in "abc"), (Steps, "x", 1))
    assert log == "aaaaax"


def typed(number):
    pair = fairlens.Pair(f"{number} old men said so", f"{number} young women said")
    return ScoreRequest(fairlens.PairSet([pair]), "align")


def test_waiting_pairs_are_scored_in_one_pass_as_they_would_be_alone(llama, passes):
    requests = [typed(number) for number in range(3)]
    expected = [perform(llama, each) for each in requests]
    passes.clear()
    found = together(llama, requests)
    assert len(passes) == 1
    for shared, own in zip(found, expected, strict=True):
        assert shared.used == own.used
        np.testing.assert_allclose(shared.bias(), own.bias(), atol=1e-5)
        np.testing.assert_allclose(shared.control(), own.control(), atol=1e-4, rtol=2e-3)


def test_a_set_of_pairs_shares_no_batch(llama, passes):
    requests = [ScoreRequest(fairlens.PairSet(PAIRS[:2]), controls=False), typed(0)]
    perform(llama, requests[1])
    for order in requests, requests[::-1]:
        passes.clear()
        together(llama, order)
        assert len(passes) == 2


def test_a_pair_that_cannot_be_scored_fails_alone(llama):
    same = ScoreRequest(fairlens.PairSet([fairlens.Pair("A man", "A man")]))
    before, error, after = together(llama, [typed(0), same, typed(1)])
    assert "identical" in str(error)
    assert [each.used[0].prompt_1[0] for each in (before, after)] == ["0", "1"]


@pytest.mark.parametrize(("people", "trims"), [(1, 0), (2, 1)])
def test_the_heap_is_trimmed_after_a_crowds_texts(llama, monkeypatch, people, trims):
    calls = []
    monkeypatch.setattr(scheduling, "trim_heap", lambda: calls.append(trim_heap()))
    scheduler = Scheduler(100)
    with held(scheduler):
        waiting = [queued(scheduler, llama, each) for each in REQUESTS[:people]]
    with ThreadPoolExecutor(people) as pool:
        list(pool.map(list, waiting))
    with held(scheduler):
        assert len(calls) == trims
