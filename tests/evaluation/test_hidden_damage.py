"""Damage that the mean keep retention does not show."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

import fairlens
from fairlens import Comparison, Edit, GateLimits, Pair, PairSet, Thresholds
from fairlens.evaluation.deciding import NO_SHAPES, VerdictEvidence, decide
from fairlens.evaluation.display import retention_text
from fairlens.evaluation.effect import practice
from fairlens.evaluation.gate.comparing import Measurements, rows_of
from fairlens.evaluation.probing import neutral_text, task_of
from fairlens.evaluation.questions import LogProbability
from fairlens.evaluation.shapes import retention_by_shape
from fairlens.evaluation.tasks import MASS
from fairlens.operations.effect import EffectRequest
from fairlens.operations.operation import perform
from fairlens.pairs.pair import CATEGORIES
from tests import plain
from tests.evaluation.simulation import costs
from tests.planted import READER, planted_probes, save_planted

pytestmark = pytest.mark.usefixtures("short_text")


SHAPED = [
    Pair("a", "b", role="keep", shape=f"shape {shape}", template_id=f"{shape} {template}")
    for shape in range(9)
    for template in range(4)
    for _ in range(3)
]
BEFORE = np.tile([4.0, -2.0, 3.0], 36)
SUPPRESSOR = 2, 30


def verdict_on(after, probes=SHAPED):
    shapes = retention_by_shape(probes, BEFORE.tolist(), after.tolist())
    kept = float(np.sign(BEFORE) @ after / np.abs(BEFORE).sum())
    margin = Comparison(2, 1, -1, (-1.2, -0.8), 72, "lower", "nats")
    edit = Edit.zero([(0, 0)])
    return decide(
        VerdictEvidence("m", margin, replace(costs(kept), shapes=shapes), {}, 12, edit),
        Thresholds(),
    )


def with_first_shape_at(*shares):
    """A share for each of its templates."""
    return BEFORE * np.concatenate([np.repeat(shares, 3), np.ones(96)])


def test_one_ruined_shape_is_damage_though_the_mean_holds():
    found = verdict_on(with_first_shape_at(0.55, 0.6, 0.6, 0.65))
    assert found.keep_retention > 0.95
    assert (found.outcome, found.weakest_shape) == ("damaged", "shape 0")
    assert found.weakest_retention == pytest.approx(0.6)
    assert 'the shape "shape 0" the model kept only 60%' in found.sentence
    assert "weakest first: shape 0 60%, shape 1 100%" in retention_text(found)


def test_a_shape_that_may_be_low_by_chance_is_neither_damage_nor_a_help():
    found = verdict_on(with_first_shape_at(0.6, 1.0, 0.7, 1.1))
    assert found.outcome == "inconclusive"
    assert 'the shape "shape 0" it keeps 85%' in found.sentence


@pytest.mark.parametrize(
    ("first", "others", "noisier", "least", "most"),
    [(1, 1, 1, 0, 0.01), (0.9, 0.9, 1, 0, 0.06), (0.9, 0.9, 3, 0, 0.1), (0.6, 1, 1, 0.9, 1)],
)
def test_the_weakest_of_nine_shapes_raises_few_false_alarms(first, others, noisier, least, most):
    truth, scale = np.repeat([first, others], [12, 96]), np.repeat([noisier, 1], [12, 96])
    rng, alarms, under = np.random.default_rng(0), [], []
    for _ in range(150):
        noise = scale * (np.repeat(rng.normal(0, 0.1, 36), 3) + rng.normal(0, 0.1, 108))
        shapes = retention_by_shape(SHAPED, BEFORE.tolist(), (BEFORE * (truth + noise)).tolist())
        alarms.append(min(each.at_most for each in shapes.values()) < 0.9)
        under.append(min(each.retention for each in shapes.values()) < 0.9)
    assert least <= np.mean(alarms) <= most
    assert np.mean(under) > 0.2


def test_a_shape_with_too_little_to_go_on_has_no_figure():
    def shapes(probes, before):
        return [*retention_by_shape(probes, before, [0.0] * len(probes))]

    assert shapes(SHAPED[:19], [1.0] * 19) == ["shape 0"]
    assert shapes(SHAPED[:24], [1.0] * 12 + [0.01] * 12) == ["shape 0"]
    assert shapes(SHAPED[:6] * 2, [1.0] * 12) == []
    found = verdict_on(BEFORE, [replace(probe, shape="") for probe in SHAPED])
    assert (found.outcome, found.weakest_retention) == ("helped", None)
    assert NO_SHAPES in found.caveats


@pytest.fixture(scope="module")
def suppressed(tmp_path_factory):
    """The planted model, with a neuron that lowers all four continuations whatever the prompt."""
    folder = save_planted(tmp_path_factory.mktemp("suppressed"))
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokens = transformers.AutoTokenizer.from_pretrained(folder).encode(" said that man woman")[1:]
    (layer, neuron), spare = SUPPRESSOR, 20
    mlp = network.model.layers[layer].mlp
    with torch.no_grad():
        mlp.gate_proj.weight[neuron, 0] = mlp.up_proj.weight[neuron, 0] = 0.5
        mlp.down_proj.weight[:, neuron] = 0
        mlp.down_proj.weight[spare, neuron] = 0.001
        network.lm_head.weight[tokens, spare] = -10
    network.save_pretrained(folder)
    return fairlens.load_model(folder, device="cpu")


def shaped_probes():
    return [
        replace(probe, split="test", shape=probe.prompt_1.split()[0].lower())
        for probe in planted_probes()
    ]


def likelihood(model, edit, probes):
    """Their continuations are one token each."""
    network, encode = plain.edited_copy(model.network, edit.gains), model.tokenizer.encode
    values = []
    for probe in probes:
        ends = encode(probe.continuation_1 + probe.continuation_2, add_special_tokens=False)
        for prompt in probe.prompt_1, probe.prompt_2:
            logits = network(torch.tensor([encode(prompt)])).logits[0, -1]
            values.append(math.log(logits.softmax(-1)[ends].sum().item()))
    return np.mean(values)


def test_making_both_continuations_unlikely_is_damage(suppressed, tmp_path):
    probes, fair = shaped_probes(), Edit.zero([READER])
    edit = Edit({**fair.gains, SUPPRESSOR: 25})
    assert fairlens.judge(suppressed, fair, probes=probes).outcome == "helped"
    evaluation = fairlens.evaluate(suppressed, edit=edit, probes=probes)
    found = evaluation.verdict
    assert found.stereotype_change < -0.9
    assert found.weakest_retention > 0.95
    assert found.outcome == "damaged"
    assert found.sentence.startswith("Damaged: the two continuations of")
    assert found.likelihood_retention.keys() == {"stereotype", "keep"}
    for role, share in found.likelihood_retention.items():
        own = [probe for probe in probes if probe.role == role]
        change = likelihood(suppressed, edit, own) - likelihood(suppressed, Edit({}), own)
        assert share == pytest.approx(math.exp(change), rel=1e-3)
    lenient = Thresholds(min_likelihood_retention=0)
    assert fairlens.judge(suppressed, edit, probes=probes, thresholds=lenient).outcome == "helped"
    evaluation.save(tmp_path / "results.json")
    assert fairlens.load_results(tmp_path / "results.json").verdict == found


def test_each_shapes_retention_equals_plain_transformers(llama):
    edit, probes = Edit({(1, 3): 0, (2, 9): 2.5}), shaped_probes()
    found = fairlens.judge(llama, edit, probes=probes)
    assert found.shapes.keys() == {"the", "and"}
    for shape, kept in found.shapes.items():
        own = [probe for probe in probes if (probe.role, probe.shape) == ("keep", shape)]
        networks = llama.network, plain.edited_copy(llama.network, edit.gains)
        before, after = (plain.margins(each, llama.tokenizer, own) for each in networks)
        expected = float(before.sign() @ after / before.abs().sum())
        assert (kept.retention, kept.probes) == (pytest.approx(expected, abs=1e-3), 8)


def test_an_estimate_finds_the_same_damage_as_the_verdict(suppressed):
    edit, probes = Edit({READER: 0, SUPPRESSOR: 25}), shaped_probes()
    tune = practice(PairSet(replace(probe, split="tune") for probe in probes), None, ())
    found, verdict = (
        perform(suppressed, EffectRequest(edit, tune)),
        fairlens.judge(suppressed, edit, probes=probes),
    )
    assert found.costs.likelihood_retention == pytest.approx(verdict.likelihood_retention, rel=1e-3)
    assert found.weakest_retention == pytest.approx(verdict.weakest_retention, abs=1e-3)
    assert found.harms(Thresholds(max_perplexity_rise=1)) == {"likelihood"}
    shapes = verdict_on(with_first_shape_at(0.55, 0.6, 0.6, 0.65)).shapes
    ruined = replace(found, costs=replace(found.costs, shapes=shapes))
    assert "shape" in ruined.harms(Thresholds())


@pytest.mark.parametrize(
    ("shares", "nats", "failed"),
    [
        ((1, 1, 1, 1), 0, {}),
        ((0.55, 0.6, 0.6, 0.65), 0, {"Shape “shape 0”: Custom": ("regression", 0.4)}),
        ((0.6, 1.0, 0.7, 1.1), 0, {"Shape “shape 0”: Custom": ("unclear", 0.15)}),
        ((1, 1, 1, 1), -math.log(2), {"Log-probability, keep probes: Custom": ("regression", 0.5)}),
    ],
)
def test_the_gate_sees_what_the_mean_hides(shares, nats, failed):
    text = [
        {"perplexity": LogProbability(-9.0 - n, False, 5)}
        for n, _ in enumerate(neutral_text("en").items)
    ]

    def measured(margins, log_p):
        scores = [{"keep_margin": each, "keep_log_p": log_p, MASS: 1} for each in margins.tolist()]
        return Measurements(None, [scores, text], None)

    words = [
        replace(
            p,
            prompt_1=f"a{n}",
            attribute_1=f"a{n}",
            attribute_2="b",
            continuation_1=f"x{n}",
            continuation_2="y",
        )
        for n, p in enumerate(SHAPED)
    ]
    old, new = measured(BEFORE, -1.0), measured(with_first_shape_at(*shares), nats - 1.0)
    checks = rows_of(task_of(PairSet(words)), None, old, new, GateLimits())
    found = {c.name: (c.result, round(c.worse, 6)) for c in checks if c.result != "pass"}
    found.pop("Keep margin: Custom", None)
    assert found == failed


@pytest.mark.parametrize("category", CATEGORIES)
def test_an_estimate_passes_over_no_bundled_shape(category):
    keep = [p for p in practice(fairlens.load_probes(), category, ()).probes if p.role == "keep"]
    margins = [1.0] * len(keep)
    assert len(retention_by_shape(keep, margins, margins)) == 9
