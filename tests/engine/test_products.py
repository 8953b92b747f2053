"""The quicker products, norms and attention give what torch's own give."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import fairlens
from fairlens.engine import compiled, kernels, products, shortcuts
from fairlens.engine.model import COMPILED, ONEDNN
from fairlens.engine.products import Product, onednn_multiply
from tests.tiny import PAIRS, probes, save_tiny

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(products, "_is_quicker", lambda: True)
    monkeypatch.setattr(shortcuts, "_LEAST_WEIGHTS", 0)
    folder = save_tiny(tmp_path, attention_bias=True)
    return lambda **options: fairlens.load_model(folder, device="cpu", **options)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("outputs", [1, 7, 32])
def test_a_product_of_any_size_is_exact(monkeypatch, dtype, outputs):
    monkeypatch.setattr(products, "_CPU_WEIGHTS", 5 * 37)
    module = torch.nn.Linear(37, outputs).requires_grad_(False)
    module.weight[0, :3] = torch.tensor([1e-7, -3e-6, 0])
    weight = module.weight.to(dtype)
    forward = compiled.compiled_product(module, Product(weight, module.bias, onednn_multiply))
    for rows in 0, 1, 3, 4, 9, 200:
        values = torch.randn(37, rows, 1).permute(2, 1, 0)
        exact = values.double() @ weight.double().T + module.bias
        torch.testing.assert_close(forward(values), exact.float())
    assert forward(torch.full((1, 37), torch.nan)).isnan().all()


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
from fairlens.engine import compiled, kernels

def norm():
    compiled.call(kernels.normalise, 3 * ones, ones, 0.0, found := 0 * ones)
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
    compiled.call(
        kernels._compiled(kernels.normalise.py_func), 3 * ones, ones, 0, found := 0 * ones
    )
    assert found.tolist() == [1, 1]


def test_a_long_run_needs_few_kernels_and_little_padding(monkeypatch):
    kernel, rows, matrix = torch.ops.mkldnn._linear_pointwise, [], torch.randn(3, 4)
    monkeypatch.setattr(
        torch.ops.mkldnn, "_linear_pointwise", lambda *a: rows.append(len(a[0])) or kernel(*a)
    )
    for count in range(2049):
        values = torch.randn(1, count, 4)
        torch.testing.assert_close(onednn_multiply(values, matrix), values @ matrix.T)
        assert rows[-1] <= max(count + 15, count * 17 / 16)
    assert len({*rows} - {0}) == 64


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (lambda *_: torch.ops.mkldnn.no_such_kernel, "AttributeError: "),
        (lambda values, *_: torch.ops.aten.linear(values), "RuntimeError: "),
        (lambda values, weight, *_: 2 * values @ weight.T, "does not give a plain pass's results"),
    ],
    ids=["gone", "changed", "wrong"],
)
def test_a_kernel_that_is_gone_or_wrong_is_not_used(load, monkeypatch, kernel, reason):
    expected = fairlens.generate(model := load(), "The old " * 20, max_new_tokens=3)
    assert model.shortcuts_off[ONEDNN] is None
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", kernel)
    assert reason in (model := load()).shortcuts_off[ONEDNN]
    assert fairlens.generate(model, "The old " * 20, max_new_tokens=3) == expected


def test_a_loop_that_does_not_suit_the_model_is_not_used(load, monkeypatch):
    monkeypatch.setattr(kernels, "normalise", lambda values, *rest: np.copyto(rest[-1], values))
    assert not (model := load()).is_compiled
    assert "does not give a plain pass's results" in model.shortcuts_off[COMPILED]


def test_a_bug_around_the_kernel_is_raised(load, monkeypatch):
    monkeypatch.setattr(products, "_row_step", lambda _: None)
    with pytest.raises(TypeError):
        load()


def test_other_precisions_use_torchs_own_products(load):
    assert not load(dtype="bfloat16").forwards
