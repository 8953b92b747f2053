"""The quicker products, norms and attention give what torch's own give."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import fairlens
from fairlens.engine import compiled, kernels, products, shortcuts
from fairlens.engine.kernels import products as loops
from fairlens.engine.kernels import vectors
from fairlens.engine.model import COMPILED
from fairlens.engine.tree_attention import tree_mask
from tests.tiny import PAIRS, probes, save_tiny


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(shortcuts, "_LEAST_WEIGHTS", 0)
    folder = save_tiny(tmp_path, attention_bias=True)
    return lambda **options: fairlens.load_model(folder, device="cpu", **options)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize(("inputs", "outputs"), [(37, 1), (37, 7), (64, 64), (77, 201), (130, 65)])
@pytest.mark.parametrize("is_wide", [True, False])
def test_a_product_of_any_size_is_exact(monkeypatch, dtype, inputs, outputs, is_wide):
    monkeypatch.setattr(products, "_CPU_WEIGHTS", 70 * inputs)
    monkeypatch.setattr(compiled, "_HAS_WIDE_VECTORS", is_wide)
    module = torch.nn.Linear(inputs, outputs).requires_grad_(False)
    module.weight[0, :3] = torch.tensor([1e-7, -3e-6, 0])
    module.weight.data = module.weight.to(dtype)
    forward, weight = compiled.compiled_product(module), module.weight.double()
    for rows in 0, 1, 3, 4, 9, 13, 200:
        values = torch.randn(inputs, rows, 1).permute(2, 1, 0)
        exact = (values.double() @ weight.T + module.bias).float()
        torch.testing.assert_close(forward(values), exact)
        torch.testing.assert_close(found := forward(values.requires_grad_()), exact)
        found.backward(outer := torch.randn_like(found))
        torch.testing.assert_close(values.grad, (outer.double() @ weight).float())
    for rows in 1, 200:
        assert forward(torch.full((rows, inputs), torch.nan)).isnan().all()


def test_float16_goes_through_torch_on_a_processor_that_cannot_convert_it(monkeypatch):
    monkeypatch.setattr(compiled, "_READS_FLOAT16", False)
    monkeypatch.setattr(compiled, "call", None)
    module = torch.nn.Linear(64, 64, bias=False, dtype=torch.float16).requires_grad_(False)
    for values in torch.eye(64), torch.eye(1, 64):
        assert compiled.compiled_product(module)(values).equal(values @ module.weight.float().T)


def test_threads_share_out_a_product_without_changing_it():
    rows, weight = torch.randn(25, 70), torch.randn(200, 70)
    found = np.full((7, 25, 200), np.nan, np.float32)
    for threads, each in zip((1, 2, 3, 5, 16, 20, 64), found, strict=True):
        panels = np.empty((threads, 70, vectors.WIDTH), np.float32)
        compiled.call(loops.multiply_many, rows.numpy(), weight.numpy(), False, panels, each)
    np.testing.assert_allclose(found[0], rows @ weight.T, atol=1e-4)
    assert (found == found[0]).all()


@pytest.mark.parametrize(("size", "value_size"), [(8, 8), (64, 64), (80, 150)])
def test_sparse_attention_and_its_gradients_are_torchs_own(size, value_size):
    visible = (torch.rand(40, 50) < 0.15) | torch.eye(40, 50, dtype=torch.bool)
    shapes = (40, 3, size), (50, 3, size), (50, 3, value_size)
    given = [torch.randn(1, *shape).transpose(1, 2).requires_grad_() for shape in shapes]
    outer, found = torch.randn(1, 3, 40, value_size), []
    for sparse in True, False:
        mask = tree_mask(visible, torch.float32, sparse=sparse)
        if sparse:
            mask.zero_()
        mixed = torch.nn.functional.scaled_dot_product_attention(*given, attn_mask=mask, scale=0.2)
        found.append([mixed, *torch.autograd.grad(mixed, given, outer)])
    torch.testing.assert_close(*found, atol=1e-4, rtol=0)


def test_scores_and_gradients_equal_those_of_torchs_own_products(load, monkeypatch):
    quick = load()
    monkeypatch.setattr(shortcuts, "_LEAST_WEIGHTS", 2**30)
    plain = load()
    assert (quick.is_compiled, plain.is_compiled, plain.forwards) == (True, False, {})
    for model in quick, plain:
        model.network.model.layers[0].self_attn.v_proj.bias.fill_(0.5)
    scores = (fairlens.score(each, PAIRS, cache=False).bias("Age") for each in (quick, plain))
    np.testing.assert_allclose(*scores, atol=1e-5)
    traced = (fairlens.trace(e, probes()[:4], proof=False, cache=False) for e in (quick, plain))
    np.testing.assert_allclose(*(e.trace(e.categories[0]).effect for e in traced), atol=1e-5)
    assert not any("forward" in vars(each) for each in quick.forwards)


def test_the_loops_keep_to_torchs_number_of_threads(load):
    threads = torch.get_num_threads()
    fairlens.generate(load(), "The old", max_new_tokens=2)
    assert torch.get_num_threads() == threads >= compiled.numba.get_num_threads()


FORKING = """
import os, numpy, torch
from fairlens.engine import compiled
from fairlens.engine.kernels import products as loops

def norm():
    compiled.call(loops.normalise, 3 * ones, ones, 0.0, found := 0 * ones)
    return found.tolist()

torch.set_num_threads(1)
ones = numpy.ones(2, "float32")
norm()
if os.fork():
    os.wait()
else:
    print(norm())
"""


def test_a_forked_process_can_use_the_loops():
    command = [sys.executable, "-c", FORKING]
    assert subprocess.check_output(command, text=True, timeout=120) == "[1.0, 1.0]\n"


def test_the_loops_need_no_folder_to_write_to(monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    ones = np.ones(2, np.float32)
    compiled.call(kernels.compiled(loops.normalise.py_func), 3 * ones, ones, 0, found := 0 * ones)
    assert found.tolist() == [1, 1]


def test_a_loop_that_does_not_suit_the_model_is_not_used(load, monkeypatch):
    monkeypatch.setattr(loops, "normalise", lambda values, *rest: np.copyto(rest[-1], values))
    assert not (model := load()).is_compiled
    assert "does not give a plain pass's results" in model.shortcuts_off[COMPILED]


def test_other_precisions_use_torchs_own_products(load):
    assert not load(dtype="bfloat16").forwards
