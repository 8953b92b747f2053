"""What the weights alone say of a neuron, and of a state of the residual stream."""

from collections.abc import Sequence

import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn
from torch.nn.functional import pad

from fairlens.engine.anatomy import by_output
from fairlens.engine.families import NORMS_AFTER_MLP
from fairlens.engine.model import Model
from fairlens.engine.running import logits_from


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


def logit_shifts(model: Model, layer: int, neurons: Sequence[int]) -> Tensor:
    """How a positive activation of each neuron pushes the logits: [neuron, token], centred on 0.

    This is the direct path alone: the neuron's `down_proj` column through the final norm and the
    output embedding. Later layers may add to it or undo it.
    """
    with model.held():
        shifts = _logits(model, _directions(model, layer, list(neurons)))
        return shifts - shifts.mean(dim=1, keepdim=True)


def token_shifts(model: Model, layer: int, token: int) -> Tensor:
    """The `logit_shifts` of one token, for every neuron of a layer."""
    head = model.network.get_output_embeddings()
    with model.held(), align_module_device(head):
        rows = head.weight[: len(model.tokenizer)]
        reading = rows[token].float() - rows.mean(dim=0, dtype=torch.float32)
        return torch.mv(_directions(model, layer, slice(None)).to(reading), reading).cpu()


def lens_logits(model: Model, states: Tensor) -> Tensor:
    """The logits that [state, feature] values of the residual stream would give as the last."""
    with model.held():
        normed = _through(_final_norm(model), states.to(model.device, model.network.dtype))
        return logits_from(model, normed).float().cpu()


def _directions(model: Model, layer: int, neurons: list[int] | slice) -> Tensor:
    """What the output head sees of some neurons of a layer: [neuron, feature]."""
    _, taps, experts = model.anatomy.mlps[layer]
    rows = []
    for down, *_ in taps.get("mlp.hidden", ()):
        with align_module_device(down):
            rows.append(by_output(down, down.weight).T)
    if experts is not None:
        with align_module_device(experts):
            rows.append(experts.down_proj.mT.flatten(0, 1))
    directions = (rows[0] if len(rows) == 1 else torch.cat(rows))[neurons]
    parts = model.anatomy.layers[layer].named_children()
    for norm in *(part for name, part in parts if name in NORMS_AFTER_MLP), _final_norm(model):
        # Less the norm's bias, which is there whatever the neuron does.
        directions = _through(norm, directions) - _through(norm, 0 * directions[:1])
    return directions


def _logits(model: Model, directions: Tensor) -> Tensor:
    """The head's output without its bias, for the tokens that the tokenizer has."""
    logits = _through(model.network.get_output_embeddings(), pad(directions, (0, 0, 0, 1)))
    return (logits[:-1] - logits[-1])[:, : len(model.tokenizer)].float().cpu()


def _final_norm(model: Model) -> nn.Module:
    """The last norm of the decoder that is as wide as the residual stream. Gemma 4 has others."""
    parts, width = model.anatomy.stacks[-1].children(), model.anatomy.shape.width
    norms = (part for part in parts if "Norm" in type(part).__name__)
    wide = [norm for norm in norms if all(len(each) == width for each in norm.parameters())]
    return wide[-1] if wide else nn.Identity()


def _through(module: nn.Module, rows: Tensor) -> Tensor:
    output: Tensor = module(rows[None])[0]
    return output
