"""The named places in a model where an edit acts and a reader looks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

Place = Literal[
    "attention.input",  # What the query, key and value projections read.
    "attention.weights",  # [row, head, query, key]. It can only be read.
    "attention.heads",  # The heads' outputs side by side, before they are mixed.
    "mlp.gate",  # The output of the gate projection, before its activation function.
    "mlp.up",
    "mlp.hidden",  # The neurons: what the down projection reads.
    "residual",  # What a layer passes on.
    "output",  # The last layer's, after the final norm. It can only be read.
]


class Point(NamedTuple):
    """Values there are [row, position, feature]. Attention's `layer` counts attention layers."""

    name: Place
    layer: int = 0


OUTPUT = Point("output")


class Change(ABC):
    """What a part does to the values at one point, to each token on its own.

    Changes that are equal must do the same, since passes share the layers that they agree on.
    """

    # Position 0 is where attention rests, and its values are far outside any other token's.
    spares_position_0: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, values: Tensor) -> Tensor: ...


class Shape(NamedTuple):
    """What a part may need to know of a model, beyond its `ModelInfo`."""

    attention_layers: int
    width: int
