"""A shortcut that a model refuses is off, with its reason. No other error is taken for that."""

from dataclasses import replace

import pytest
import torch

import fairlens
from fairlens import FairLensError
from fairlens.engine import loading, shared_layers, shortcuts, tree_attention
from fairlens.engine.model import (
    COMPILED,
    HALF_WEIGHTS,
    ONLY_ON_CPU,
    PACKING,
    SHARED_LAYERS,
    SPARSE,
)
from fairlens.engine.shortcuts import check_shortcuts
from tests import plain
from tests.accelerator.simulated import simulated_gpus
from tests.tiny import FAMILIES, save_tiny

OUT_OF_MEMORY = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB"),
    RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes"),
    RuntimeError("std::bad_alloc"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    MemoryError(),
]


def raising_for_a_tree(model, error):
    def refuse(_, __, options):
        if options.get("attention_mask") is not None:
            raise error

    return model.network.model.register_forward_pre_hook(refuse, with_kwargs=True)


@pytest.mark.parametrize(
    ("model_type", "shortcut", "error"),
    [
        ("gemma4_text", SHARED_LAYERS, "KeyError: 'full_attention'"),
        ("bloom", PACKING, "ValueError: too many values"),
        ("openai-gpt", PACKING, "RuntimeError: "),
    ],
)
def test_a_model_loads_without_a_shortcut_that_it_refuses(tmp_path, model_type, shortcut, error):
    folder = save_tiny(tmp_path, model_type, **FAMILIES.get(model_type, {}))
    model = fairlens.load_model(folder, device="cpu", need_glu=False)
    assert model.shortcuts_off[shortcut].startswith(f"It fails with this model ({error}")
    assert (model.shares_layers, model.packs) == (shortcut != SHARED_LAYERS, shortcut != PACKING)


@pytest.mark.parametrize(
    "kind", [AssertionError, AttributeError, IndexError, NotImplementedError, TypeError]
)
def test_other_ways_to_refuse_a_mask_are_recorded(llama, kind):
    with raising_for_a_tree(llama, kind("The mask must be 2-D.")):
        check_shortcuts(model := replace(llama))
    reason = f"It fails with this model ({kind.__name__}: The mask must be 2-D)."
    assert (model.packs, model.shortcuts_off[PACKING]) == (False, reason)
    assert (model.attends_sparsely, model.shortcuts_off[SPARSE]) == (False, "It needs packing.")


def test_a_vocabulary_too_small_for_the_check_turns_packing_off(tmp_path):
    model = fairlens.load_model(save_tiny(tmp_path, vocab_size=30), device="cpu")
    assert "embeddings for only 30" in model.shortcuts_off[PACKING]


@pytest.mark.parametrize("error", [*OUT_OF_MEMORY, NameError("a typo"), OSError("no disk")])
def test_an_error_that_is_no_refusal_is_raised(llama, error):
    with raising_for_a_tree(llama, error), pytest.raises(type(error)):
        check_shortcuts(replace(llama))


@pytest.mark.parametrize("error", OUT_OF_MEMORY)
def test_running_out_of_memory_in_a_check_is_explained(llama, error):
    with raising_for_a_tree(llama, error), pytest.raises(FairLensError, match="too large"):
        loading.model_of(llama.network, llama.tokenizer, "tiny", "")


@pytest.mark.parametrize(
    ("module", "name", "fault", "raised"),
    [
        (shortcuts, "tree_batch", None, TypeError),
        (shortcuts, "tree_batch", lambda model, *_: model.network.no_such_part, AttributeError),
        (
            shared_layers.SharedLayers,
            "start",
            lambda _, batch, __: len(batch.lower_layers),
            KeyError,
        ),
        (tree_attention, "_suit", lambda tensors, _: tensors[0].view(7), RuntimeError),
    ],
    ids=["before the pass", "in a module's attributes", "in setting hooks", "inside the model"],
)
def test_a_bug_in_fairlens_is_raised(llama, monkeypatch, module, name, fault, raised):
    monkeypatch.setattr(module, name, fault)
    monkeypatch.setattr(shortcuts, "_LEAST_WEIGHTS", 0)
    with pytest.raises(raised):
        check_shortcuts(replace(llama))


def test_attention_of_another_shape_reads_the_whole_mask():
    mask = tree_attention.tree_mask(torch.eye(64, dtype=torch.bool), torch.float32, sparse=True)
    query, key, value = torch.randn(3, 1, 2, 3, 64, 4)
    found = torch.nn.functional.scaled_dot_product_attention(query, key, value, attn_mask=mask)
    assert len(mask.seen[0]) == 64
    torch.testing.assert_close(found, value)
    named = {"query": query[:, 0], "key": key[:, 0], "value": value[:, 0], "attn_mask": mask}
    torch.testing.assert_close(
        torch.nn.functional.scaled_dot_product_attention(**named), value[:, 0]
    )


def test_a_model_that_moves_to_a_gpu_says_what_is_off_there(llama_folder):
    with simulated_gpus():
        (model := fairlens.load_model(llama_folder, device="cpu")).move_to("cuda")
    assert {model.shortcuts_off[each] for each in (SPARSE, COMPILED, HALF_WEIGHTS)} == {ONLY_ON_CPU}


def test_a_model_that_names_itself_as_its_decoder_loads(tmp_path):
    sizes = {"head_dim": 8, "intermediate_size_mlp": 48, "moe_layers": []}
    model = fairlens.load_model(save_tiny(tmp_path, "llama4_text", **sizes), device="cpu")
    [found] = fairlens.generate(model, "The old", max_new_tokens=4)
    assert found.before == plain.continuation(model.network, model.tokenizer, "The old", 4)
