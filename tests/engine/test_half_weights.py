import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import fairlens
from fairlens import Edit
from fairlens.engine.decoding import DecodingRow, decode
from fairlens.operations.score import ScoreRequest
from tests import plain
from tests.jobs.holding import eventually, result_of, started
from tests.tiny import PAIRS, save_tiny

pytestmark = pytest.mark.skipif(
    "fbgemm" not in torch.backends.quantized.supported_engines, reason="needs an x86 processor"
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
    assert not model.memory.halves
    require_plain_texts(model)
    linear = {each for each in model.network.modules() if isinstance(each, torch.nn.Linear)}
    assert linear - {*model.memory.halves} == {model.network.model.layers[1].mlp.up_proj}
    assert not any("forward" in vars(each) for each in linear)


@pytest.mark.parametrize("kernel", [None, lambda values, _: values[..., :1]], ids=["gone", "wrong"])
def test_a_kernel_that_is_gone_or_wrong_is_not_used(folder, monkeypatch, kernel):
    def gone(*_):
        raise RuntimeError("Didn't find engine for operation")

    monkeypatch.setattr(torch.ops.quantized, "linear_dynamic_fp16", kernel or gone)
    require_plain_texts(model := fairlens.load_model(folder, device="cpu"))
    assert model.memory.halves == {}


def test_the_first_token_waits_for_no_copy(folder):
    model = fairlens.load_model(folder, device="cpu")
    copies = [len(model.memory.halves) for _ in decode(model, [DecodingRow((0, 5, 6), EDIT, 3)])]
    assert 0 == copies[0] < copies[1] < copies[2]


def test_a_server_copies_once_it_has_loaded_and_scores_as_the_library_does(folder, monkeypatch):
    runner, calls = started(folder), []
    eventually(lambda: runner._model.memory.uncopied == [])
    kernel = torch.ops.quantized.linear_dynamic_fp16
    monkeypatch.setattr(
        torch.ops.quantized, "linear_dynamic_fp16", lambda *given: calls.append(1) or kernel(*given)
    )
    expected = fairlens.score(fairlens.load_model(folder, device="cpu"), PAIRS, cache=False)
    found = result_of(runner, ScoreRequest(fairlens.PairSet(PAIRS), cache=False))
    assert calls
    np.testing.assert_allclose(found.bias("Age"), expected.bias("Age"), atol=1e-5)
