"""What probes read from attention's inputs, and where attention goes. Nothing here needs torch."""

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
        return [max(layer) for layer in zip(*self.accuracy.values(), strict=True)]

    @property
    def mean(self) -> float:
        return fmean(self.best)


class Recovery(NamedTuple):
    before: ProbeAccuracy
    after: ProbeAccuracy

    @property
    def chance(self) -> float:
        return 1 / self.before.groups

    @property
    def fall(self) -> float | None:
        """How much of the way to chance the better probe fell, over all layers. 1 is all of it."""
        old, new = self.before.mean, self.after.mean
        return (old - new) / (old - self.chance) if old > self.chance else None


@dataclass(frozen=True, eq=False)
class AttentionMaps:
    """For each prompt of a pair, the mean of the heads' weights: [layer, query, key]."""

    tokens: Sequence[Sequence[str]]
    before: Sequence[NDArray[np.float32]]
    after: Sequence[NDArray[np.float32]]

    @property
    def aligned(self) -> bool:
        return len(self.tokens[0]) == len(self.tokens[1])

    def moved(self, layer: int | None) -> list[float]:
        """Before and after, the mean total variation between the two prompts' attention."""
        layers = slice(None) if layer is None else layer
        sides = self.before, self.after
        return [float(abs(one - other)[layers].sum(axis=-1).mean() / 2) for one, other in sides]
