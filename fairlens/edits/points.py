"""The named places in a model where an edit acts and a reader looks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from fairlens.errors import FairLensError

if TYPE_CHECKING:
    from torch import Tensor

Place = Literal[
    "attention.input",  # What the query, key and value projections read.
    "attention.weights",  # [row, head, query, key]. It can only be read.
    "attention.heads",  # The heads' outputs side by side, before they are mixed.
    "mlp.gate",  # The output of the gate projection, before its activation function.
    "mlp.up",
    "mlp.hidden",  # The neurons: what the down projection reads.
    "mlp.routes",  # The experts that each token goes to. It can only be read.
    "projection",  # The output of the linear module at a path within a layer.
    "residual",  # What a layer passes on.
    "output",  # The last layer's, after the final norm. It can only be read.
]


class Point(NamedTuple):
    """Values there are [row, position, feature]. Attention's `layer` counts attention layers.

    To an edit, an MLP's point has all of the layer's neurons. A reader gets those of routed
    experts apart from the others, at the `path` EXPERTS.
    """

    name: Place
    layer: int = 0
    path: str = ""


OUTPUT = Point("output")
EXPERTS = "experts"


class Change(ABC):
    """What a part does to the values at one point, to each token on its own.

    Changes that are equal must do the same, since passes share the layers that they agree on.
    """

    # Position 0 is where attention rests, and its values are far outside any other token's.
    spares_position_0: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, values: Tensor) -> Tensor: ...

    def within(self, features: range) -> Change | None:
        """What it does to some of the features, counted from their first. None if nothing."""
        raise FairLensError("This edit cannot act on a mixture of experts. Use a dense model.")


class Addition(Change):
    """The change at a "projection": it takes the module's input, and adds to its output."""

    @property
    @abstractmethod
    def sizes(self) -> tuple[int, int]:
        """Of the output and the input."""

    @abstractmethod
    def matrix(self) -> Tensor:
        """What it adds to the weights, in that shape."""


class Shape(NamedTuple):
    """What a part may need to know of a model, beyond its `ModelInfo`.

    `projections` are the linear modules inside the layers, each as its layer and its path there.
    """

    attention_layers: int
    width: int
    projections: frozenset[tuple[int, str]] = frozenset()
