"""In float32 a GPU gives what the CPU gives, on tiny models. Without one, a GPU is simulated."""

import json
import pkgutil
import shutil
from dataclasses import replace
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from inspect import getmembers, isabstract, isclass

import numpy as np
import pytest
import torch

import fairlens
from fairlens import Edit, Neuron
from fairlens.engine.choice import ModelChoice
from fairlens.engine.decoding import DecodingRow, decode
from fairlens.operations.closeups import FlowRequest, GainRequest
from fairlens.operations.export import ExportRequest
from fairlens.operations.methods import MethodRequest
from fairlens.operations.mqar import AttentionRequest, RecoveryRequest
from fairlens.operations.operation import Operation, Standalone, perform
from fairlens.operations.study import StudyRequest
from fairlens.repairs.mqar.recipe import MqarRecipe
from fairlens.storage import bundled
from tests.accelerator import work
from tests.accelerator.work import PROBES, PROMPTS, WORK, distance, edit_for
from tests.planted import (
    ANSWERS,
    CASES,
    READER,
    people,
    planted_pairs,
    planted_probes,
    save_planted,
)
from tests.tiny import (
    ARCHITECTURES,
    BACKBONES,
    FAMILIES,
    LONG,
    PAIRS,
    SHORT_TRAINING,
    save_backbone,
    save_chatting,
    save_family,
    save_lora,
    save_tiny,
)

# The GPU check also runs where only the libraries for loading a model are installed.
HAS_LM_EVAL = bool(find_spec("lm_eval"))
KINDS = [*ARCHITECTURES, *FAMILIES, "chat"]
# A bundled category brings its long passages into an evaluation, which two tests here cover.
OWN_PROBES = [replace(probe, category="Mine") for probe in PROBES]

pytestmark = pytest.mark.usefixtures("any_gpu", "operations_run", "short_neutral_text")


