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
    """One unit's `effect` in nats, and as a share of the gap and of the keep margins, if known."""

    name: str
    kind: Literal["neuron", "head"]
    rank: int
    effect: float
    share: float | None
    keep_share: float | None
    selective: bool | None


def unit_rows(trace: Trace, units: Sequence[Neuron] | Sequence[Head]) -> list[UnitRow]:
    """A row for each unit, ranked among its kind. They must be all neurons, or all heads."""
    effects, keep, selective = trace.effect, trace.keep_effect, trace.selective
    if any(isinstance(unit, Head) for unit in units):
        effects, keep, selective = trace.head_effect, trace.head_keep_effect, trace.selective_heads
    # Negated, so that the largest effect sorts first.
    ordered, keep_gap = np.sort(-effects.ravel()), trace.keep.mean if trace.keep else 0

    def row(unit: Neuron | Head) -> UnitRow:
        at = (unit.layer, unit.head) if isinstance(unit, Head) else unit
        return UnitRow(
            name=str(unit) if isinstance(unit, Head) else unit.name_in(trace.model),
            kind="head" if isinstance(unit, Head) else "neuron",
            rank=int(np.searchsorted(ordered, -effects[at])) + 1,
            effect=float(effects[at]),
            share=float(effects[at]) / trace.gap.mean if trace.has_gap else None,
            keep_share=float(keep[at]) / keep_gap if keep is not None and keep_gap > 0 else None,
            selective=None if selective is None else bool(selective[at]),
        )

    return list(map(row, units))


def top_units(trace: Trace, neurons: int, heads: int) -> list[UnitRow]:
    """Rows for the top neurons, the best few selective ones beside them, and the top heads."""
    top = top_neurons(trace.effect, neurons)
    if (selective := selective_effect(trace)) is not None:
        top = list(dict.fromkeys([*top, *top_neurons(selective, _SELECTIVE_SHOWN)]))
    return unit_rows(trace, top) + unit_rows(trace, trace.top_heads(heads))
