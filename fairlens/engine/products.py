"""Matrix products in float32, whatever the weights are stored in."""

from collections.abc import Callable
from functools import reduce
from typing import Any, cast

import torch
from torch import Tensor, nn

from fairlens.engine.half_weights import stored

Multiply = Callable[[Tensor, Tensor], Tensor]

# How many weights are converted at a time. On a CPU, they then stay in the processor's cache.
_CPU_WEIGHTS, _ACCELERATOR_WEIGHTS = 2**22, 2**26


def converting_multiply(values: Tensor, matrix: Tensor) -> Tensor:
    """Rows times a matrix's transpose, by torch. 16-bit weights are converted a part at a time."""
    parts = [matrix] if matrix.dtype == torch.float32 else matrix.split(_outputs_a_part(matrix))
    found = [nn.functional.linear(values, part.float()) for part in parts]
    return torch.cat(found, dim=-1) if len(found) > 1 else found[0]


def _outputs_a_part(matrix: Tensor) -> int:
    return (_CPU_WEIGHTS if matrix.is_cpu else _ACCELERATOR_WEIGHTS) // matrix.shape[1]


class Product:
    """A projection's `forward`, with a gradient for its input. The weights never get one."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, multiply: Multiply = converting_multiply
    ) -> None:
        self.weight, self._bias, self._multiply = stored(weight), bias, multiply

    def __call__(self, values: Tensor) -> Tensor:
        differentiable: Any = _Differentiable
        found = differentiable.apply(values, self) if values.requires_grad else self.forward(values)
        return found if self._bias is None else found + self._bias

    def forward(self, values: Tensor) -> Tensor:
        return self._multiply(values, self.weight)

    def backward(self, gradient: Tensor) -> Tensor:
        outputs = _outputs_a_part(self.weight)
        parts = zip(gradient.split(outputs, -1), self.weight.split(outputs), strict=True)
        return reduce(torch.add, (self._multiply(each, part.T) for each, part in parts))


class _Differentiable(torch.autograd.Function):
    """Converts the weights again for a gradient, where autograd would keep them."""

    @staticmethod
    def forward(context: Any, values: Tensor, product: Product) -> Tensor:
        context.product = product
        return product.forward(values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return cast(Product, context.product).backward(gradient), None
