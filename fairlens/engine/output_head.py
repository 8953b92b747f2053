"""The output head in float32, whatever the precision of the model's weights.

In bfloat16 a logit near 20 is rounded to a multiple of 0.125, which is the size of the gaps that
matter. No float32 copy of the head is kept, since 16 bits are chosen where memory is short.
"""

from types import MethodType

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from fairlens.engine.products import Product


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
    return Product(weight, bias)(states.float())
