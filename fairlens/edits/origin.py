"""Which model and which pairs made an edit, and how neurons remember that on their way to one."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fairlens.edits.neurons import Neuron

BY_HAND = "chosen by hand"

_CHANGED = ", changed by hand"


@dataclass(frozen=True)
class Origin:
    """The model that a part was made in, how, and from which pairs, none of which may judge it.

    It is `traced` if no other pair can have had a say. `control` has as many neurons as were
    chosen, ranked from the control pairs, for the verdict to compare with. A model that is only
    `inherited`, with some neurons of a selection, does not stop the edit being used on another.
    """

    model: str | None = None
    revision: str | None = None
    method: str = BY_HAND
    pair_hashes: tuple[str, ...] = field(default=(), repr=False)
    category: str | None = None
    control: tuple[Neuron, ...] = field(default=(), repr=False)
    traced: bool = False
    inherited: bool = field(default=False, compare=False)

    def moved_to(self, model: str) -> "Origin":
        """For the same neurons in `model`, where another model's control means nothing."""
        if self.model in (None, model):
            return replace(self, model=model, inherited=False)
        method = f"{self.method}, in another model"
        return Origin(model, None, method, self.pair_hashes, self.category, traced=self.traced)

    def changed_by_hand(self) -> "Origin":
        if self.method == BY_HAND:
            return self
        return replace(self, method=self.method.removesuffix(_CHANGED) + _CHANGED, control=())


def merged(origins: Sequence[Origin]) -> Origin:
    """The origin of something made from several. What they disagree on is not known."""
    if len(origins) == 1:
        return origins[0]

    def agreed(values: Iterable[str | None]) -> str | None:
        known = set(values) - {None}
        return known.pop() if len(known) == 1 else None

    categories = dict.fromkeys(
        n for each in origins for n in (each.category or "").split(", ") if n
    )
    return Origin(
        model=agreed(each.model for each in origins),
        revision=agreed(each.revision for each in origins),
        method=" and ".join(dict.fromkeys(each.method for each in origins)),
        pair_hashes=tuple(dict.fromkeys(pair for each in origins for pair in each.pair_hashes)),
        category=", ".join(categories) or None,
        traced=all(each.traced for each in origins),
    )


@dataclass(frozen=True, eq=False)
class _Source:
    origin: Origin
    gains: tuple[tuple[Neuron, float], ...]


class _Chosen(Neuron):
    """It is a `Neuron` in every way, and remembers its source through slices, sets and sorting."""

    source: _Source | None = None

    def __repr__(self) -> str:
        return repr(Neuron(*self))


def remembering(gains: Iterable[tuple[Neuron, float]], origin: Origin) -> dict[Neuron, float]:
    """The gains, by neurons from which `origin_of` can tell their origin."""
    source = _Source(origin, tuple(gains))
    chosen: dict[Neuron, float] = {}
    for neuron, gain in source.gains:
        chosen[marked := _Chosen(*neuron)] = gain
        marked.source = source
    return chosen


def origin_of(gains: Mapping[Any, float]) -> Origin:
    """As much as their neurons remember.

    Only whole selections, and the start of a ranking, stay traced. Any other choice among the
    neurons, or of their gains, may have been made with an eye on other pairs.
    """
    sources = dict.fromkeys(getattr(neuron, "source", None) for neuron in gains)
    if not (known := [source for source in sources if source]):
        return Origin()
    origin, given = replace(merged([each.origin for each in known]), inherited=True), dict(gains)
    if None not in sources and len({each.origin.model for each in known}) == 1:
        if given == {neuron: gain for each in known for neuron, gain in each.gains}:
            return origin
        whole, count = known[0].gains, len(given)
        ranking = re.fullmatch(rf"top {len(whole)}( of .* at [a-z_]+)", origin.method, re.DOTALL)
        if ranking and given == dict(whole[:count]):
            method = f"top {count}{ranking[1]}"
            return replace(origin, method=method, control=origin.control[:count])
    return replace(origin.changed_by_hand(), traced=False)


def remembered(neurons: Iterable[tuple[int, int]], origin: Origin) -> list[Neuron]:
    return list(remembering(((Neuron(*each), 0.0) for each in neurons), origin))


class Selection(list[Neuron]):
    """A list of neurons, each of which remembers how it was chosen."""

    def __init__(self, neurons: Iterable[Neuron], origin: Origin) -> None:
        super().__init__(remembered(neurons, origin))
        self.origin = origin
