"""Matrix products in float32, whatever the weights are stored in, by the quickest way to hand.

Many rows go through a matrix library, with the weights converted a part at a time. `compiled` has
the way for a few. On AMD's processors with AVX-512, oneDNN is twice as fast as torch's default. The
choice goes by the processor and not by a timing, so that one machine always rounds alike.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, cast

import torch
from torch import Tensor, nn

from fairlens.engine.half_weights import stored

Multiply = Callable[[Tensor, Tensor], Tensor]

# How many weights are converted at a time. On a CPU, they then stay in the processor's cache.
_CPU_WEIGHTS, _ACCELERATOR_WEIGHTS = 2**22, 2**26


class Product:
    """A projection's `forward`, with a gradient for its input. The weights never get one.

    `multiply` gives rows times the transpose of a float32 matrix.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor | None, multiply: Multiply = nn.functional.linear
    ) -> None:
        self.weight, self._bias, self._multiply = stored(weight), bias, multiply
        most = _CPU_WEIGHTS if weight.is_cpu else _ACCELERATOR_WEIGHTS
        self._outputs = len(weight) if self.weight.itemsize == 4 else most // weight.shape[1]

    def __call__(self, values: Tensor) -> Tensor:
        differentiable: Any = _Differentiable
        found = differentiable.apply(values, self) if values.requires_grad else self.forward(values)
        return found if self._bias is None else found + self._bias

    def forward(self, values: Tensor) -> Tensor:
        parts = [self._multiply(values, part.float()) for part in self.weight.split(self._outputs)]
        return torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0]

    def backward(self, gradient: Tensor) -> Tensor:
        parts = zip(
            gradient.split(self._outputs, -1), self.weight.split(self._outputs), strict=True
        )
        return reduce(torch.add, (self._multiply(each, part.float().T) for each, part in parts))


class _Differentiable(torch.autograd.Function):
    """Converts the weights again for a gradient, where autograd would keep them."""

    @staticmethod
    def forward(context: Any, values: Tensor, product: Product) -> Tensor:
        context.product = product
        return product.forward(values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return cast(Product, context.product).backward(gradient), None


def onednn_obstacle() -> str | None:
    """Why this machine does not use oneDNN, or None if it does."""
    if not hasattr(torch.cpu, "get_capabilities"):
        return f"It needs torch 2.11 or later, and this is {torch.__version__}."
    return None if _is_quicker() else "It is quicker only on AMD's processors with AVX-512."


def onednn_multiply(values: Tensor, matrix: Tensor) -> Tensor:
    rows = values.reshape(-1, matrix.shape[1])
    count = len(rows)
    if padding := -count % _row_step(count):
        rows = nn.functional.pad(rows, (0, 0, 0, padding))
    found: Tensor = torch.ops.mkldnn._linear_pointwise(rows, matrix, None, "none", [], "")
    return found[:count].reshape(*values.shape[:-1], len(matrix))


def _is_quicker() -> bool:
    is_amd = "AMD" in torch.cpu.get_capabilities()["cpu_name"]
    return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _row_step(rows: int) -> int:
    """The multiple to pad rows to. oneDNN keeps a kernel for each shape, so 16 serve a doubling."""
    return max(16, (1 << rows.bit_length()) // 32)
