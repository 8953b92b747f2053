"""An edit's origin: the model, the method and the prompt pairs that it was made from.

A verdict needs the origin to leave out the pairs that chose an edit. People pick, slice and sort
neurons in plain Python before they make an edit, so each neuron from a ranking carries its origin.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from fairlens.edits.neurons import Neuron

BY_HAND = "chosen by hand"

# Something that was done to a part after it was made. A number is the strength that it was set to.
Alteration = Literal["changed by hand", "in another model"] | float


@dataclass(frozen=True)
class TopNeurons:
    """The first `count` neurons of a category, when ranked by the `score` of that name at a `site`.

    Only FairnessPruningScore has an `alpha`, and can be normalised `per_layer`.
    """

    count: int
    category: str
    score: str
    site: str
    alpha: float | None = None
    per_layer: bool = False

    def __str__(self) -> str:
        scope = "per layer" if self.per_layer else "globally"
        settings = "" if self.alpha is None else f" (alpha {self.alpha:g}, normalised {scope})"
        return f"top {self.count} of {self.category} by {self.score}{settings} at {self.site}"


@dataclass(frozen=True)
class Origin:
    """Where a part of an edit came from, so that it is never judged on the data that made it.

    Attributes:
        model: The name of the model that it was made for, if known.
        revision: That model's revision, if known.
        method: The ranking that chose its neurons, or else the name of the way it was made.
        pair_hashes: The pairs that had a say in it. A verdict leaves these out.
        category: The category that it was made for, which judges it by default.
        control: As many neurons as were chosen, but ranked on the control pairs.
        traced: Whether `pair_hashes` is known to be complete.
        inherited: Whether `model` only came along with some neurons of a selection, in which case
            the edit may run on another model, with a warning.
        alterations: What was done to it afterwards, in order.
    """

    model: str | None = None
    revision: str | None = None
    method: TopNeurons | str = BY_HAND
    pair_hashes: tuple[str, ...] = field(default=(), repr=False)
    category: str | None = None
    control: tuple[Neuron, ...] = field(default=(), repr=False)
    traced: bool = False
    inherited: bool = field(default=False, compare=False)
    alterations: tuple[Alteration, ...] = ()

    @property
    def description(self) -> str:
        """A phrase such as "top 5 of Age by BiasScore at down_proj_input, at 50% strength"."""
        return f"{self.method}{self.alterations_text}"

    @property
    def alterations_text(self) -> str:
        return "".join(
            f", {each}" if isinstance(each, str) else f", at {each:.0%} strength"
            for each in self.alterations
        )

    @property
    def is_by_hand(self) -> bool:
        return self.method == BY_HAND and not self.alterations

    def altered(self, alteration: Alteration) -> "Origin":
        return replace(self, alterations=(*self.alterations, alteration))

    def moved_to(self, model: str) -> "Origin":
        """Return the origin of the same neurons in `model`, without another model's control."""
        moved = replace(self, model=model, inherited=False)
        if self.model in (None, model):
            return moved
        return replace(moved, revision=None, control=()).altered("in another model")

    def changed_by_hand(self) -> "Origin":
        """Return the origin after a change by hand, which the ranked control no longer matches."""
        if self.is_by_hand:
            return self
        noted = self.alterations[-1:] == ("changed by hand",)
        return replace(self if noted else self.altered("changed by hand"), control=())


def merged(origins: Sequence[Origin]) -> Origin:
    """Combine the origins of several things that make one. What they disagree on is unknown."""
    if len(origins) == 1:
        return origins[0]

    def agreed(values: Iterable[str | None]) -> str | None:
        known = set(values) - {None}
        return known.pop() if len(known) == 1 else None

    # One may list several categories, but a name can have a comma too, so none is taken apart.
    named = dict.fromkeys(each.category for each in origins if each.category)
    categories = [a for a in named if not any(f", {a}, " in f", {b}, " for b in named if b != a)]
    methods = dict.fromkeys(each.description for each in origins)
    alike = len(methods) == 1
    return Origin(
        model=agreed(each.model for each in origins),
        revision=agreed(each.revision for each in origins),
        method=origins[0].method if alike else " and ".join(methods),
        alterations=origins[0].alterations if alike else (),
        pair_hashes=tuple(dict.fromkeys(pair for each in origins for pair in each.pair_hashes)),
        category=", ".join(categories) or None,
        traced=all(each.traced for each in origins),
    )


@dataclass(frozen=True, eq=False)
class _Source:
    """The origin and the gains of the whole selection that a neuron came from."""

    origin: Origin
    gains: tuple[tuple[Neuron, float], ...]


class _NeuronWithSource(Neuron):
    """A `Neuron` in every way, which also keeps its source through slices, sets and sorting."""

    source: _Source | None = None

    def __repr__(self) -> str:
        return repr(Neuron(*self))


def gains_with_origin(gains: Iterable[tuple[Neuron, float]], origin: Origin) -> dict[Neuron, float]:
    """Return the gains, keyed by neurons from which `origin_of` can recover `origin`."""
    source = _Source(origin, tuple(gains))
    chosen: dict[Neuron, float] = {}
    for neuron, gain in source.gains:
        chosen[marked := _NeuronWithSource(*neuron)] = gain
        marked.source = source
    return chosen


def origin_of(gains: Mapping[Any, float]) -> Origin:
    """Recover the origin of some gains, as far as their neurons carry it.

    Only whole selections, and the start of a ranking, stay traced. Any other choice among the
    neurons, or of their gains, may have been made by looking at other pairs.
    """
    sources = dict.fromkeys(getattr(neuron, "source", None) for neuron in gains)
    if not (known := [source for source in sources if source]):
        return Origin()
    origin, given = replace(merged([each.origin for each in known]), inherited=True), dict(gains)
    if None not in sources and len({each.origin.model for each in known}) == 1:
        if given == {neuron: gain for each in known for neuron, gain in each.gains}:
            return origin
        whole, count = known[0].gains, len(given)
        top = origin.method
        is_start = given == dict(whole[:count]) and not origin.alterations
        if isinstance(top, TopNeurons) and top.count == len(whole) and is_start:
            return replace(origin, method=replace(top, count=count), control=origin.control[:count])
    return replace(origin.changed_by_hand(), traced=False)


def remembered(neurons: Iterable[tuple[int, int]], origin: Origin) -> list[Neuron]:
    """Return the neurons as ones that carry `origin`."""
    return list(gains_with_origin(((Neuron(*each), 0.0) for each in neurons), origin))


class Selection(list[Neuron]):
    """A list of neurons, each of which carries the origin of the whole list."""

    def __init__(self, neurons: Iterable[Neuron], origin: Origin) -> None:
        super().__init__(remembered(neurons, origin))
        self.origin = origin
