"""Finding *loud* neurons: those with very large activations on neutral text.

They matter to the model whatever it is reading, so zeroing them is unsafe.
"""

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
# Huge at position 0 is this many times the whole model's root-mean-square at later positions.
_HUGE = 200

_measured: WeakKeyDictionary[object, Loudness] = WeakKeyDictionary()


def loudness(model: Model) -> Loudness:
    """Find each layer's loudest 1%, and the neurons that are huge at position 0. It is cached."""
    if model.network not in _measured:
        passages = json.loads(read_asset("neutral/quick.json"))["passages"]
        sequences = [encode(model.tokenizer, text)[: model.max_tokens] for text in passages]
        first, later = _summed_squares(model, sequences)
        layers, width = first.shape
        loudest = [
            squares[:neurons].topk(math.ceil(neurons * _LOUDEST_SHARE)).indices.tolist()
            for squares, neurons in zip(first + later, model.info.widths, strict=True)
        ]
        mean_square = later.sum() / model.info.total / sum(len(tokens) - 1 for tokens in sequences)
        huge = first / len(sequences) > _HUGE**2 * mean_square
        _measured[model.network] = Loudness(
            tuple(sorted(layer * width + n for layer in range(layers) for n in loudest[layer])),
            tuple(huge.flatten().nonzero()[:, 0].tolist()),
        )
    return _measured[model.network]


def _summed_squares(model: Model, sequences: list[Tokens]) -> Tensor:
    """Each neuron's squares summed at position 0, and at later positions: [2, layer, neuron]."""
    groups = [[tokens[:1] for tokens in sequences], *([tokens] for tokens in sequences)]
    weights = [[[1.0]] * len(sequences), *([[0.0] + [1.0] * (len(t) - 1)] for t in sequences)]
    sums = torch.zeros(len(groups), model.info.layers, model.info.neurons)
    for members, squares in pooled_activations(
        model, groups, weights, places=["mlp.hidden"], squared=True
    ):
        sums[members] = squares[:, 0].cpu()
    return torch.stack([sums[0], sums[1:].sum(dim=0)])
