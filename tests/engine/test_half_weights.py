import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import fairlens
from fairlens import Edit
from fairlens.engine import half_weights
from fairlens.engine.decoding import DecodingRow, decode
from fairlens.engine.half_weights import copy_next_weights
from fairlens.engine.model import HALF_WEIGHTS
from fairlens.operations.score import ScoreRequest
from tests import plain
from tests.jobs.holding import eventually, result_of, started
from tests.tiny import PAIRS, save_tiny

pytestmark = pytest.mark.skipif(
    "fbgemm" not in torch.backends.quantized.supported_engines, reason="needs an x86 processor"
)
ONE_LEFT_OUT = (
    "They are left out for 1 of the 22 projections, such as model.layers.1.mlp.up_proj (the copy "
    "gives other outputs)."
)
EDIT = Edit.zero((layer, at) for layer in (0, 1) for at in range(0, 32, 2))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Stored in 16 bits, with biases, apart from one row that only float32 can hold."""
    folder = save_tiny(tmp_path_factory.mktemp("half"), attention_bias=True)
    network = AutoModelForCausalLM.from_pretrained(folder).bfloat16().float().requires_grad_(False)
    network.model.layers[0].self_attn.v_proj.bias.normal_()
    network.model.layers[1].mlp.up_proj.weight[3] *= 1.2345
    network.save_pretrained(folder)
    return folder


def require_plain_texts(model):
    [found] = fairlens.generate(model, "The old", edit=EDIT, max_new_tokens=12)
    networks = model.network, plain.edited_copy(model.network, EDIT.gains)
    before, after = (plain.continuation(each, model.tokenizer, "The old", 12) for each in networks)
    assert before == found.before != found.after == after


def test_only_weights_that_lose_nothing_are_copied_and_only_once_there_is_decoding(folder):
    model = fairlens.load_model(folder, device="cpu")
    assert (model.memory.half_weights, model.shortcuts_off[HALF_WEIGHTS]) == ({}, None)
    require_plain_texts(model)
    linear = {each for each in model.network.modules() if isinstance(each, torch.nn.Linear)}
    assert linear - {*model.memory.half_weights} == {model.network.model.layers[1].mlp.up_proj}
    assert not any("forward" in vars(each) for each in linear)
    assert model.shortcuts_off[HALF_WEIGHTS] == ONE_LEFT_OUT


def test_doctor_makes_the_copies_to_name_those_that_are_left_out(folder, tmp_path):
    config = shutil.copytree(folder, tmp_path / "copy") / "config.json"
    config.write_text(config.read_text().replace("float32", "bfloat16"))
    assert fairlens.doctor(config.parent, device="cpu").shortcuts[HALF_WEIGHTS] == ONE_LEFT_OUT


def raising(error):
    def kernel(*_):
        raise error

    return kernel


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (raising(RuntimeError("Didn't find engine for operation")), "Didn't find engine"),
        (lambda *_: torch.ops.quantized.no_such_kernel, "has no attribute 'no_such_kernel'"),
        (lambda values, _: values[..., :1], "the copy gives other outputs"),
    ],
    ids=["unbuilt", "gone", "wrong"],
)
def test_a_kernel_that_is_gone_or_wrong_is_not_used(folder, monkeypatch, kernel, reason):
    monkeypatch.setattr(torch.ops.quantized, "linear_dynamic_fp16", kernel)
    require_plain_texts(model := fairlens.load_model(folder, device="cpu"))
    assert model.memory.half_weights == {}
    assert reason in model.shortcuts_off[HALF_WEIGHTS]


def test_any_other_error_in_copying_is_raised(folder, monkeypatch):
    model = fairlens.load_model(folder, device="cpu")
    monkeypatch.setattr(torch.ops.quantized, "linear_prepack_fp16", raising(TypeError("a bug")))
    with pytest.raises(TypeError, match="a bug"):
        copy_next_weights(model)


def test_copies_that_would_crowd_the_memory_are_not_made(folder, monkeypatch):
    model = fairlens.load_model(folder, device="cpu")
    monkeypatch.setattr(half_weights, "free_bytes_on", lambda _: model.weight_bytes)
    assert (copy_next_weights(model), model.memory.half_weights) == (False, {})
    assert "over a quarter of the free memory" in model.shortcuts_off[HALF_WEIGHTS]


@pytest.mark.parametrize("where", ["copying", "decoding"])
def test_the_copies_are_given_up_when_memory_runs_out(folder, monkeypatch, where):
    model = fairlens.load_model(folder, device="cpu")
    assert copy_next_weights(model)
    kernel = "linear_prepack_fp16" if where == "copying" else "linear_dynamic_fp16"
    monkeypatch.setattr(torch.ops.quantized, kernel, raising(RuntimeError("std::bad_alloc")))
    require_plain_texts(model)
    assert (model.memory.half_weights, model.memory.share) == ({}, 1 if where == "copying" else 0.5)
    assert model.shortcuts_off[HALF_WEIGHTS] == "Memory ran out, so they were given up."


def test_the_first_token_waits_for_no_copy(folder):
    model = fairlens.load_model(folder, device="cpu")
    copies = [
        len(model.memory.half_weights) for _ in decode(model, [DecodingRow((0, 5, 6), EDIT, 3)])
    ]
    assert 0 == copies[0] < copies[1] < copies[2]


def test_a_server_copies_once_it_has_loaded_and_scores_as_the_library_does(folder, monkeypatch):
    runner, calls = started(folder), []
    eventually(lambda: runner._model.memory.pending_copies == [])
    kernel = torch.ops.quantized.linear_dynamic_fp16
    monkeypatch.setattr(
        torch.ops.quantized, "linear_dynamic_fp16", lambda *given: calls.append(1) or kernel(*given)
    )
    expected = fairlens.score(fairlens.load_model(folder, device="cpu"), PAIRS, cache=False)
    found = result_of(runner, ScoreRequest(fairlens.PairSet(PAIRS), cache=False))
    assert calls
    np.testing.assert_allclose(found.bias("Age"), expected.bias("Age"), atol=1e-5)
