"""The output head in float32, whatever the precision of the model's weights.

In bfloat16 a logit near 20 is rounded to a multiple of 0.125, which is the size of the gaps that
matter. No float32 copy of the head is kept, since 16 bits are chosen where memory is short.
"""

from functools import reduce
from types import MethodType
from typing import Any, cast

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

# How many weights are converted at a time. On a CPU, they then stay in the processor's cache.
_CPU_WEIGHTS, _ACCELERATOR_WEIGHTS = 2**21, 2**26


class Float32Head(nn.Linear):
    """A linear layer that stores 16-bit weights, and computes and returns float32."""

    def forward(self, input: Tensor) -> Tensor:
        return float32_logits(input, self.weight, self.bias)


def use_float32_head(network: PreTrainedModel) -> None:
    """Change a 16-bit model's head in place. One that is itself quantised stays as it is."""
    head = network.get_output_embeddings()
    if type(head) is not nn.Linear or head.weight.dtype == torch.float32:
        return
    head.__class__ = Float32Head
    # On several devices, accelerate moves the inputs and then calls the method that it kept.
    if hasattr(head, "_old_forward"):
        vars(head)["_old_forward"] = MethodType(Float32Head.forward, head)


def float32_logits(states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`states` times the transpose of `weight`, plus any `bias`, all as float32."""
    if weight.dtype == torch.float32:
        return nn.functional.linear(states, weight, bias)
    logits: Tensor = cast(Any, _Float32Product).apply(states.float(), weight)
    return logits if bias is None else logits + bias


class _Float32Product(torch.autograd.Function):
    """A product that converts its weights again for a gradient, where autograd would keep them."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor) -> Tensor:
        rows = (_CPU_WEIGHTS if weight.is_cpu else _ACCELERATOR_WEIGHTS) // weight.shape[1]
        context.rows, context.parts = rows, weight.split(rows)
        return torch.cat([states @ part.float().T for part in context.parts], dim=-1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        pieces = zip(gradient.split(context.rows, dim=-1), context.parts, strict=True)
        return reduce(torch.add, (piece @ part.float() for piece, part in pieces)), None
