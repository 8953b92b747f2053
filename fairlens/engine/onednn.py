"""Computing projections through oneDNN, where that is quicker than torch's default.

On AMD's processors with AVX-512, oneDNN multiplies faster than MKL. The choice goes by the
processor and not by a timing, so that one machine always rounds alike.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from fairlens.engine.anatomy import linear_modules
from fairlens.engine.model import Model

# A smaller product gains less than its padding costs.
_LEAST_WEIGHTS = 2**16


def onednn_obstacle() -> str | None:
    """Why this machine does not use oneDNN, or None if it does."""
    if not hasattr(torch.cpu, "get_capabilities"):
        return f"It needs torch 2.11 or later, and this is {torch.__version__}."
    return None if _is_quicker() else "It is quicker only on AMD's processors with AVX-512."


def onednn_products(model: Model) -> dict[nn.Linear, Callable[[Tensor], Tensor]]:
    """A replacement `forward` for each large projection on the CPU."""
    return {
        module: partial(_product, module)
        for module in linear_modules(model.network)
        if module.weight.is_cpu and module.weight.numel() >= _LEAST_WEIGHTS
    }


def _is_quicker() -> bool:
    is_amd = "AMD" in torch.cpu.get_capabilities()["cpu_name"]
    return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _row_step(rows: int) -> int:
    """The multiple to pad rows to. oneDNN keeps a kernel for each shape, so 16 serve a doubling."""
    return max(16, (1 << rows.bit_length()) // 32)


def _product(module: nn.Linear, values: Tensor) -> Tensor:
    if values.requires_grad:
        return cast(Tensor, cast(Any, _Differentiable).apply(values, module.weight, module.bias))
    return _linear(values, module.weight, module.bias)


class _Differentiable(torch.autograd.Function):
    """The product with a gradient for its input. The weights never get one."""

    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return _linear(values, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _linear(gradient, context.weight.T, None), None, None


def _linear(values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    rows = values.reshape(-1, weight.shape[1])
    count = len(rows)
    if padding := -count % _row_step(count):
        rows = nn.functional.pad(rows, (0, 0, 0, padding))
    found: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return found[:count].reshape(*values.shape[:-1], len(weight))
