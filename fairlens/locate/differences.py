"""Each neuron's signed difference between the two prompts of a pair."""

from collections.abc import Iterator, Sequence

from torch import Tensor

from fairlens.engine.activations import pooled_activations
from fairlens.engine.model import Model
from fairlens.pairs.alignment import position_weights
from fairlens.pairs.prompts import PairTokens

# The main site is the last, whichever others there are.
MAIN = -1


def differences(model: Model, pairs: Sequence[PairTokens]) -> Iterator[tuple[list[int], Tensor]]:
    """A batch at a time, the indices of its pairs and [pair, site, layer, neuron]."""
    groups = [(pair.first, pair.second) for pair in pairs]
    return pooled_activations(model, groups, [position_weights(*pair) for pair in pairs])
