"""Weights that stay in 16 bits give what plain transformers gives in float32."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import fairlens
from fairlens import FairLensError
from fairlens.engine import devices, shortcuts
from fairlens.engine.model import HALF_WEIGHTS
from tests.accelerator.work import WORK, distance
from tests.tiny import ARCHITECTURES, FAMILIES, save_family, save_tiny

TOKENS = torch.arange(3, 20)[None]


def in_16_bits(folder, dtype=torch.bfloat16):
    AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).save_pretrained(folder / "half")
    for file in folder.glob("tokenizer*"):
        shutil.copy(file, folder / "half")
    return folder / "half"


def plain_logits(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(TOKENS).logits


@pytest.fixture
def folder(tmp_path):
    return in_16_bits(save_tiny(tmp_path))


@pytest.mark.parametrize(
    "name", [*ARCHITECTURES, *(name for name in FAMILIES if name != "mistral3")]
)
def test_each_architecture_has_the_very_logits_of_float32(tmp_path, name):
    kind, settings = ARCHITECTURES.get(name, (None, {}))
    saved = save_tiny(tmp_path, kind, **settings) if kind else save_family(tmp_path, name)
    model = fairlens.load_model(folder := in_16_bits(saved), device="cpu")
    assert model.info.dtype == "float32"
    assert torch.equal(model.network(TOKENS).logits, plain_logits(folder))


@pytest.fixture(scope="module")
def halved_and_plain(tmp_path_factory):
    """The first has every shortcut of a large model."""
    folder = in_16_bits(save_tiny(tmp_path_factory.mktemp("halved")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shortcuts, "_LEAST_WEIGHTS", 0)
        halved = fairlens.load_model(folder, device="cpu")
    assert halved.is_compiled
    return halved, fairlens.load_model(in_16_bits(folder, torch.float32), device="cpu")


@pytest.mark.parametrize("operation", WORK)
def test_every_operation_gives_what_it_gives_in_float32(halved_and_plain, operation):
    assert distance(*map(operation, halved_and_plain)) < 1e-4


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("tied", [True, False])
def test_the_weights_take_half_the_memory(tmp_path, dtype, tied):
    folder = in_16_bits(save_tiny(tmp_path, tie_word_embeddings=tied), dtype)
    model, network = (loaded := fairlens.load_model(folder, device="cpu")), loaded.network
    assert model.weight_bytes == pytest.approx(2 * model.parameters, rel=0.02)
    assert (network.lm_head.weight is network.model.embed_tokens.weight) == tied
    assert fairlens.doctor(folder, device="cpu", load=False).weight_bytes < 3 * model.parameters


def test_a_configuration_that_misstates_the_dtype_rounds_nothing(folder):
    weights, name = load_file(folder / "model.safetensors"), "model.layers.1.mlp.up_proj.weight"
    weights = {key: each.clone() for key, each in weights.items()}
    save_file(weights | {name: weights[name].float() * 1.2345}, folder / "model.safetensors")
    model = fairlens.load_model(folder, device="cpu")
    assert torch.equal(model.network(TOKENS).logits, plain_logits(folder))
    assert "16 bits" in model.shortcuts_off[HALF_WEIGHTS]


def test_a_model_that_fits_only_in_16_bits_loads(folder, monkeypatch):
    parameters = fairlens.load_model(folder, device="cpu").parameters
    monkeypatch.setattr(devices, "free_bytes_on", lambda _: 3 * parameters)
    fairlens.load_model(folder, device="cpu")
    with pytest.raises(FairLensError, match="too large"):
        fairlens.load_model(folder.parent, device="cpu")


@pytest.mark.parametrize("half", [True, False])
def test_writing_over_a_folder_leaves_its_loaded_model_as_it_was(folder, half):
    model = fairlens.load_model(used := folder if half else folder.parent, device="cpu")
    expected = model.network(TOKENS).logits
    with (used / "model.safetensors").open("r+b") as file:
        file.seek(-20_000, 2)
        file.write(bytes(20_000))
    assert torch.equal(model.network(TOKENS).logits, expected)


def test_a_model_for_forked_workers_has_ordinary_weights(folder):
    (model := fairlens.load_model(folder, device="cpu")).move_to("cpu")
    assert {type(each) for each in model.network.parameters()} == {torch.nn.Parameter}
    assert torch.equal(model.network(TOKENS).logits, plain_logits(folder))


def test_the_room_for_gpt2s_own_projections_is_counted_in_float32(tmp_path):
    model = fairlens.load_model(folder := in_16_bits(save_tiny(tmp_path, "gpt2")), device="cpu")
    foreseen = fairlens.doctor(folder, device="cpu", load=False).weight_bytes
    assert foreseen >= model.weight_bytes == 4 * model.parameters
