"""MLP activations, reduced to what is wanted as the model computes them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor, nn

from fairlens.edits.edit import Neuron
from fairlens.engine.model import Model
from fairlens.engine.packing import Batch, Group
from fairlens.pairs.tokens import Tokens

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
    matrix = matrix.to(model.device)

    def pool_output(
        sums: Tensor, part: slice, module: nn.Module, inputs: tuple[Tensor], output: Tensor
    ) -> None:
        sums.copy_(matrix.to(output.device) @ output.flatten(0, 1)[:, part].float())

    def pool_input(sums: Tensor, module: nn.Module, inputs: tuple[Tensor]) -> None:
        sums.copy_(matrix.to(inputs[0].device) @ inputs[0].flatten(0, 1).float())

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


def activation_sizes(model: Model, sequences: Sequence[Tokens]) -> Tensor:
    """Summed squares of `down_proj`'s input at position 0 and at all later ones.

    The shape is [2, layer, neuron].
    """
    sums = torch.zeros(2, model.info.layers, model.info.neurons)

    def add(layer: int, counts: Tensor, module: nn.Module, inputs: tuple[Tensor]) -> None:
        squares = inputs[0].flatten(0, 1).float().square()
        sums[:, layer] += (counts.to(squares.device) @ squares).cpu()

    for _, batch in model.packer.batches([[tokens] for tokens in sequences]):
        counts = torch.zeros(2, batch.size)
        for [path] in batch.slots:
            counts[0, path[0]] += 1
            counts[1, path[1:]] += 1
        with model.forward_pass() as hooks:
            for layer, glu in enumerate(model.glus):
                hook = partial(add, layer, counts)
                hooks.enter_context(glu.down.register_forward_pre_hook(hook))
            model.network.get_decoder()(**batch.inputs, use_cache=False)
    return sums


def token_activations(model: Model, sequences: Sequence[Tokens], neuron: Neuron) -> list[Tensor]:
    """For each sequence, one neuron at each site and position: [site, position], on the CPU."""
    glu = model.glus[neuron.layer]
    columns: dict[int, Tensor] = {}

    def keep_output(
        site: int, part: slice, module: nn.Module, inputs: tuple[Tensor], output: Tensor
    ) -> None:
        columns[site] = output.flatten(0, 1)[:, part][:, neuron.neuron].clone()

    def keep_input(module: nn.Module, inputs: tuple[Tensor]) -> None:
        columns[2] = inputs[0].flatten(0, 1)[:, neuron.neuron]
        raise _SeenEnoughError

    results = {}
    for indices, batch in model.packer.batches([[tokens] for tokens in sequences]):
        with suppress(_SeenEnoughError), model.forward_pass() as hooks:
            for site, projection in enumerate((glu.gate, glu.up)):
                hook = partial(keep_output, site, projection.outputs)
                hooks.enter_context(projection.module.register_forward_hook(hook))
            hooks.enter_context(glu.down.register_forward_pre_hook(keep_input))
            model.network.get_decoder()(**batch.inputs, use_cache=False)
        values = torch.stack([columns[site] for site in range(3)]).float().cpu()
        for index, [path] in zip(indices, batch.slots, strict=True):
            results[index] = values[:, path]
    return [results[index] for index in range(len(sequences))]


class _SeenEnoughError(Exception):
    """Ends a pass at the layer of interest."""
