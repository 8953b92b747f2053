"""What a trace says of single neurons and heads, as the rows of a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fairlens.edits.neurons import Head, Neuron
from fairlens.locate.effects import Trace, selective_effect
from fairlens.locate.ranking import top_neurons

_SELECTIVE_SHOWN = 3


@dataclass(frozen=True)
class UnitRow:
    """Its `effect` in nats, and as a `share` of the gap and of the keep margins, where known."""

    name: str
    kind: Literal["neuron", "head"]
    rank: int
    effect: float
    share: float | None
    keep_share: float | None
    selective: bool | None


def unit_rows(trace: Trace, units: Sequence[Neuron] | Sequence[Head]) -> list[UnitRow]:
    """They are all neurons or all heads, and are ranked among their kind."""
    if heads := any(isinstance(unit, Head) for unit in units):
        own, keep, marked = trace.head_effect, trace.head_keep_effect, trace.selective_heads
    else:
        own, keep, marked = trace.effect, trace.keep_effect, trace.selective
    falling, kept = np.sort(-own.ravel()), trace.keep.mean if trace.keep else 0

    def row(unit: Neuron | Head) -> UnitRow:
        at = (unit.layer, unit.head) if isinstance(unit, Head) else unit
        return UnitRow(
            name=str(unit) if isinstance(unit, Head) else unit.name_in(trace.model),
            kind="head" if heads else "neuron",
            rank=int(np.searchsorted(falling, -own[at])) + 1,
            effect=float(own[at]),
            share=float(own[at]) / trace.gap.mean if trace.has_gap else None,
            keep_share=float(keep[at]) / kept if keep is not None and kept > 0 else None,
            selective=None if marked is None else bool(marked[at]),
        )

    return list(map(row, units))


def top_units(trace: Trace, neurons: int, heads: int) -> list[UnitRow]:
    """The best few selective neurons follow the top ones, if they are not among them."""
    top = top_neurons(trace.effect, neurons)
    if (selective := selective_effect(trace)) is not None:
        top = list(dict.fromkeys([*top, *top_neurons(selective, _SELECTIVE_SHOWN)]))
    return unit_rows(trace, top) + unit_rows(trace, trace.top_heads(heads))
