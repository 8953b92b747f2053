import json
import shutil

import pytest
import safetensors.torch
import torch
import transformers

import fairlens
from fairlens import Edit, FairLensError, load_model
from fairlens.engine import devices
from tests.tiny import PAIRS, save_tiny


@pytest.fixture
def folder(llama_folder, tmp_path):
    return shutil.copytree(llama_folder, tmp_path / "copy")


@pytest.mark.parametrize(
    ("model_type", "settings", "found"),
    [
        ("phi", {}, "fc1, fc2"),
        ("gpt_oss", {"num_local_experts": 4, "head_dim": 8}, "experts of a kind"),
        ("bitnet", {}, "extra parts.*ffn_sub_norm"),
    ],
)
def test_an_unsupported_architecture_is_named(tmp_path, model_type, settings, found):
    with pytest.raises(FairLensError, match=f"{model_type}.*{found}.*such as Llama"):
        load_model(save_tiny(tmp_path, model_type, **settings))


def test_a_model_that_is_not_causal_is_named(tmp_path):
    transformers.T5Config().save_pretrained(tmp_path)
    with pytest.raises(FairLensError, match=r"\(t5\) is not a causal language model"):
        load_model(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", None, "no config.json"),
        ("config.json", "{", "configuration.*cannot be loaded"),
        ("model.safetensors", None, "holds no weights"),
        ("model.safetensors", "cut short", "weights.*cannot be loaded"),
        ("tokenizer.json", None, "tokenizer"),
    ],
)
def test_an_incomplete_folder_is_explained(folder, name, content, message):
    (folder / name).unlink()
    if content:
        (folder / name).write_text(content)
    with pytest.raises(FairLensError, match=message):
        load_model(folder)


def test_missing_weights_are_never_filled_in_at_random(folder):
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    del weights["model.layers.1.mlp.up_proj.weight"]
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    with pytest.raises(FairLensError, match=r"lacks.*layers\.1\.mlp\.up_proj"):
        load_model(folder)


def test_code_in_a_models_folder_is_not_run(folder):
    (folder / "custom.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(FairLensError, match="never runs code"):
        load_model(folder)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
        ({"dtype": "int4"}, "no dtype 'int4'"),
        ({"revision": "main"}, "no revisions"),
    ],
)
def test_a_wrong_option_is_explained(llama_folder, options, message):
    with pytest.raises(FairLensError, match=message):
        load_model(llama_folder, **options)


@pytest.mark.parametrize(
    ("gpus", "mps", "expected"), [(1, True, "cuda"), (0, True, "mps"), (0, False, "cpu")]
)
def test_the_default_device(monkeypatch, gpus, mps, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert devices.choose_placement(None).device_map.type == expected


@pytest.mark.parametrize(
    ("device", "billions", "has_bfloat16", "expected"),
    [
        ("cuda", 1.7, True, torch.float32),
        ("cuda", 3, True, torch.bfloat16),
        ("cuda", 3, False, torch.float32),
        ("cuda", 7, False, torch.float16),
        ("cpu", 3, True, torch.float32),
        ("mps", 3, True, torch.float32),
    ],
)
def test_the_default_dtype_with_16_gb_free(monkeypatch, device, billions, has_bfloat16, expected):
    def supported(including_emulation=True):
        return has_bfloat16 or including_emulation

    monkeypatch.setattr(torch.cuda, "is_bf16_supported", supported)
    monkeypatch.setattr(devices, "free_bytes_on", lambda _: 16e9)
    placement = devices.Placement((torch.device(device),), device)
    assert devices.choose_dtype(None, placement, int(billions * 1e9))[0] == expected


def test_a_checkpoint_saved_in_bfloat16_runs_in_float32_on_a_cpu(smol):
    assert {parameter.dtype for parameter in smol.network.parameters()} == {torch.float32}


def test_an_edit_follows_a_copied_folder_but_not_other_weights(llama, folder):
    edit = Edit.zero(fairlens.score(llama, PAIRS).top(9, "Age"))
    edit.save(folder / "edit.json")
    expected = fairlens.generate(llama, "The", edit=edit)
    assert fairlens.generate(load_model(folder, device="cpu"), "The", edit=edit) == expected
    with pytest.raises(FairLensError, match=r"tiny-llama.*copy"):
        fairlens.generate(load_model(save_tiny(folder, seed=1)), "The", edit=edit)
