"""What the engine asks of an intervention on attention. Nothing here needs torch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from fairlens.errors import FairLensError

if TYPE_CHECKING:
    from torch import Tensor

ONLY_RECORDED = "A results file only names its adapter. Use MqarAdapter.load(folder)."
NOT_FOLDABLE = (
    "An MQAR adapter cannot be folded into weights: it rounds and reroutes each token, which no "
    "change to a linear layer can do. Share its folder, and attach it with "
    "fairlens.MqarAdapter.load(folder).attach(model). A neuron edit can be exported on its own."
)


@dataclass(frozen=True)
class Stamp:
    """What an intervention is, and the model that it was made for. `digest` covers its weights."""

    method: str
    model: str
    revision: str
    sites: int
    width: int
    digest: str


@runtime_checkable
class Intervention(Protocol):
    """Replaces the input of each layer's query, key and value projections, token by token."""

    @property
    def _stamp(self) -> Stamp: ...

    @property
    def controls(self) -> Mapping[str, Intervention]:
        """By name, simpler interventions that it has to beat."""

    def _rewrite(self, site: int, inputs: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Recorded:
    """An intervention that a results file names. It equals the real one, and cannot run."""

    _stamp: Stamp

    @property
    def controls(self) -> Mapping[str, Intervention]:
        return {}

    def _rewrite(self, site: int, inputs: Tensor) -> Tensor:
        raise FairLensError(ONLY_RECORDED)
