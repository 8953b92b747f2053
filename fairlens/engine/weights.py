"""Scores that are read from the weights alone."""

import torch
from accelerate.utils import align_module_device
from torch import Tensor

from fairlens.edits.neurons import Neuron
from fairlens.edits.points import Point
from fairlens.engine.anatomy import Tap
from fairlens.engine.model import Model


def importance(model: Model) -> Tensor:
    """Peak-to-peak magnitude of each neuron's gate row plus that of its up row: [layer, neuron]."""

    def peak_to_peak(tap: Tap) -> Tensor:
        with model.held(), align_module_device(tap.module):
            return (tap.weight.amax(dim=1).float() + tap.weight.amin(dim=1).float().abs()).cpu()

    layers = ((*mlp.taps["mlp.gate"], *mlp.taps["mlp.up"]) for mlp in model.anatomy.mlps)
    return torch.stack([peak_to_peak(gate) + peak_to_peak(up) for gate, up in layers])


def logit_shifts(model: Model, neuron: Neuron) -> Tensor:
    """The direction in which a positive activation pushes each token's logit, centred on 0.

    This is the direct path alone: the neuron's `down_proj` column through the final norm and the
    output embedding. Later layers may add to it or undo it.
    """
    decoder = model.network.get_decoder()
    norms = [part for part in decoder.children() if "Norm" in type(part).__name__]
    down = model.anatomy.taps(Point("mlp.hidden", neuron.layer))[0].module
    with model.held(), align_module_device(down):
        direction = down.weight[None, None, :, neuron.neuron]
        direction = norms[-1](direction) if norms else direction
        shifts: Tensor = model.network.get_output_embeddings()(direction)[0, 0].float()
        return (shifts - shifts.mean()).cpu()
