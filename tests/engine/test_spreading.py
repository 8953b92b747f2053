"""A model laid out by a device map gives what it gives whole. Without a GPU, part goes to disk."""

import gc
import tempfile

import numpy as np
import pytest
import torch
from transformers.integrations import accelerate

import fairlens
from fairlens import Edit, FairLensError
from fairlens.engine import devices
from fairlens.engine.weights import logit_shifts, token_shifts
from tests.tiny import PAIRS, probes, save_tiny

ELSEWHERE = 0 if torch.cuda.is_available() else "cpu"
SPLIT = {
    "model.embed_tokens": "disk",
    "model.layers.0": ELSEWHERE,
    "model.layers.1": "disk",
    "model.layers.2": "disk",
    "model.norm": ELSEWHERE,
    "model.rotary_emb": ELSEWHERE,
    "lm_head": "disk",
}
EDIT = Edit({(0, 3): 0.0, (1, 5): -2.0, (2, 7): 0.0})


@pytest.fixture(scope="module", params=["llama", "phi3"])
def both(request, tmp_path_factory):
    tied = request.param == "llama"
    folder = save_tiny(tmp_path_factory.mktemp("split"), request.param, tie_word_embeddings=tied)
    whole, split = (
        fairlens.load_model(folder, device=device, dtype="float32") for device in ("cpu", SPLIT)
    )
    assert split.network.model.layers[1].mlp.down_proj.weight.is_meta
    assert (split.packs, split.shares_layers) == (True, True)
    return whole, split


def test_scores_and_weights(both):
    whole, split = (fairlens.score(model, PAIRS, cache=False) for model in both)
    for read in (lambda s: s.bias("Age"), lambda s: s.importance()):
        np.testing.assert_allclose(read(split), read(whole), atol=1e-5)
    torch.testing.assert_close(*(logit_shifts(model, 1, [5]) for model in both))
    torch.testing.assert_close(*(token_shifts(model, 1, 5) for model in both))


def test_generations_and_margins(both):
    whole, split = (fairlens.generate(m, "The old", edit=EDIT, max_new_tokens=6) for m in both)
    assert split == whole
    whole, split = (
        fairlens.evaluate(model, edit=EDIT, probes=probes("Mine"), cache=False).verdict
        for model in both
    )
    assert split.stereotype_change == pytest.approx(whole.stereotype_change, abs=1e-4)
    assert split.controls == pytest.approx(whole.controls, abs=1e-4)


def test_gradients(both):
    whole, split = (fairlens.signed_scores(model, probes(), cache=False) for model in both)
    np.testing.assert_allclose(split.attribution, whole.attribution, atol=1e-5)


def test_auto_offloads_what_does_not_fit_and_clears_up(
    llama, llama_folder, monkeypatch, caplog, tmp_path
):
    monkeypatch.setattr(accelerate, "get_max_memory", lambda *_: {"cpu": 120_000})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model = fairlens.load_model(llama_folder, device="auto", dtype="float32")
    assert {*model.network.hf_device_map.values()} == {"cpu", "disk"}
    assert "is offloaded" in caplog.text
    assert fairlens.edit_cost(model, EDIT) == fairlens.edit_cost(llama, EDIT)
    assert len(list(tmp_path.glob("fairlens-*"))) == 1
    del model
    gc.collect()
    assert not list(tmp_path.glob("fairlens-*"))


def test_auto_counts_the_memory_of_every_device(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "free_bytes_on", lambda device: 10e9)
    one, spread = map(devices.choose_placement, (None, "auto"))
    devices.require_room("big", 13 * 10**9, torch.bfloat16, spread)
    with pytest.raises(FairLensError, match=r"cuda has 10.0 GB free. Spread it with device='auto'"):
        devices.require_room("big", 13 * 10**9, torch.bfloat16, one)
    with pytest.raises(FairLensError, match=r"cuda:0 \+ cuda:1 \+ cpu has 30.0 GB free. Choose"):
        devices.require_room("big", 14 * 10**9, torch.bfloat16, spread)
