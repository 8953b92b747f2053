"""Points, the named places in a model where hooks change or read activations."""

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
    """A named place in one layer. The activations there are [row, position, feature].

    At an attention point, `layer` counts only the layers with attention. In a mixture of experts,
    an edit indexes all experts' neurons together, while code that reads activations gets the routed
    experts' separately, at the `path` EXPERTS.
    """

    name: Place
    layer: int = 0
    path: str = ""


OUTPUT = Point("output")
EXPERTS = "experts"


class Change(ABC):
    """A function that an edit applies to the activations at one point, to each token on its own.

    Equal changes must compute the same, since passes share the layers in which their changes agree.
    """

    # Position 0 is an attention sink, and its values are far outside any other token's.
    spares_position_0: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, values: Tensor) -> Tensor: ...

    def within(self, features: range) -> Change | None:
        """Restrict the change to a range of features, renumbered from 0. None means no change."""
        raise FairLensError("This edit cannot act on a mixture of experts. Use a dense model.")


class Addition(Change):
    """A change at a "projection", which maps the module's input to a term added to its output."""

    @property
    @abstractmethod
    def sizes(self) -> tuple[int, int]:
        """The widths of the module's output and input."""

    @abstractmethod
    def matrix(self) -> Tensor:
        """Return the [output, input] matrix that the change adds to the module's weights."""


class Shape(NamedTuple):
    """What a part may need to know of a model, beyond its `ModelInfo`.

    `projections` are the linear modules inside the layers, each as its layer and its path there.
    """

    attention_layers: int
    width: int
    projections: frozenset[tuple[int, str]] = frozenset()
