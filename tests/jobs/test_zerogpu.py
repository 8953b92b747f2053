"""The ZeroGPU runner on the CPU, with a stand-in for `spaces` that also forks and pickles."""

import multiprocessing
import sys
import types

import numpy as np
import pytest
import torch

import fairlens
from fairlens import Edit, FairLensError, Pair, PairSet
from fairlens.evaluation.settings import Settings
from fairlens.intervene.task import steering_task
from fairlens.jobs.evaluations import EvaluateRequest
from fairlens.jobs.hosting import create_runner
from fairlens.jobs.requests import GenerateRequest, ScoreRequest
from fairlens.jobs.runner import ModelChoice
from fairlens.jobs.steering import SignedRequest, SteerRequest
from fairlens.locate.signed import stereotype_probes
from tests.tiny import PAIRS, probes


@pytest.fixture
def forks():
    return []


@pytest.fixture
def runner(llama_folder, monkeypatch, forks):
    def in_a_worker(function):
        def work(connection):
            torch.set_num_threads(1)  # The parent's threads do not exist after a fork.
            for step in function(connection.recv()):
                connection.send(step)
            connection.send(None)

        def call(request):
            here, there = multiprocessing.Pipe()
            worker = multiprocessing.get_context("fork").Process(target=work, args=[there])
            worker.start()
            there.close()
            forks.append(worker.pid)
            here.send(request)
            yield from iter(here.recv, None)
            worker.join()

        return call

    monkeypatch.setitem(sys.modules, "spaces", types.SimpleNamespace(GPU=lambda **_: in_a_worker))
    monkeypatch.delitem(sys.modules, "fairlens.jobs.zerogpu", raising=False)
    monkeypatch.setenv("SPACES_ZERO_GPU", "true")
    choice = ModelChoice(str(llama_folder), device="cpu", dtype="float32")
    runner = create_runner(choice, public=False)
    runner.start()
    return runner


def test_results_cross_the_fork_and_a_cached_one_needs_no_gpu(runner, llama, forks):
    *_, scores = runner.run(ScoreRequest(PairSet(PAIRS)))
    expected = fairlens.score(llama, PAIRS, cache=False)
    np.testing.assert_allclose(scores.bias("Age"), expected.bias("Age"), atol=1e-5)

    request = GenerateRequest(("The old man",), Edit.zero(scores.top(20, "Age")))
    *_, result = runner.run(request)
    assert list(result.generations) == fairlens.generate(llama, request.prompts, edit=request.edit)
    assert list(runner.run(request)) == [result]
    assert len(forks) == 2


def test_an_evaluation_crosses_the_fork(runner, llama, test_data):
    edit, tasks = Edit.zero([(2, 1)]), ("probes", "arc_challenge")
    settings = {"category": "Age", "data_dir": test_data / "benchmarks", "limit": 4}
    [found] = runner.result(EvaluateRequest((edit,), Settings(tasks, **settings)))
    expected = fairlens.evaluate(llama, tasks, edit=edit, cache=False, **settings)
    assert found.verdict.sentence == expected.verdict.sentence
    assert found.tasks["arc_challenge"] == expected.tasks["arc_challenge"]


@pytest.mark.parametrize(
    ("edits", "settings", "message"),
    [
        (11, Settings(), "11 edits, and this dashboard's limit is 10"),
        (1, Settings(("bbq",), limit=201), "201 items"),
        (1, Settings(("piqa",), limit=1), "does not run 'piqa'"),
        (1, Settings(("task.yaml",), limit=1), "does not run"),
    ],
)
def test_an_evaluation_past_the_public_limits_gets_no_gpu(runner, forks, edits, settings, message):
    with pytest.raises(FairLensError, match=message):
        runner.result(EvaluateRequest((Edit({}),) * edits, settings))
    assert not forks


def test_a_message_crosses_the_fork(runner):
    with pytest.raises(FairLensError, match="Row 1: its prompts are identical"):
        list(runner.run(ScoreRequest(PairSet([Pair("A man", "A man")]))))


def test_signed_scores_cross_the_fork_but_a_fit_is_refused(runner, llama, forks):
    pairs = PairSet(probes())
    with pytest.raises(FairLensError, match="fits nothing new"):
        runner.result(SteerRequest(steering_task(pairs, None)))
    assert not forks
    found = runner.result(SignedRequest(stereotype_probes(pairs, None)))
    expected = fairlens.signed_scores(llama, pairs, cache=False)
    np.testing.assert_allclose(found.attribution, expected.attribution, atol=1e-5)
