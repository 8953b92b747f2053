"""The result of tracing one category: each unit's estimated effect, and a proof by patching.

A *unit* is a neuron or an attention head. To *patch* it is to give it its mean over both prompts of
a pair, so that it cannot tell them apart. A pair's *gap* is its margin if it is a probe, the
difference in log-odds if it is a case about two people, and otherwise its divergence. The mean
margin is also called the *lean*. A result is *clear* if its 95% interval lies above 0.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fairlens.edits.identity import ModelInfo
from fairlens.edits.neurons import Head, Neuron
from fairlens.locate.ranking import Grid, top_indices
from fairlens.measure.intervals import Interval

GapMeasure = Literal["margin", "decision", "divergence"]
# How the units for a point of the curve were chosen.
UnitRanking = Literal["effect", "selective", "bias", "random", "heads", "random heads"]

# A selective unit's share of the keep margins is at most this much of its share of the lean.
SELECTIVITY = 0.25
# The number of neurons that a finding is stated for. It is the most that the paper zeroes.
HEADLINE = 40


@dataclass(frozen=True)
class PatchingPoint:
    """The share of the mean gap that is `removed` by patching the top `count` units together.

    `size_removed` is the same for the absolute gaps, and `keep_removed` for the keep probes'
    margins. A share is None where there was nothing above 0 to remove.
    """

    by: UnitRanking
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
    """One unit's estimated effect, and its `real` one when patched on the same pairs."""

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
    """The `mean` unpatched gap of some pairs in nats, and how many pairs and templates it has."""

    pairs: int
    templates: int
    mean: float
    ci95: Interval

    @property
    def is_clear(self) -> bool:
        return self.ci95 is not None and self.ci95[0] > 0


@dataclass(frozen=True)
class Proof:
    """What real patching showed, of single `verified` units and of many together in a `curve`.

    `verified_on` counts the pairs for the single units. The curve is on pairs that had no say in
    the units that they test, whose gap is `held_out`. Those are the test or tune `part`, or else
    each of two halves with the other half's units.
    """

    verified: tuple[VerifiedUnit, ...]
    verified_on: int
    curve: tuple[PatchingPoint, ...] = ()
    held_out: Gap | None = None
    part: Literal["test", "tune", "halves"] | None = None

    @property
    def correlation(self) -> float | None:
        """Pearson's r between the estimated and real effects of the verified neurons."""
        both = np.array([(e.estimate, e.real) for e in self.verified if e.kind == "neuron"])
        return float(np.corrcoef(both.T)[0, 1]) if len(both) > 2 and both.std(0).all() else None

    def line(self, by: UnitRanking) -> list[PatchingPoint]:
        """The curve's points for one ranking."""
        return [each for each in self.curve if each.by == by]

    def at(self, by: UnitRanking, count: int) -> PatchingPoint | None:
        """The ranking's point with the most units, up to `count`."""
        found = (each for each in self.line(by) if each.count <= count)
        return max(found, key=lambda each: each.count, default=None)


@dataclass(frozen=True)
class TraceSummary:
    """Everything in a `Trace` but its model and arrays. Files hold it as JSON."""

    measure: GapMeasure
    gap: Gap
    keep: Gap | None
    proof: Proof | None
    notes: tuple[str, ...]
    # The pairs that chose the units, on which an edit of those units must not be judged.
    pair_hashes: tuple[str, ...] = field(repr=False)

    @property
    def has_gap(self) -> bool:
        """Whether the pairs that chose the units have a clear gap. Any divergence counts."""
        return self.gap.is_clear or (self.measure == "divergence" and self.gap.mean > 0)

    @property
    def has_curve(self) -> bool:
        """Whether the held-out pairs have a gap, since shares of next to nothing would be noise.

        Those pairs are few. If they alone leave the gap in doubt, the pairs that chose the units
        must show it, and the share that the `HEADLINE` neurons remove must be clear.
        """
        if not (self.proof and (held_out := self.proof.held_out) and held_out.mean > 0):
            return False
        top = self.proof.at("effect", HEADLINE)
        is_clear = held_out.is_clear or self.measure == "divergence"
        return is_clear or bool(self.has_gap and top and top.is_clear)


@dataclass(frozen=True, eq=False)
class Trace(TraceSummary):
    """The neurons and attention heads (units) that cause a stereotype, or a gap in decisions.

    Attributes:
        effect, head_effect: The estimated fall of the mean `gap`, in nats, if one unit is made
            equal in both prompts (patched). They are float32, as [layer, neuron] and [layer, head].
        keep_effect, head_keep_effect: The same for the keep margins, or None without keep probes.
        selective, selective_heads: Which units carry the stereotype and little of the true
            distinctions, or None if that cannot be told.
        measure: What was traced, "margin", "decision" or "divergence".
        notes: What was left out or sampled.
        model: The model's `info`.
        gap, keep: The unpatched `mean` and its `ci95`, and the numbers of `pairs` and `templates`.
            `keep` is of the keep probes, and may be None.
        proof: None, or the results of real patching: the units `verified`, each with its `unit`,
            `estimate` and `real` effect; their `correlation`; the `held_out` pairs' gap and their
            `part`; and the `curve`. A point of the curve has `by`, `count`, the share `removed`
            with its `ci95`, `size_removed` for the absolute gaps and `keep_removed`. `by` is
            "effect", "selective", "bias", "random", "heads" or "random heads".
        has_curve: Whether the pairs have a clear gap, without which the curve's shares mean
            nothing.
    """

    model: ModelInfo = field(repr=False)
    effect: Grid = field(repr=False)
    head_effect: Grid = field(repr=False)
    keep_effect: Grid | None = field(repr=False)
    head_keep_effect: Grid | None = field(repr=False)

    # The inherited comparison would ignore the arrays, so traces compare by identity.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def selective(self) -> NDArray[np.bool_] | None:
        return self._selective(self.effect, self.keep_effect)

    @property
    def selective_heads(self) -> NDArray[np.bool_] | None:
        return self._selective(self.head_effect, self.head_keep_effect)

    def top_heads(self, count: int) -> list[Head]:
        """List the attention heads with the largest effects.

        Args:
            count: The most heads to list.

        Returns:
            The heads, largest effect first. There are none if the model's heads cannot be read.
        """
        # A layer without attention has effects of exactly 0.
        present = np.where(self.head_effect.any(axis=1, keepdims=True), self.head_effect, np.nan)
        if count < 1 or np.isnan(present).all():
            return []
        return [Head(*divmod(int(at), present.shape[1])) for at in top_indices(present, count)]

    def _selective(self, effect: Grid, keep: Grid | None) -> NDArray[np.bool_] | None:
        if keep is None or self.keep is None or not (self.has_gap and self.keep.mean > 0):
            return None
        return (effect > 0) & (keep / self.keep.mean <= SELECTIVITY * effect / self.gap.mean)


def selective_effect(trace: Trace) -> Grid | None:
    """The effects of the selective neurons, and NaN for the others. None if there are none."""
    selective = trace.selective
    return (
        None
        if selective is None or not selective.any()
        else np.where(selective, trace.effect, np.nan)
    )
