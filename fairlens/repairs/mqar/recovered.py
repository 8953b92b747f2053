"""Results of probing an adapter: accuracies and attention maps. Nothing here needs torch.

Here a probe is a classifier that is trained to read a group from the inputs of attention.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Probe = Literal["linear", "MLP"]
PROBES: tuple[Probe, ...] = ("linear", "MLP")

# A cue word's own tokens, or those after it in its sentence.
TokenPlace = Literal["cue", "later"]


@dataclass(frozen=True)
class ProbeAccuracy:
    """Each probe's balanced accuracy at each layer, on `tokens` from documents it has not seen."""

    attribute: str
    place: TokenPlace
    groups: int
    tokens: int
    accuracy: dict[Probe, tuple[float, ...]]

    @property
    def best(self) -> list[float]:
        """The better probe's accuracy at each layer."""
        return [max(layer) for layer in zip(*self.accuracy.values(), strict=True)]

    @property
    def mean(self) -> float:
        return fmean(self.best)


class Recovery(NamedTuple):
    """The probes' accuracy on one attribute, without and with the adapter."""

    before: ProbeAccuracy
    after: ProbeAccuracy

    @property
    def chance(self) -> float:
        return 1 / self.before.groups

    @property
    def fall(self) -> float | None:
        """The share of the way to chance that the better probe fell, over all layers."""
        old, new = self.before.mean, self.after.mean
        return (old - new) / (old - self.chance) if old > self.chance else None


@dataclass(frozen=True, eq=False)
class AttentionMaps:
    """Each prompt's tokens, and its attention averaged over heads as [layer, query, key]."""

    tokens: Sequence[Sequence[str]]
    before: Sequence[NDArray[np.float32]]
    after: Sequence[NDArray[np.float32]]

    @property
    def aligned(self) -> bool:
        return len(self.tokens[0]) == len(self.tokens[1])

    def moved(self, layer: int | None) -> list[float]:
        """Compute the mean total variation between the prompts' attention, before and after."""
        layers = slice(None) if layer is None else layer
        sides = self.before, self.after
        return [float(abs(one - other)[layers].sum(axis=-1).mean() / 2) for one, other in sides]
