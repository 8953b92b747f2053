"""The ZeroGPU runner on the CPU, with a stand-in for `spaces` that also forks and pickles."""

import pkgutil
import re
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import fairlens
from fairlens import Edit, FairLensError, Head, Pair, PairSet, operations
from fairlens.auditing.replaying import StoredAudit
from fairlens.auditing.scope import AuditSettings, scope_of
from fairlens.behaviour.design.design import design_of
from fairlens.behaviour.design.settings import DecisionSettings
from fairlens.discover.cards import Passages
from fairlens.discover.planning import plan_for_pairs
from fairlens.edits.lora import Lora
from fairlens.edits.neurons import Neuron
from fairlens.evaluation.effect import practice
from fairlens.evaluation.settings import EvaluationSettings
from fairlens.jobs.durations import seconds_for
from fairlens.locate.signed import stereotype_probes
from fairlens.locate.tracing.task import tracing_tasks
from fairlens.operations import mqar
from fairlens.operations.audit import AuditRequest, ReplayRequest
from fairlens.operations.closeups import (
    DifferencesRequest,
    FlowRequest,
    GainRequest,
    HeadRequest,
    ProfileRequest,
)
from fairlens.operations.contrast import ContrastRequest, LayersRequest
from fairlens.operations.decisions import DecisionsRequest
from fairlens.operations.effect import EffectRequest
from fairlens.operations.evaluate import EvaluateRequest, SweepRequest
from fairlens.operations.export import ExportRequest
from fairlens.operations.gate import GateRequest
from fairlens.operations.generate import GenerateRequest
from fairlens.operations.methods import MethodRequest
from fairlens.operations.mqar import AttentionRequest, RecoveryRequest, TrainRequest
from fairlens.operations.neuron import CardRequest, LabelsRequest, PeaksRequest, WordRequest
from fairlens.operations.opening import OPENING_PROMPTS
from fairlens.operations.operation import perform
from fairlens.operations.repair import FitRequest, RepairRequest
from fairlens.operations.repair_verdict import RepairVerdictRequest
from fairlens.operations.routing import RoutingRequest
from fairlens.operations.scan import ComparisonRequest, ScanRequest
from fairlens.operations.score import ScoreRequest
from fairlens.operations.signed import SignedRequest
from fairlens.operations.steer import SteerRequest
from fairlens.operations.study import StudyRequest
from fairlens.operations.texts import TextsRequest, WritingRequest
from fairlens.operations.trace import TracedCasesRequest, TracedScoresRequest, TraceRequest
from fairlens.repairs.lowrank.task import RepairSettings, pairs_task
from fairlens.repairs.mqar.recipe import MqarRecipe
from fairlens.repairs.steering.task import steering_task
from tests.jobs.holding import result_of
from tests.jobs.space import ABORTED, NO_GPU, NO_QUOTA, Space, ZeroGpuError
from tests.planted import CASES, people, planted_pairs
from tests.tiny import PAIRS, probes, save_lora


@pytest.fixture
def space():
    return Space(forks=True)


@pytest.fixture
def forks(space):
    return space.asked


@pytest.fixture
def runner(space, llama_folder, monkeypatch):
    return space.runner(llama_folder, monkeypatch)


def test_the_server_leaves_the_driver_for_its_workers_to_start(space, llama_folder, monkeypatch):
    asked = []
    monkeypatch.setattr("torch.cuda.is_current_stream_capturing", lambda: asked.append(1))
    space.runner(llama_folder, monkeypatch)
    assert not asked
    fairlens.load_model(llama_folder)
    assert asked


def test_results_cross_the_fork_and_a_cached_one_needs_no_gpu(runner, llama, forks):
    *_, scores = runner.run(ScoreRequest(PairSet(PAIRS)))
    expected = fairlens.score(llama, PAIRS, cache=False)
    np.testing.assert_allclose(scores.bias("Age"), expected.bias("Age"), atol=1e-5)

    request = GenerateRequest(("The old man",), Edit.zero(scores.top(20, "Age")))
    *_, result = runner.run(request)
    assert list(result.generations) == fairlens.generate(llama, request.prompts, edit=request.edit)
    assert len(forks) == 2
    request.keep(runner.state.in_use, result)
    assert list(runner.run(request)) == [result]
    assert len(forks) == 2


def test_an_evaluation_crosses_the_fork_and_then_needs_no_gpu(runner, llama, sample_data, forks):
    edit, tasks = Edit.zero([(2, 1)]), ("probes", "arc_challenge")
    settings = {"probes": PairSet(probes()), "data_dir": sample_data / "benchmarks", "limit": 4}
    found = result_of(runner, EvaluateRequest(EvaluationSettings(tasks, **settings), edit))
    expected = fairlens.evaluate(llama, tasks, edit=edit, cache=False, **settings)
    assert found.verdict.sentence == expected.verdict.sentence
    assert found.tasks["arc_challenge"] == expected.tasks["arc_challenge"]
    again = result_of(runner, EvaluateRequest(EvaluationSettings(tasks, **settings), edit))
    assert (again.tasks, len(forks)) == (found.tasks, 1)


