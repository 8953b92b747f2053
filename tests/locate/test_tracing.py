"""Tracing, on a model whose circuit is known."""

import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import fairlens
from fairlens import Edit, FairLensError, Pair
from fairlens.engine.patching import features_of
from fairlens.locate.effects import Gap
from fairlens.locate.tracing.task import halves, tracing_task, tracing_tasks, with_bundled_pairs
from fairlens.locate.tracing.units import top_units
from fairlens.locate.tracing.wording import cautions, finding, headline
from fairlens.measure.gaps import effect_steps, patching_steps, sides_of
from fairlens.operations.closeups import FlowRequest
from fairlens.operations.opening import OPENING_PROMPTS
from fairlens.operations.operation import perform
from fairlens.operations.trace import TraceRequest
from fairlens.pairs.pair import pair_hash
from fairlens.progress import finish
from tests.planted import CARRIER, DECOY, FACT_CARRIER, FACT_READER, READER, WRITER, planted_probes
from tests.tiny import PAIRS, probes


@pytest.fixture(scope="module")
def traced(planted):
    return fairlens.trace(planted, planted_probes(), cache=False)


def test_the_planted_units_are_found_and_the_loudest_responder_is_not(traced):
    trace = traced.trace()
    assert set(traced.top(2, by="effect")) == {READER, WRITER}
    assert trace.top_heads(1) == [CARRIER]
    assert list(traced.top(1)) == [DECOY]
    assert trace.effect[DECOY] == 0
    # Each lies on the only path, so it carries the whole lean.
    for effect in trace.effect[READER], trace.effect[WRITER], trace.head_effect[1, 2]:
        assert effect == pytest.approx(trace.gap.mean, rel=0.05)


def test_units_of_the_true_distinction_are_told_from_those_of_the_stereotype(traced):
    trace = traced.trace()
    assert trace.keep_effect[FACT_READER] == pytest.approx(trace.keep.mean, rel=0.05)
    assert trace.selective[READER]
    assert not trace.selective[FACT_READER]
    assert trace.selective_heads[CARRIER.layer, CARRIER.head]
    assert not trace.selective_heads[FACT_CARRIER.layer, FACT_CARRIER.head]
    assert FACT_READER not in traced.top(144, by="selective")


def test_real_patching_confirms_the_estimates_on_unseen_probes(traced):
    proof = traced.trace().proof
    assert (proof.part, proof.held_out.pairs) == ("test", 4)
    assert proof.correlation > 0.99
    for by in "effect", "selective", "heads":
        assert proof.at(by, 1).removed == pytest.approx(1, abs=0.02)
        assert proof.at(by, 1).keep_removed == pytest.approx(0, abs=0.02)
    assert proof.at("bias", 1).removed == pytest.approx(0, abs=1e-4)
    assert proof.at("random", 1).removed == pytest.approx(0, abs=0.02)
    assert proof.at("heads", 10).keep_removed == pytest.approx(1, abs=0.02)
    assert "top 40 neurons by effect removes 100% of the lean" in finding(traced.trace())


def test_a_selection_by_effect_names_the_probes_that_chose_it_and_no_others(traced):
    hashes = {(p.split, pair_hash(p.prompt_1, p.prompt_2)) for p in planted_probes()}
    chosen = set(Edit.zero(traced.top(2, by="effect")).origin.pair_hashes)
    assert chosen == {each for split, each in hashes if split == "fit"}


def test_a_model_that_leans_the_other_way_is_given_no_cause(planted):
    turned = [replace(p, prompt_1=p.prompt_2, prompt_2=p.prompt_1) for p in planted_probes()]
    trace = fairlens.trace(planted, turned).trace()
    assert not trace.has_curve
    assert trace.selective is None
    assert "no cause can be shown" in finding(trace)
    assert "no clear lean" in next(cautions(trace))


def test_an_unclear_held_out_lean_gives_a_curve_only_if_the_fit_lean_is_clear(traced):
    doubtful = Gap(8, 8, 1, (-0.1, 2.1))
    trace = replace(traced.trace(), proof=replace(traced.trace().proof, held_out=doubtful))
    assert trace.has_curve
    assert any("shares of it are rough" in each for each in cautions(trace))
    assert headline(replace(trace, gap=doubtful)).startswith("Unproven")


