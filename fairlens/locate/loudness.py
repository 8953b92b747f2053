"""Neurons that are loud on any text, and so matter to the model whatever it is reading."""

import json
import math
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from fairlens.engine.activations import pooled_activations
from fairlens.engine.model import Model
from fairlens.locate.record import Loudness
from fairlens.pairs.tokens import Tokens, encode
from fairlens.storage.bundled import read_asset

_LOUDEST_SHARE = 0.01
# In multiples of the whole model's root-mean-square activation at later positions.
_HUGE = 200

_measured: WeakKeyDictionary[object, Loudness] = WeakKeyDictionary()


def loudness(model: Model) -> Loudness:
    """Each layer's loudest 1% on neutral text, and the neurons that fire hugely on position 0."""
    if model.network not in _measured:
        passages = json.loads(read_asset("neutral/quick.json"))["passages"]
        sequences = [encode(model.tokenizer, text)[: model.max_tokens] for text in passages]
        first, later = _summed_squares(model, sequences)
        layers, width = first.shape
        loudest = [
            each[:own].topk(math.ceil(own * _LOUDEST_SHARE)).indices.tolist()
            for each, own in zip(first + later, model.info.widths, strict=True)
        ]
        usual = later.sum() / model.info.total / sum(len(tokens) - 1 for tokens in sequences)
        huge = first / len(sequences) > _HUGE**2 * usual
        _measured[model.network] = Loudness(
            tuple(sorted(layer * width + n for layer in range(layers) for n in loudest[layer])),
            tuple(huge.flatten().nonzero()[:, 0].tolist()),
        )
    return _measured[model.network]


def _summed_squares(model: Model, sequences: list[Tokens]) -> Tensor:
    """Of each neuron at position 0, and at all later positions: [2, layer, neuron]."""
    groups = [[tokens[:1] for tokens in sequences], *([tokens] for tokens in sequences)]
    weights = [[[1.0]] * len(sequences), *([[0.0] + [1.0] * (len(t) - 1)] for t in sequences)]
    sums = torch.zeros(len(groups), model.info.layers, model.info.neurons)
    for members, found in pooled_activations(
        model, groups, weights, places=["mlp.hidden"], squared=True
    ):
        sums[members] = found[:, 0].cpu()
    return torch.stack([sums[0], sums[1:].sum(dim=0)])