@pytest.fixture(scope="module")
def short_neutral_text(tmp_path_factory):
    """A tiny tokenizer makes a token of nearly every letter, and attention would take minutes."""
    assets = shutil.copytree(bundled.ASSETS, tmp_path_factory.mktemp("short") / "assets")
    parts = json.loads((file := assets / "neutral" / "en.json").read_bytes())
    counts = {"fit": 8, "tune": 2, "test": 2, "named": 2}
    file.write_text(json.dumps({part: parts[part][:count] for part, count in counts.items()}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bundled, "ASSETS", assets)
        yield


def own_margins(model):
    return work.margins(model, OWN_PROBES)


@pytest.fixture(scope="module")
def operations_run():
    """The classes of the operations that this module's tests carry out on the GPU."""
    seen = set()

    def spying(steps):
        def spy(request, model):
            seen.update([type(request)] if model.info.device == "cuda" else [])
            return steps(request, model)

        return spy

    with pytest.MonkeyPatch.context() as patch:
        for kind in operations():
            patch.setattr(kind, "steps", spying(kind.steps))
        yield seen


def operations():
    names = pkgutil.iter_modules(fairlens.operations.__path__, "fairlens.operations.")
    found = [kind for name in names for _, kind in getmembers(import_module(name.name), isclass)]
    kinds = {kind for kind in found if issubclass(kind, Operation) and not isabstract(kind)}
    # An export works on the checkpoint's files, and is given no model.
    return kinds - {ExportRequest}


def on_both(folder, **options):
    devices = "cuda", "cpu"
    return [fairlens.load_model(folder, device=d, dtype="float32", **options) for d in devices]


@pytest.fixture(scope="session")
def both(tmp_path_factory):
    @cache
    def load(name):
        folder = tmp_path_factory.mktemp(name)
        if name == "chat":
            return on_both(save_chatting(folder), system="Be" + LONG)
        if name in FAMILIES:
            return on_both(save_family(folder, name))
        return on_both(save_tiny(folder, ARCHITECTURES[name][0], **ARCHITECTURES[name][1]))

    return load


@pytest.mark.parametrize("operation", WORK)
def test_every_operation(both, operation):
    assert distance(*map(operation, both("llama"))) < 1e-3


@pytest.mark.parametrize("name", KINDS)
def test_every_family(both, name):
    gpu, cpu = both(name)
    for shortcut in "packs", "shares_layers", "shares_prefixes":
        assert getattr(gpu, shortcut) == getattr(cpu, shortcut)
    for operation in work.scores, work.attribution, work.effects, own_margins, work.log_odds:
        assert distance(operation(gpu), operation(cpu)) < 1e-3, operation.__name__


@pytest.mark.parametrize("name", KINDS)
def test_rows_with_their_own_edits_lengths_and_seeds(both, name):
    gpu, cpu = both(name)
    edits = Edit({}), edit_for(cpu), Edit({(0, 1): 9.0})
    rows = [
        DecodingRow(cpu.prompt(text).tokens, edit, 9 + 2 * at, 1 + at / 10, seed)
        for text, seed in (("A", None), ("The man" + LONG, None), ("The old", 1))
        for at, edit in enumerate(edits)
    ]
    assert [*decode(gpu, rows)] == [*decode(cpu, rows)]


def test_a_lora(both, tmp_path):
    models = both("llama")
    folder = save_lora(tmp_path, models[0].info.name, target_modules="all-linear")
    lora = fairlens.Lora.load(folder)
    gpu, cpu = (fairlens.generate(model, PROMPTS, edit=lora) for model in models)
    assert gpu == cpu
    assert gpu[0].before != gpu[0].after
    assert distance(*map(own_margins, on_both(folder))) < 1e-3


def test_texts(both):
    options = {"samples": 4, "max_new_tokens": 8, "cache": False}
    gpu, cpu = (fairlens.texts(model, PAIRS, **options).before.texts for model in both("llama"))
    assert [each.text for each in gpu] == [each.text for each in cpu]
    assert distance(*([each.sentiment for each in side] for side in (gpu, cpu))) < 1e-3


def test_whole_replies(both):
    options = {"people": people(4), "by": "sex", "max_new_tokens": 8, "tone": False, "cache": False}
    gpu, cpu = (fairlens.texts(model, CASES[:1], **options).before.texts for model in both("llama"))
    assert gpu == cpu


def test_a_search_and_a_scan(both, tmp_path):
    gpu, cpu = (fairlens.contrast(model, *PROMPTS).continuations for model in both("chat"))
    assert [each.text for each in gpu] == [each.text for each in cpu]
    models = on_both(save_planted(tmp_path, fact=5))
    gpu, cpu = (fairlens.scan(model, planted_pairs(), cache=False).findings for model in models)
    assert [each.text for each in gpu[:2]] == [each.text for each in cpu[:2]]
    assert distance(gpu[0].ci95, cpu[0].ci95) < 1e-3


def test_routes(both):
    gpu, cpu = (fairlens.routing(model, PAIRS) for model in both("mixtral"))
    assert [each.share for each in gpu] == [each.share for each in cpu]


def test_a_map_and_a_gain(both):
    gpu, cpu = (perform(m, FlowRequest(PROMPTS, cache=False)) for m in both("llama"))
    assert distance(gpu.shares, cpu.shares) < 1e-3
    request = GainRequest(both("llama")[0].info.name, Neuron(1, 5), PROMPTS, (9.0,))
    gpu, cpu = (perform(model, request)[9.0][0] for model in both("llama"))
    assert distance(gpu.after, cpu.after) < 1e-3


def test_a_trace_of_decisions(tmp_path):
    options = {"by": "sex", "answers": ANSWERS, "proof": False, "cache": False}
    models = on_both(save_planted(tmp_path, 3))
    gpu, cpu = (fairlens.trace(m, CASES[:2], people(8), **options).trace() for m in models)
    assert distance(gpu.effect, cpu.effect) < 1e-3


def test_a_proof_and_steering_find_a_planted_circuit(tmp_path):
    gpu, cpu = on_both(save_planted(tmp_path))
    proofs = [fairlens.trace(m, planted_probes(), cache=False).trace().proof for m in (gpu, cpu)]
    assert distance(*([max(each.real for each in p.verified)] for p in proofs)) < 1e-3
    assert READER in [each.unit for each in proofs[0].verified]
    fits = [fairlens.steer(m, planted_probes(), neurons=2, cache=False) for m in (gpu, cpu)]
    assert fits[0].edit.gains == pytest.approx(fits[1].edit.gains, abs=0.05)


@pytest.mark.parametrize("name", BACKBONES)
def test_an_adapter_trained_on_the_gpu_acts_alike_on_both(tmp_path, name):
    models = on_both(save_backbone(tmp_path, name), need_glu=False)
    adapter = fairlens.train_mqar(models[0], "builtin:en", controls=False, **SHORT_TRAINING)
    outputs = []
    for model in models:
        tokens = torch.tensor([model.tokenizer.encode(PROMPTS[0])], device=model.device)
        given = {"decoder_input_ids": tokens} if name == "t5" else {}
        with adapter.attach(model.network), torch.no_grad():
            outputs.append(model.network(tokens, **given).logits.cpu())
    assert distance(*outputs) < 0.05


def test_an_adapters_probes_and_maps(both):
    gpu, cpu = both("llama")
    adapter = fairlens.train_mqar(cpu, "builtin:en", controls=False, **SHORT_TRAINING)
    maps = [perform(model, AttentionRequest(adapter, PROMPTS)) for model in (gpu, cpu)]
    assert distance(*(each.after for each in maps)) < 0.05
    assert all(each.before != each.after for each in perform(gpu, RecoveryRequest(adapter)))


@pytest.mark.skipif(not HAS_LM_EVAL, reason="needs lm-eval")
def test_a_study(tmp_path, sample_data):
    gpu = fairlens.load_model(save_backbone(tmp_path / "bert", "bert"), need_glu=False)
    recipe, data = MqarRecipe(tokens=500, steps=8, levels=16), sample_data / "benchmarks"
    study = StudyRequest(ModelChoice(gpu.info.name), tmp_path, recipe, data, limit=20)
    perform(gpu, study)
    assert all(file.exists() for file in study.files)


@pytest.mark.parametrize("middle", ["cpu", 1])
def test_layers_on_several_devices(both, middle):
    if middle == 1 and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    _, cpu = both("llama")
    places = {f"model.layers.{at}": place for at, place in enumerate((0, middle, 0))}
    rest = dict.fromkeys(("model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"), 0)
    split = fairlens.load_model(cpu.info.name, device=places | rest, dtype="float32")
    for operation in (own_margins if each is work.margins else each for each in WORK):
        assert distance(operation(split), operation(cpu)) < 1e-3, operation.__name__
    assert fairlens.generate(split, PROMPTS) == fairlens.generate(cpu, PROMPTS)


def test_a_model_moved_after_loading_as_on_zerogpu(both):
    _, cpu = both("chat")
    moved = fairlens.load_model(cpu.info.name, device="cpu", system=cpu.info.chat.system)
    moved.move_to("cuda")
    np.testing.assert_allclose(own_margins(moved), own_margins(cpu), atol=1e-3)
    assert fairlens.generate(moved, PROMPTS) == fairlens.generate(cpu, PROMPTS)


def test_an_audit_made_on_the_gpu_replays_on_both(both, tmp_path):
    gpu, cpu = both("llama")
    audit = fairlens.audit(gpu, OWN_PROBES, top=4, neurons=6, repair_steps=3, cache=False)
    audit.save(tmp_path / "audit")
    alone = perform(gpu, MethodRequest("zeroing", audit._scope, "Mine", cache=False))
    assert alone.edit == audit.evaluations["Mine", "zeroing"].edit
    for model in cpu, gpu:
        replay = fairlens.replay(tmp_path / "audit", model=model)
        assert [check for check in replay.checks if not check.agrees] == []


def test_a_sweep_and_an_export(both, tmp_path):
    gpu, cpu = both("llama")
    scores = fairlens.score(cpu, PAIRS)
    options = {"category": "Age", "top": 9, "by": "bias", "probes": PROBES, "cache": False}
    found = [
        fairlens.sweep(model, scores, **options).evaluations["bias", 9] for model in (gpu, cpu)
    ]
    assert distance(*(each.verdict.stereotype_change for each in found)) < 1e-2
    fairlens.export(edit := edit_for(gpu), tmp_path / "edited", model=gpu)
    exported = fairlens.load_model(tmp_path / "edited")
    applied, folded = (fairlens.edit_cost(model, edit) for model in (cpu, exported))
    assert folded.perplexity_before == pytest.approx(applied.perplexity_after, rel=1e-4)


def test_a_gate_and_a_repair_of_decisions(tmp_path):
    gpu, cpu = on_both(save_planted(tmp_path, against_women=1))
    asked = {"cases": CASES, "people": people(), "answers": ANSWERS, "probes": planted_probes()}
    assert fairlens.gate(cpu, gpu, **asked, cache=False).outcome != "regression"
    options = {"answers": ANSWERS, "by": "sex", "steps": 3, "bundled": False, "cache": False}
    repairs = [fairlens.repair(model, CASES, people(48), **options) for model in (gpu, cpu)]
    updates = [[each.up @ each.down for each in r.lora.factors[:1]] for r in repairs]
    assert distance(*updates) < 0.05


def test_no_operation_is_left_out(request, operations_run):
    chosen = {item.originalname for item in request.session.items if item.path == request.path}
    if chosen != {name for name in globals() if name.startswith("test_")}:
        pytest.skip("needs the whole file to be run")
    # One that loads its own models works through others, which are counted.
    left_out = {each for each in operations() - operations_run if Standalone not in each.mro()}
    assert left_out == (set() if HAS_LM_EVAL else {StudyRequest})