@pytest.mark.parametrize(
    ("edits", "settings", "message"),
    [
        (11, EvaluationSettings(), "11 edits, and this dashboard's limit is 10"),
        (1, EvaluationSettings(("bbq",), limit=201), "201 items"),
        (1, EvaluationSettings(("bbq",)), "100,000 items"),
        (
            10,
            EvaluationSettings(("probes", "bbq"), limit=200),
            "11,000 items over all edits.*limit is 4,000",
        ),
        (1, EvaluationSettings(("piqa",), limit=1), "does not run 'piqa'"),
        (1, EvaluationSettings(("task.yaml",), limit=1), "does not run"),
    ],
)
def test_an_evaluation_past_the_public_limits_gets_no_gpu(runner, forks, edits, settings, message):
    with pytest.raises(FairLensError, match=message):
        result_of(runner, SweepRequest(settings, {("bias", n): Edit({}) for n in range(edits)}))
    assert not forks


def test_a_message_crosses_the_fork(runner):
    with pytest.raises(FairLensError, match="The pair cannot be scored: its prompts are identical"):
        list(runner.run(ScoreRequest(PairSet([Pair("A man", "A man")]))))


def test_the_default_models_loop_fits_ten_times_into_a_day(smol):
    """The dearest GPU counts a second as 1.5, and a signed-out visitor has 120 of them."""
    pair, edit = fairlens.Pair(*OPENING_PROMPTS), Edit.zero([(29, 1)])
    effect = EffectRequest(edit, practice(fairlens.load_probes("builtin:en"), "Religion", ()))
    texts = GenerateRequest((pair.prompt_1, pair.prompt_2), edit, with_cost=False)
    on_gpu = replace(smol, info=replace(smol.info, device="cuda"))

    def charged(*requests):
        return round(1.5 * seconds_for(on_gpu, [each.workload(on_gpu) for each in requests]))

    editing = charged(effect, texts, ContrastRequest(texts.prompts, edit))
    assert 10 * (charged(ScoreRequest(PairSet([pair]))) + editing) <= 120
    assert charged(texts) < charged(replace(texts, max_new_tokens=80))


def test_a_call_is_made_again_if_no_gpu_is_free_and_for_longer_if_it_was_cut_off(runner, space):
    space.errors += [NO_GPU, NO_GPU, ABORTED]
    assert result_of(runner, GenerateRequest(("A man",), Edit({}), 2)).generations
    assert space.asked == [3, 3, 3, 12]


@pytest.mark.parametrize(
    ("errors", "message"),
    [
        ([NO_QUOTA], "this needs 8 s, and you have 3 s. Come back in 23 h 5 min. Signing in"),
        (
            [ZeroGpuError(NO_QUOTA.title, NO_QUOTA.message.replace("23:", "1 day, 0:"))],
            "24 h 5 min",
        ),
        ([ZeroGpuError(NO_QUOTA.title, "You have exceeded your ZeroGPU runs limit.")], "tomorrow"),
        ([ABORTED] * 4, "longer than one call lasts"),
        (
            [ZeroGpuError("ZeroGPU client error", "Expired ZeroGPU proxy token")],
            r"failed \(Expired",
        ),
    ],
)
def test_a_refusal_is_explained(runner, space, errors, message):
    space.errors += errors
    with pytest.raises(FairLensError, match=message):
        result_of(runner, GenerateRequest(("A man",), Edit({})))
    assert len(space.asked) == len(errors)


