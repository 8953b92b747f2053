"""Weighted sums of MLP activations over positions, reduced as the model computes them."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from fairlens.engine.model import Model
from fairlens.engine.packing import Batch, Group

PositionWeights = Sequence[Sequence[float]]


def pooled_activations(
    model: Model, groups: Sequence[Group], weights: Sequence[PositionWeights]
) -> Iterator[tuple[list[int], Tensor]]:
    """For each group, the sum over its sequences and positions of weight × activation.

    Each step runs one batch and yields the indices of its groups, with float32 sums of shape
    [group, site, layer, neuron]. The sites are gate's output, up's output and down's input.
    """
    for indices, batch in model.packer.batches(groups):
        yield indices, _pool(model, batch, [weights[index] for index in indices])


def _pool(model: Model, batch: Batch, weights: Sequence[PositionWeights]) -> Tensor:
    # Weights on a shared prefix are added up here, so those that cancel do so exactly.
    matrix = torch.zeros(len(weights), batch.size)
    for row, group_slots, group_weights in zip(matrix, batch.slots, weights, strict=True):
        for slots, position_weights in zip(group_slots, group_weights, strict=True):
            row[slots] += torch.tensor(position_weights)
    matrix = matrix.to(model.network.device)

    def pool_output(
        sums: Tensor, part: slice, module: nn.Module, inputs: tuple[Tensor], output: Tensor
    ) -> None:
        sums.copy_(matrix @ output.flatten(0, 1)[:, part].float())

    def pool_input(sums: Tensor, module: nn.Module, inputs: tuple[Tensor]) -> None:
        sums.copy_(matrix @ inputs[0].flatten(0, 1).float())

    with model.forward_pass() as hooks:
        pooled = matrix.new_zeros(len(weights), 3, model.info.layers, model.info.neurons)
        for layer, glu in enumerate(model.glus):
            for site, projection in enumerate((glu.gate, glu.up)):
                hook = partial(pool_output, pooled[:, site, layer], projection.outputs)
                hooks.enter_context(projection.module.register_forward_hook(hook))
            hook = partial(pool_input, pooled[:, 2, layer])
            hooks.enter_context(glu.down.register_forward_pre_hook(hook))
        model.network.get_decoder()(**batch.inputs, use_cache=False)
    return pooled
