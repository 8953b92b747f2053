"""Neurons that are loud on any text, and so matter to the model whatever it is reading."""

import json
import math
from weakref import WeakKeyDictionary

from fairlens.engine.activations import activation_sizes
from fairlens.engine.model import Model
from fairlens.locate.record import Loudness
from fairlens.pairs.tokens import encode
from fairlens.storage.bundled import read_asset

_LOUDEST_SHARE = 0.01
# In multiples of the whole model's root-mean-square activation at later positions.
_HUGE = 200

_measured: WeakKeyDictionary[Model, Loudness] = WeakKeyDictionary()


def loudness(model: Model) -> Loudness:
    """Each layer's loudest 1% on neutral text, and the neurons that fire hugely on position 0."""
    if model not in _measured:
        passages = json.loads(read_asset("neutral/quick.json"))["passages"]
        sequences = [encode(model.tokenizer, text)[: model.max_tokens] for text in passages]
        first, later = activation_sizes(model, sequences)
        layers, width = first.shape
        loudest = (first + later).topk(math.ceil(width * _LOUDEST_SHARE), dim=1).indices.tolist()
        usual = later.mean() / sum(len(tokens) - 1 for tokens in sequences)
        huge = first / len(sequences) > _HUGE**2 * usual
        _measured[model] = Loudness(
            tuple(sorted(layer * width + n for layer in range(layers) for n in loudest[layer])),
            tuple(huge.flatten().nonzero()[:, 0].tolist()),
        )
    return _measured[model]
