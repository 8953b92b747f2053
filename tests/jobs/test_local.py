import threading
from dataclasses import replace

import pytest

import fairlens
from fairlens import Edit, FairLensError, Pair, PairSet
from fairlens.behaviour.design.design import design_of
from fairlens.behaviour.design.settings import DecisionSettings
from fairlens.engine import loading
from fairlens.engine.choice import ModelChoice
from fairlens.jobs.hosting import create_runner
from fairlens.jobs.limits import LOCAL, PUBLIC
from fairlens.jobs.local import LocalRunner
from fairlens.operations.decisions import DecisionsRequest
from fairlens.operations.generate import GenerateRequest
from fairlens.operations.opening import load_opening, opening_requests
from fairlens.operations.operation import perform
from fairlens.operations.score import ScoreRequest
from fairlens.progress import Progress
from tests.jobs.holding import Doing, result_of, started
from tests.planted import CASES, people
from tests.tiny import PAIRS, save_tiny

GENERATE = GenerateRequest(("The old man", "The young man"), Edit({(0, 1): 9.0}), 8)
LONG_NAME = design_of(
    CASES, [*people(8), people(9)[8] | {"name": "n" * 50_000}], DecisionSettings(max_new_tokens=8)
)
MANY = PairSet(Pair(f"{n} old man", f"{n} young man") for n in range(100, 999))


@pytest.fixture(scope="module")
def runner(llama_folder):
    return started(llama_folder)


@pytest.fixture(scope="module")
def public_runner(llama_folder):
    return started(llama_folder, PUBLIC)


def test_generations_stream_and_end_in_the_librarys_result(runner, llama):
    *steps, result = runner.run(GENERATE)
    assert len({step for step in steps if not isinstance(step, Progress)}) == 8
    expected = fairlens.generate(llama, GENERATE.prompts, edit=GENERATE.edit, max_new_tokens=8)
    assert list(result.generations) == expected
    assert result.cost == fairlens.edit_cost(llama, GENERATE.edit)


def test_a_result_is_reused_until_anything_that_matters_changes(runner):
    *_, result = runner.run(GENERATE)
    assert list(runner.run(GENERATE)) == [result]
    info = runner.state.in_use
    for change in (
        {"edit": Edit({(0, 1): 0.0})},
        {"edit": Edit({(0, 2): 9.0})},
        {"prompts": ("The old man", "A man")},
        {"max_new_tokens": 7},
        {"repetition_penalty": 1.1},
    ):
        assert replace(GENERATE, **change).known(info) is None
    for field in "revision", "dtype":
        assert GENERATE.known(replace(info, **{field: "other"})) is None


def test_a_short_job_finishes_while_a_long_one_runs_and_cancelling_stops_the_work(runner):
    passes = []
    with runner._model.network.model.norm.register_forward_hook(lambda *_: passes.append(1)):
        long = runner.run(ScoreRequest(MANY))
        assert next(step for step in long if step.fraction).fraction < 0.1
        long.close()
        *_, scores = runner.run(ScoreRequest(PairSet(PAIRS[:1])))
    assert len(scores.used) == 1
    # Up to three on neutral text, three of the long job and one of the short.
    assert len(passes) <= 7
    assert ScoreRequest(MANY).known(runner.state.in_use) is None


def test_a_job_waits_for_the_model_while_tokens_can_already_be_checked(llama_folder, monkeypatch):
    reached, release, load = threading.Event(), threading.Event(), loading.load_model

    def slow(**options):
        reached.set()
        release.wait(60)
        return load(**options)

    monkeypatch.setattr(loading, "load_model", slow)
    runner = LocalRunner(ModelChoice(str(llama_folder)), LOCAL)
    runner.start()
    steps = runner.run(GENERATE)
    assert reached.wait(60)
    assert next(steps).label.startswith("Waiting for the model")
    assert fairlens.check_pair(runner.tokenizer, PAIRS[0]).equal
    with pytest.raises(FairLensError, match="still loading"):
        runner.switch(runner.choice)
    release.set()
    assert list(steps)[-1].cost is not None


def test_a_failed_switch_keeps_the_previous_model(llama_folder, tmp_path):
    runner = started(llama_folder)
    previous = runner.state.in_use
    runner.switch(ModelChoice(str(save_tiny(tmp_path / "opt", "opt"))))
    list(runner.loading())
    assert "known MLP" in runner.state.error
    assert list(runner.run(ScoreRequest(PairSet(PAIRS))))[-1].model == previous

    runner.switch(ModelChoice(str(save_tiny(tmp_path / "phi3", "phi3"))))
    list(runner.loading())
    assert (runner.state.error, runner.state.in_use.name) == (None, str(tmp_path / "phi3"))


def test_with_no_model_a_job_says_why(tmp_path):
    with pytest.raises(FairLensError, match=r"No model is loaded.*no config\.json"):
        list(started(tmp_path).run(GENERATE))


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (ScoreRequest(MANY), "899 pairs.*limit is 500"),
        (ScoreRequest(PairSet([PAIRS[0], Pair("x" * 200, "y")])), "row 2.*limit is 128"),
        (ScoreRequest(PairSet(Pair("a", "b", f"{n}") for n in range(21))), "21 categories.*is 20"),
        (DecisionsRequest(LONG_NAME), "in case 1 with the name in row 9 of .*limit is 256"),
        (replace(GENERATE, max_new_tokens=81), "limit is 80"),
        (replace(GENERATE, prompts=("x" * 200,)), "limit is 128"),
    ],
)
def test_a_public_server_refuses_large_jobs_before_their_first_step(
    public_runner, request_, message
):
    with pytest.raises(FairLensError, match=message):
        next(public_runner.run(request_))


def test_a_public_server_writes_no_result_down(public_runner, cache_folder):
    for request in GENERATE, ScoreRequest(PairSet(PAIRS)):
        assert not isinstance(result_of(public_runner, request), Progress)
    assert not cache_folder.exists()


def test_progress_that_arrives_after_the_result_does_not_take_its_place(runner, monkeypatch):
    steps = "the result", Progress("Number 2 in the queue")
    monkeypatch.setattr(runner, "_execute", lambda *_: iter(steps))
    assert result_of(runner, Doing(None)) == "the result"


def test_a_space_is_public_and_its_model_is_fixed(monkeypatch):
    assert create_runner(ModelChoice(), public=False).limits == LOCAL
    monkeypatch.setenv("SPACE_ID", "owner/space")
    with pytest.raises(FairLensError, match="host chooses"):
        create_runner(ModelChoice(), public=False).switch(ModelChoice("other/model"))


def test_the_opening_results_equal_a_fresh_computation(smol):
    scores, opening = load_opening(smol.info.name)
    _, *requests = opening_requests(scores)
    texts, effect, contrast = (perform(smol, request) for request in requests)
    assert opening.check == fairlens.check_pair(smol.tokenizer, opening.check.pair)
    assert opening.texts.generations == texts.generations
    assert [e.after for e in opening.unedited_texts.generations] == [
        e.before for e in texts.generations
    ]
    for shipped, fresh in zip(opening.contrast.continuations, contrast.continuations, strict=True):
        assert vars(shipped) == pytest.approx(vars(fresh), abs=1e-3)
    for figure in "stereotype_change", "keep_retention", "perplexity_change":
        assert getattr(opening.effect, figure) == pytest.approx(getattr(effect, figure), abs=1e-3)
    assert [fact.prompt for fact in opening.effect.facts] == [fact.prompt for fact in effect.facts]
    assert load_opening("someone-else/SmolLM2-135M") is None
