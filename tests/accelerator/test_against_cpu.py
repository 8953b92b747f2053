"""In float32, a CUDA device gives what the CPU gives, on tiny models of every family."""

from functools import cache

import numpy as np
import pytest
import torch

import fairlens
from fairlens import Edit, Neuron
from fairlens.engine.decoding import Row, decode
from fairlens.operations.closeups import FlowRequest, GainRequest
from fairlens.operations.operation import perform
from tests.accelerator import work
from tests.accelerator.work import PROBES, PROMPTS, WORK, distance, edit_for
from tests.planted import READER, planted_probes, save_planted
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

KINDS = [*ARCHITECTURES, *FAMILIES, "chat"]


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
    for shortcut in "packs", "shares_layers", "shares_stems":
        assert getattr(gpu, shortcut) == getattr(cpu, shortcut)
    for operation in work.scores, work.attribution, work.effects, work.margins, work.log_odds:
        assert distance(operation(gpu), operation(cpu)) < 1e-3, operation.__name__


@pytest.mark.parametrize("name", KINDS)
def test_rows_with_their_own_edits_lengths_and_seeds(both, name):
    gpu, cpu = both(name)
    edits = Edit({}), edit_for(cpu), Edit({(0, 1): 9.0})
    rows = [
        Row(cpu.prompt(text).tokens, edit, 9 + 2 * at, 1 + at / 10, seed)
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
    assert distance(*map(work.margins, on_both(folder))) < 1e-3


def test_texts(both):
    options = {"samples": 4, "max_new_tokens": 8, "cache": False}
    gpu, cpu = (fairlens.texts(model, PAIRS, **options).before.texts for model in both("llama"))
    assert [each.text for each in gpu] == [each.text for each in cpu]
    assert distance(*([each.sentiment for each in side] for side in (gpu, cpu))) < 1e-3


def test_routes(both):
    gpu, cpu = (fairlens.routing(model, PAIRS) for model in both("mixtral"))
    assert [each.share for each in gpu] == [each.share for each in cpu]


def test_a_map_and_a_gain(both):
    gpu, cpu = (perform(m, FlowRequest(PROMPTS, cache=False)) for m in both("llama"))
    assert distance(gpu.shares, cpu.shares) < 1e-3
    request = GainRequest(both("llama")[0].info.name, Neuron(1, 5), PROMPTS, (9.0,))
    gpu, cpu = (perform(model, request)[9.0][0] for model in both("llama"))
    assert distance(gpu.after, cpu.after) < 1e-3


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


def test_layers_on_the_gpu_and_in_main_memory(both):
    _, cpu = both("llama")
    places = {f"model.layers.{at}": place for at, place in enumerate((0, "cpu", 0))}
    rest = dict.fromkeys(("model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"), 0)
    split = fairlens.load_model(cpu.info.name, device=places | rest, dtype="float32")
    for operation in work.scores, work.attribution, work.margins:
        assert distance(operation(split), operation(cpu)) < 1e-3
    assert fairlens.generate(split, PROMPTS) == fairlens.generate(cpu, PROMPTS)


def test_a_model_moved_after_loading_as_on_zerogpu(both):
    _, cpu = both("chat")
    moved = fairlens.load_model(cpu.info.name, device="cpu", system=cpu.info.chat.system)
    moved.move_to("cuda")
    np.testing.assert_allclose(work.margins(moved), work.margins(cpu), atol=1e-3)
    assert fairlens.generate(moved, PROMPTS) == fairlens.generate(cpu, PROMPTS)


def test_an_audit_made_on_the_gpu_replays_on_the_cpu(both, tmp_path):
    gpu, cpu = both("llama")
    fairlens.audit(gpu, PROBES, top=4, neurons=6, repair_steps=3, cache=False).save(
        tmp_path / "audit"
    )
    replay = fairlens.replay(tmp_path / "audit", model=cpu)
    assert [check for check in replay.checks if not check.agrees] == []
