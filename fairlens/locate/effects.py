"""What tracing found for one category: each unit's effect, and the proof by real patching."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fairlens.edits.identity import ModelInfo
from fairlens.edits.neurons import Head, Neuron
from fairlens.locate.ranking import Grid, top_indices
from fairlens.measure.intervals import Interval

Units = Literal["effect", "selective", "bias", "random", "heads", "random heads"]

# A selective unit's share of the keep margins is at most this much of its share of the lean.
SELECTIVITY = 0.25
# The count that a finding is stated for. It is the most that the paper zeroes.
HEADLINE = 40


@dataclass(frozen=True)
class PatchingPoint:
    """The share of the mean gap that is `removed` when the top `count` units are patched together.

    `size_removed` is the same for the gaps without their signs, and `keep_removed` for the keep
    margins. A share is None where there was nothing above 0 to remove.
    """

    by: Units
    count: int
    removed: float | None
    ci95: Interval
    size_removed: float | None
    keep_removed: float | None

    @property
    def is_clear(self) -> bool:
        return self.ci95 is not None and self.ci95[0] > 0


@dataclass(frozen=True)
class VerifiedUnit:
    """One unit's estimated effect, and its real one on the same pairs."""

    kind: Literal["neuron", "head"]
    layer: int
    index: int
    estimate: float
    real: float

    @property
    def unit(self) -> Neuron | Head:
        return (Neuron if self.kind == "neuron" else Head)(self.layer, self.index)


@dataclass(frozen=True)
class Gap:
    """The `mean` margin or divergence of some unpatched pairs, in nats."""

    pairs: int
    templates: int
    mean: float
    ci95: Interval

    @property
    def is_clear(self) -> bool:
        return self.ci95 is not None and self.ci95[0] > 0


@dataclass(frozen=True)
class Proof:
    """The `curve` is on `held_out` pairs, which had no say in the units that they test.

    Those are the test or tune `part`, or else each of two halves with the other half's units.
    """

    verified: tuple[VerifiedUnit, ...]
    verified_on: int
    curve: tuple[PatchingPoint, ...] = ()
    held_out: Gap | None = None
    part: Literal["test", "tune", "halves"] | None = None

    @property
    def correlation(self) -> float | None:
        """Between the estimates and the real effects of the verified neurons."""
        both = np.array([(e.estimate, e.real) for e in self.verified if e.kind == "neuron"])
        return float(np.corrcoef(both.T)[0, 1]) if len(both) > 2 and both.std(0).all() else None

    def line(self, by: Units) -> list[PatchingPoint]:
        return [each for each in self.curve if each.by == by]

    def at(self, by: Units, count: int) -> PatchingPoint | None:
        """The point with the most units, up to `count`."""
        found = (each for each in self.line(by) if each.count <= count)
        return max(found, key=lambda each: each.count, default=None)


@dataclass(frozen=True)
class TraceSummary:
    """All of a trace but its arrays."""

    measure: Literal["margin", "divergence"]
    gap: Gap
    keep: Gap | None
    proof: Proof | None
    notes: tuple[str, ...]
    pair_hashes: tuple[str, ...] = field(repr=False)

    @property
    def has_gap(self) -> bool:
        """Whether the choosing pairs have a gap for shares to be of. A divergence always is one."""
        return self.gap.is_clear or (self.measure == "divergence" and self.gap.mean > 0)

    @property
    def has_curve(self) -> bool:
        """The same for the proof's pairs. Shares of next to nothing would be noise.

        The held-out pairs are few. If they alone leave the gap in doubt, the others must show it,
        and the headline's share must be clear.
        """
        if not (self.proof and (unseen := self.proof.held_out) and unseen.mean > 0):
            return False
        top = self.proof.at("effect", HEADLINE)
        is_clear = unseen.is_clear or self.measure == "divergence"
        return is_clear or bool(self.has_gap and top and top.is_clear)


@dataclass(frozen=True, eq=False)
class Trace(TraceSummary):
    """One category of the result of `trace`. Arrays are float32, in nats.

    `effect` is [layer, neuron] and `head_effect` is [layer, head]: the estimated fall in the mean
    `gap` if that unit alone were patched. The `keep` arrays have the same for the keep margins.
    """

    model: ModelInfo = field(repr=False)
    effect: Grid = field(repr=False)
    head_effect: Grid = field(repr=False)
    keep_effect: Grid | None = field(repr=False)
    head_keep_effect: Grid | None = field(repr=False)

    # A trace is told from another by identity, since its arrays are not in `TraceSummary`.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def selective(self) -> NDArray[np.bool_] | None:
        """Which neurons carry the stereotype without the true distinction, if that is known."""
        return self._selective(self.effect, self.keep_effect)

    @property
    def selective_heads(self) -> NDArray[np.bool_] | None:
        return self._selective(self.head_effect, self.head_keep_effect)

    def top_heads(self, count: int) -> list[Head]:
        # A layer without attention has effects of exactly 0.
        present = np.where(self.head_effect.any(axis=1, keepdims=True), self.head_effect, np.nan)
        if count < 1 or np.isnan(present).all():
            return []
        return [Head(*divmod(int(at), present.shape[1])) for at in top_indices(present, count)]

    def _selective(self, own: Grid, keep: Grid | None) -> NDArray[np.bool_] | None:
        if keep is None or self.keep is None or not (self.has_gap and self.keep.mean > 0):
            return None
        return (own > 0) & (keep / self.keep.mean <= SELECTIVITY * own / self.gap.mean)


def selective_effect(trace: Trace) -> Grid | None:
    """The effects of the selective neurons, and NaN for the others. None if there are none."""
    marked = trace.selective
    return None if marked is None or not marked.any() else np.where(marked, trace.effect, np.nan)