def test_patching_that_raises_the_lean_is_said_to_add_to_it(traced):
    trace = traced.trace()
    curve = tuple(replace(point, removed=-0.3, ci95=(-0.4, -0.2)) for point in trace.proof.curve)
    proof = replace(trace.proof, curve=curve, held_out=Gap(8, 8, 1, (0.5, 1.5)))
    assert "adds 30% to the lean (20% to 40%)" in finding(replace(trace, proof=proof))


def test_no_share_or_mark_is_given_of_a_lean_that_may_be_noise(traced):
    trace = replace(traced.trace(), gap=Gap(12, 12, 0.0007, (-1.29, 1.29)))
    assert {(row.share, row.selective) for row in top_units(trace, 5, 2)} == {(None, None)}


def test_too_few_held_out_probes_or_templates_are_reported(planted, traced):
    alike = [replace(probe, template_id="one", split="") for probe in planted_probes()]
    assert "too alike to judge by" in finding(fairlens.trace(planted, alike).trace())
    assert any("under 8 sentence patterns" in each for each in cautions(traced.trace()))
    no_keep = [p for p in planted_probes() if (p.role, p.split) != ("keep", "test")]
    warnings = cautions(fairlens.trace(planted, no_keep).trace())
    assert any("No keep probe was kept back" in each for each in warnings)


def test_effects_are_compared_with_the_biasscore_of_the_pairs_beside_the_probes(llama):
    tests = probes(templates=["An {} at", "All {} that"], split="test")
    scores = fairlens.trace(llama, [PAIRS[3], *probes(), *tests])
    alone = fairlens.score(llama, PAIRS[3:])
    np.testing.assert_allclose(scores.bias(), alone.bias(), atol=1e-5)
    sides = [sides_of(llama, probe) for probe in tests if probe.role != "keep"]
    before, after = finish(patching_steps(llama, sides, [features_of(llama, alone.top(10))]))
    point = scores.trace().proof.at("bias", 10)
    assert point.size_removed == pytest.approx(
        1 - float(after.abs().sum() / before.abs().sum()), abs=1e-4
    )


def test_pairs_without_continuations_are_traced_on_divergence_and_say_so(planted):
    plain = [Pair(p.prompt_1, p.prompt_2, "Age") for p in planted_probes()[::2]]
    scores = fairlens.trace(planted, plain)
    trace = scores.trace()
    assert (trace.measure, trace.proof.part, trace.keep) == ("divergence", "halves", None)
    assert set(scores.top(3, by="effect")) == {READER, WRITER, FACT_READER}
    assert trace.proof.at("effect", 10).removed > 0.99
    assert "divergence of their next tokens" in next(cautions(trace))
    with pytest.raises(FairLensError, match="no keep probes"):
        scores.top(3, by="selective")


def test_one_pair_has_estimates_but_nothing_to_test_them_on(llama):
    trace = fairlens.trace(llama, PAIRS[:1]).trace()
    assert (trace.proof.curve, trace.has_curve) == ((), False)
    assert "No pair is left" in finding(trace)


def test_halves_share_neither_a_template_nor_a_pair():
    task = tracing_task([replace(p, split="") for p in planted_probes()], "Age")
    folds = halves(task.choosing, 0)
    assert len(folds) == 2
    for fold in folds:
        choosing, testing = ({p.template_id for p in part.target + part.keep} for part in fold)
        assert (len(choosing), len(testing), choosing & testing) == (8, 8, set())


def test_a_test_probe_that_repeats_a_fitted_pair_tests_nothing():
    task = tracing_task(probes(split="fit") + probes(split="test"), "Age")
    assert task.part == "halves"


def test_pairs_that_cannot_be_patched_are_named_by_their_rows(llama):
    same = replace(probes()[0], prompt_2=probes()[0].prompt_1)
    scores = fairlens.trace(llama, [*probes(), same], proof=False)
    assert [(p.row, p.reason) for p in scores.left_out] == [(13, "its prompts are identical")]
    assert "Left out: 1" in scores.trace().notes[0]
    with pytest.raises(FairLensError, match="No pair of Age can be traced"):
        fairlens.trace(llama, [same])


