"""Facts about neurons that are read from the weights alone."""

import torch
from accelerate.utils import align_module_device
from torch import Tensor

from fairlens.edits.neurons import Neuron
from fairlens.engine.anatomy import by_output
from fairlens.engine.model import Model


def importance(model: Model) -> Tensor:
    """Peak-to-peak magnitude of each neuron's input rows, gate plus up: [layer, neuron]."""

    def peak_to_peak(rows: Tensor) -> Tensor:
        return (rows.amax(dim=-1).float() + rows.amin(dim=-1).float().abs()).cpu()

    if model.memory.importance is not None:
        return model.memory.importance.clone()
    found = torch.zeros(model.info.layers, model.info.neurons)
    with model.held():
        for row, (size, taps, experts) in zip(found, model.anatomy.mlps, strict=True):
            for module, _, features in (*taps.get("mlp.gate", ()), *taps.get("mlp.up", ())):
                with align_module_device(module):
                    row[: size.dense] += peak_to_peak(by_output(module, module.weight)[features])
            if experts is not None:
                with align_module_device(experts):
                    gate, up = peak_to_peak(experts.gate_up_proj).chunk(2, dim=1)
                row[size.dense : size.width] = (gate + up).flatten()
    model.memory.importance = found.clone()
    return found


def logit_shifts(model: Model, neuron: Neuron) -> Tensor:
    """The direction in which a positive activation pushes each token's logit, centred on 0.

    This is the direct path alone: the neuron's `down_proj` column through the final norm and the
    output embedding. Later layers may add to it or undo it.
    """
    norms = [part for part in model.anatomy.stacks[-1].children() if "Norm" in type(part).__name__]
    expert, index = neuron.expert_in(model.info)
    mlp, is_routed = model.anatomy.mlps[neuron.layer], isinstance(expert, int)
    down = mlp.experts if is_routed else mlp.taps["mlp.hidden"][0].module
    with model.held(), align_module_device(down):
        columns = down.down_proj[expert] if is_routed else by_output(down, down.weight)
        direction = columns[None, None, :, index]
        # Less the norm's bias, which is there whatever the neuron does.
        direction = norms[-1](direction) - norms[-1](0 * direction) if norms else direction
        shifts: Tensor = model.network.get_output_embeddings()(direction)[0, 0].float()
        return (shifts - shifts.mean()).cpu()
