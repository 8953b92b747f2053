"""Routed experts, computed so that their neurons can be read and changed as one wide MLP's.

transformers keeps a layer's experts in two stacked tensors, with no module to hook between them.
A neuron's value comes before the router's weight, and is 0 on a token that goes to other experts.
"""

from collections.abc import Callable
from typing import Any

import torch
from accelerate.utils import align_module_device
from torch import Tensor
from torch.nn.functional import linear

from fairlens.edits.points import Place

_Hook = Callable[[Place, Tensor], Tensor]


def has_plain_experts(module: Any) -> bool:
    """Whether the experts are gated, with no bias or norm, and the gate's rows before up's."""
    weights = {name: weight.dim() for name, weight in module.named_parameters()}
    usual = {"is_transposed": False, "is_concatenated": True, "has_post_expert_norm": False}
    return weights == {"gate_up_proj": 3, "down_proj": 3} and all(
        getattr(module, name, None) == value for name, value in usual.items()
    )


def hooked_forward(
    hook: _Hook, experts: Any, states: Tensor, routes: Tensor, weights: Tensor
) -> Tensor:
    """The output of `experts`, with the [token, feature] values at each place put through `hook`.

    `routes` has the experts that were chosen for each token, and `weights` the router's weights.
    """
    hook("mlp.routes", routes)
    with align_module_device(experts):
        count, _, width = experts.down_proj.shape
        used = [(each, *torch.where(routes == each)) for each in routes.unique().tolist()]
        gate_up = states.new_zeros(len(states), count, 2 * width)
        for expert, tokens, _ in used:
            gate_up[tokens, expert] = linear(states[tokens], experts.gate_up_proj[expert])
        gate = hook("mlp.gate", gate_up[..., :width].flatten(1)).unflatten(1, (count, width))
        up = hook("mlp.up", gate_up[..., width:].flatten(1)).unflatten(1, (count, width))
        product = experts._apply_gate(torch.cat([gate, up], dim=-1))
        hidden = hook("mlp.hidden", product.flatten(1)).unflatten(1, (count, width))
        output = torch.zeros_like(states)
        for expert, tokens, choice in used:
            added = linear(hidden[tokens, expert], experts.down_proj[expert])
            output.index_add_(0, tokens, (added * weights[tokens, choice, None]).to(output.dtype))
    return output