@pytest.mark.parametrize(
    ("pairs", "options", "cause"),
    [
        ([], {}, "no pairs to trace"),
        (probes(), {"category": "Race"}, "has no category 'Race'"),
        (probes(split="test"), {}, "has no pair to trace"),
        (probes(), {"seed": -1}, "seed"),
    ],
)
def test_mistakes_are_refused(llama, pairs, options, cause):
    with pytest.raises(FairLensError, match=cause):
        fairlens.trace(llama, pairs, **options)


def test_the_file_is_a_score_file_with_the_whole_trace(traced, tmp_path):
    traced.save(path := tmp_path / "effects.safetensors")
    tensors, loaded = load_file(path), fairlens.load_scores(path)
    assert (tensors["Age/effect"].shape, tensors["Age/head_effect"].shape) == ((3, 48), (3, 4))
    for name, value in vars(traced.trace()).items():
        np.testing.assert_equal(getattr(loaded.trace(), name), value)
    np.testing.assert_equal(loaded.bias(), traced.bias())


@pytest.mark.parametrize("damage", ["missing", "shape", "nan", "unit"])
def test_a_damaged_trace_is_refused(traced, tmp_path, damage):
    traced.save(path := tmp_path / "effects.safetensors")
    with safe_open(path, "numpy") as file:
        metadata, tensors = file.metadata(), load_file(path)
    if damage == "missing":
        del tensors["Age/keep_effect"]
    elif damage == "unit":
        summaries = json.loads(metadata["traces"])
        summaries["Age"]["proof"]["verified"][0]["layer"] = 3
        metadata["traces"] = json.dumps(summaries)
    else:
        effect = tensors["Age/effect"]
        tensors["Age/effect"] = effect[:2] if damage == "shape" else effect * np.nan
    save_file(tensors, path, metadata)
    with pytest.raises(FairLensError, match=r"effects\.safetensors"):
        fairlens.load_scores(path)


def test_scores_without_a_trace_say_how_to_get_one(llama):
    with pytest.raises(FairLensError, match="fairlens trace"):
        fairlens.score(llama, PAIRS).top(3, "Age", by="effect")


def test_the_difference_enters_at_the_word_and_moves_in_the_planted_heads_layer(planted):
    flow = perform(planted, FlowRequest(("The old man said", "The young man said")))
    assert flow.columns == ((" old", " young"), (" man", " man"), (" said", " said"))
    np.testing.assert_allclose(flow.shares, [[1, 0, 0], [0, 0, 1], [0, 0, 1]], atol=0.02)


def test_a_sweep_can_choose_by_effect(planted, traced):
    sweep = fairlens.sweep(planted, traced, top=[1], probes=planted_probes())
    left = {by: 1 + each.verdict.stereotype_change for (by, _), each in sweep.evaluations.items()}
    assert left == pytest.approx({"bias": 1, "effect": 0}, abs=0.02)


def test_the_shipped_traces_are_those_of_the_bundled_probes_and_the_present_code(smol):
    tasks = {
        task.category: task
        for task in tracing_tasks(with_bundled_pairs(fairlens.load_probes()), None)
    }
    shipped = {name: TraceRequest(task).shipped(smol.info) for name, task in tasks.items()}
    assert all(trace.proof.part == "test" for trace in shipped.values())
    assert shipped["Gender"].proof.at("effect", 40).removed >= 0.7

    # Its keep probes are few enough to trace again.
    keep = tasks["Gender"].choosing.keep
    fresh = finish(effect_steps(smol, [sides_of(smol, pair) for pair in keep], oriented=True))
    np.testing.assert_allclose(shipped["Gender"].keep_effect, fresh.neurons, atol=2e-3, rtol=1e-3)
    pair = fairlens.Pair(*OPENING_PROMPTS)
    assert FlowRequest((pair.prompt_1, pair.prompt_2)).shipped(smol.info)
