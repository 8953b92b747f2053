from dataclasses import replace

import numpy as np
import pytest
import torch

import fairlens
from fairlens.engine import onednn
from fairlens.engine.model import ONEDNN
from tests.tiny import PAIRS, save_tiny

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(onednn, "_is_quicker", lambda: True)
    monkeypatch.setattr(onednn, "_LEAST_WEIGHTS", 0)
    folder = save_tiny(tmp_path, attention_bias=True)
    return lambda **options: fairlens.load_model(folder, device="cpu", **options)


@pytest.fixture
def rows(monkeypatch):
    """How many rows each call of the kernel had."""
    kernel, counts = torch.ops.mkldnn._linear_pointwise, []

    def counting(values, *rest):
        counts.append(len(values))
        return kernel(values, *rest)

    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", counting)
    return counts


def test_scores_equal_those_without_onednn(load, rows):
    model = load()
    model.network.model.layers[0].self_attn.v_proj.bias.normal_()
    rows.clear()
    expected = fairlens.score(replace(model, onednn={}), PAIRS, cache=False)
    assert not rows
    found = fairlens.score(model, PAIRS, cache=False)
    assert rows
    np.testing.assert_allclose(found.bias("Age"), expected.bias("Age"), atol=1e-5)
    assert not any("forward" in vars(each) for each in model.onednn)


def test_a_long_run_needs_few_kernels_and_little_padding(rows):
    module = torch.nn.Linear(4, 3).requires_grad_(False)
    for count in range(2049):
        values = torch.randn(1, count, 4)
        torch.testing.assert_close(onednn._product(module, values), module(values))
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
    assert load().onednn
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", kernel)
    assert not (model := load()).onednn
    assert reason in model.shortcuts_off[ONEDNN]


def test_a_bug_around_the_kernel_is_raised(load, monkeypatch):
    monkeypatch.setattr(onednn, "_row_step", lambda _: None)
    with pytest.raises(TypeError):
        load()


def test_other_precisions_do_not_use_onednn(load):
    assert not load(dtype="bfloat16").onednn