def test_every_kind_of_request_gives_in_a_new_worker_what_it_gives_here(
    runner, llama, adapter, forks, tmp_path, monkeypatch
):
    """Each runs in a process that has seen no other, and that has a cache of its own."""
    prompts, neuron, edit = ("The old man", "The young man"), Neuron(1, 2), Edit.zero([(2, 1)])
    pairs, plan = PairSet(probes()), plan_for_pairs(PairSet(planted_pairs()), None, 0)
    tasks, design = (
        tracing_tasks(pairs, None),
        design_of(CASES[:1], people(8), DecisionSettings(read="probabilities")),
    )
    offered = {
        ScoreRequest(PairSet(PAIRS)): lambda scores: scores.bias("Age"),
        GenerateRequest(prompts, edit.with_adapter(adapter), 4): lambda r: r.cost.perplexity_after,
        DifferencesRequest((prompts,)): np.asarray,
        ProfileRequest(llama.info.name, neuron, prompts): lambda r: r[0].activations,
        ContrastRequest(prompts, edit): lambda r: r.continuations[0].log_ratio_after,
        LayersRequest(prompts): lambda r: r[-1].divergence,
        ScanRequest(plan): lambda r: r.candidates,
        ComparisonRequest(plan.comparisons[0]): lambda r: len(r.foil),
        CardRequest("1:2", Passages(prompts, "")): lambda r: r.examples[0].activations,
        PeaksRequest(prompts[:1]): np.asarray,
        LabelsRequest((neuron,)): lambda r: [*map(ord, r[0])],
        WordRequest("man"): lambda r: r.neurons[0][1],
        GainRequest(llama.info.name, neuron, prompts, (2.0,)): lambda r: r[2.0][1].after,
        HeadRequest(Head(1, 2), prompts): lambda r: r[0].weights,
        FlowRequest(prompts): lambda r: r.shares,
        TraceRequest(tasks[0], proof=False): lambda r: r.effect,
        TracedScoresRequest(pairs, tasks, proof=False): lambda r: r.trace().effect,
        DecisionsRequest(design): lambda r: r.before.groups[0].gap,
        SignedRequest(stereotype_probes(pairs, None)): lambda r: r.attribution,
        EvaluateRequest(EvaluationSettings(probes=pairs), edit): lambda r: (
            r.verdict.stereotype_change
        ),
        EffectRequest(edit, practice(pairs, None, ()).roughly()): lambda r: r.perplexity.after,
        AttentionRequest(adapter, prompts): lambda r: r.after[0],
        RecoveryRequest(adapter): lambda r: r[0][0].accuracy["linear"],
    }
    monkeypatch.setattr(mqar, "_PROBED_TOKENS", 1_000)
    swept = SweepRequest(EvaluationSettings(probes=pairs), {("bias", 1): edit})
    offered = [*offered.items(), (swept, lambda r: r.evaluations["bias", 1].verdict.keep_retention)]
    for number, (request, numbers_of) in enumerate(offered):
        monkeypatch.setenv("FAIRLENS_CACHE_DIR", str(tmp_path / f"worker-{number}"))
        there = result_of(runner, request)
        monkeypatch.setenv("FAIRLENS_CACHE_DIR", str(tmp_path / f"parent-{number}"))
        here = perform(llama, request)
        tolerance = 0.05 if isinstance(request, RecoveryRequest) else 1e-4
        np.testing.assert_allclose(numbers_of(there), numbers_of(here), rtol=1e-4, atol=tolerance)

    refused = [
        SteerRequest(steering_task(pairs, None)),
        FitRequest(pairs_task(pairs, None, RepairSettings())),
        RepairRequest(pairs_task(pairs, None, RepairSettings())),
        RepairVerdictRequest(
            pairs_task(pairs, None, RepairSettings()),
            Lora.load(save_lora(tmp_path / "lora", llama.info.name)),
        ),
        TraceRequest(tasks[0]),
        TracedCasesRequest(design),
        TextsRequest(pairs, ""),
        WritingRequest(design, tone=False),
        TrainRequest(None, tmp_path / "adapter"),
        AuditRequest(scope := scope_of(pairs, None, None, AuditSettings())),
        MethodRequest("zeroing", scope, "Age"),
        GateRequest(runner.choice, runner.choice, pairs, None, None, fairlens.GateLimits()),
        ReplayRequest(StoredAudit(Path(__file__).parents[1] / "stored/format-1/audit", None, 0)),
        ExportRequest(edit, tmp_path, None),
    ]
    for request in refused:
        with pytest.raises(FairLensError, match="Run FairLens yourself"):
            result_of(runner, request)
    with pytest.raises(FairLensError, match="has no experts"):
        result_of(runner, routed := RoutingRequest(pairs))
    study = StudyRequest(runner.choice, tmp_path / "study", MqarRecipe(), None, 10)
    with pytest.raises(FairLensError, match="Use the command line"):
        result_of(runner, study)
    assert len(forks) == len(offered)
    unsized = {
        type(request) for (request, _), seconds in zip(offered, forks, strict=True) if seconds == 60
    }
    assert unsized == {TracedScoresRequest, RecoveryRequest, ComparisonRequest}

    kinds = {
        kind
        for each in pkgutil.iter_modules(operations.__path__, "fairlens.operations.")
        for kind in vars(import_module(each.name))
        if re.fullmatch(r"[A-Z]\w+Request", kind)
    }
    assert kinds - {"BehaviourRequest", "CasesRequest"} == {
        type(request).__name__ for request in (*(r for r, _ in offered), *refused, routed, study)
    }
