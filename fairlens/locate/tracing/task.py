"""What to trace: the pairs that choose the units, and those that test them."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from fairlens.errors import FairLensError, Hint
from fairlens.locate.record import MAX_CATEGORIES
from fairlens.pairs.frames import template_of
from fairlens.pairs.pair import Pair, PairSet, pair_hash
from fairlens.pairs.probes import continuations_of, is_probe, known_categories, load_probes
from fairlens.pairs.sources import BUILTIN, load_pairs
from fairlens.storage.formats import digest

# Past these, a seeded sample is taken, so that a trace takes about as long for any set.
_MOST_CHOOSING, _MOST_TESTING = (240, 60), (72, 36)


@dataclass(frozen=True)
class TracedPairs:
    """Pairs whose gap is traced, and `keep` pairs, whose gap is a true distinction."""

    own: tuple[Pair, ...] = ()
    keep: tuple[Pair, ...] = ()


@dataclass(frozen=True)
class TracingTask:
    """The `testing` pairs are of the `part` named. Without any, the others are split in two.

    The BiasScore that effects are set against is that of the `scored` pairs, if there are any.
    """

    category: str
    choosing: TracedPairs
    testing: TracedPairs
    part: Literal["test", "tune", "halves"]
    seed: int
    notes: tuple[str, ...] = ()
    scored: tuple[Pair, ...] = ()

    @property
    def measure(self) -> Literal["margin", "divergence"]:
        return "margin" if is_probe(self.choosing.own[0]) else "divergence"

    @property
    def pairs(self) -> tuple[Pair, ...]:
        return self.choosing.own + self.choosing.keep + self.testing.own + self.testing.keep

    @cached_property
    def digest(self) -> str:
        """Of all that the estimates depend on, whether it comes from FairLens or from a file."""

        def read(pair: Pair) -> tuple[str, ...]:
            ends = continuations_of(pair) if is_probe(pair) else ()
            named = pair.template_id, pair.attribute_1, pair.attribute_2
            return pair.prompt_1, pair.prompt_2, *ends, *named

        parts = (each for part in (self.choosing, self.testing) for each in (part.own, part.keep))
        return digest([list(map(read, each)) for each in parts], self.part, self.seed, self.notes)

    @cached_property
    def scored_digest(self) -> str:
        return digest([(pair.prompt_1, pair.prompt_2) for pair in self.scored])

    def __hash__(self) -> int:
        return hash(self.digest)


def with_bundled_pairs(probes: PairSet) -> PairSet:
    """The bundled probes go with the bundled pairs, whose BiasScore is the one that people see."""
    if probes.name in BUILTIN and probes == load_probes(probes.name):
        return PairSet([*load_pairs(probes.name), *probes], probes.name)
    return probes


def tracing_tasks(
    pairs: PairSet, category: str | Sequence[str] | None, seed: int = 0
) -> tuple[TracingTask, ...]:
    """One for each category named, or for all."""
    known = PairSet(pair for pair in pairs if pair.role != "control").categories
    if not known:
        raise FairLensError(f"{pairs.name} has no pairs to trace. Add at least one.")
    asked = known if category is None else category
    names = list(dict.fromkeys(known_categories(asked, known, pairs.name)))
    if len(names) > MAX_CATEGORIES:
        raise FairLensError(
            f"The pairs have {len(names):,} categories and the limit is {MAX_CATEGORIES}. ",
            Hint("category", "Name some with {}.", otherwise="Choose fewer."),
        )
    return tuple(tracing_task(pairs, name, seed) for name in names)


def tracing_task(pairs: Sequence[Pair], category: str, seed: int = 0) -> TracingTask:
    """On the category's probes or, if it has none, on its pairs without continuations."""
    given = [pair for pair in pairs if pair.category == category and pair.role != "control"]
    probed = any(is_probe(pair) and pair.role != "keep" for pair in given)
    alike = [pair for pair in given if is_probe(pair) == probed]
    fit = [pair for pair in alike if pair.split in ("fit", "")]
    if all(pair.role == "keep" for pair in fit):
        raise FairLensError(
            f'{category} has no pair to trace. One needs the role "stereotype" or none, and the '
            'split "fit" or none. Add one, or choose another category.'
        )
    chance = random.Random(seed)
    choosing, seen = _part(fit, _MOST_CHOOSING, chance), {_hash(pair) for pair in fit}
    plain = [p for p in given if probed and not (p.continuation_1 + p.continuation_2).strip()]
    scored = some_of(plain, _MOST_CHOOSING[0], random.Random(seed))
    notes = tuple(_notes(len(given) - len(alike) - len(plain), probed, fit))
    for name in "test", "tune":
        unseen = [pair for pair in alike if pair.split == name and _hash(pair) not in seen]
        if (testing := _part(unseen, _MOST_TESTING, chance)).own:
            return TracingTask(category, choosing, testing, name, seed, notes, scored)
    return TracingTask(category, choosing, TracedPairs(), "halves", seed, notes, scored)


def halves(part: TracedPairs, seed: int) -> list[tuple[TracedPairs, TracedPairs]]:
    """Each half as the one that chooses, with the other to test. None if there is one pair.

    A template stays within one half, unless there is only one.
    """
    chance = random.Random(seed)
    by_template = len({*map(template_of, part.own)}) > 1
    sides: dict[object, int] = {}
    for pairs in part.own, part.keep:
        labels = dict.fromkeys(template_of(p) if by_template else _hash(p) for p in pairs)
        new = [label for label in labels if label not in sides]
        sides |= {label: at % 2 for at, label in enumerate(chance.sample(new, len(new)))}
    side_of: dict[str, int] = {}
    for pair in part.own + part.keep:
        side_of.setdefault(_hash(pair), sides[template_of(pair) if by_template else _hash(pair)])
    both = [
        TracedPairs(
            *(tuple(p for p in each if side_of[_hash(p)] == side) for each in (part.own, part.keep))
        )
        for side in (0, 1)
    ]
    if not all(half.own for half in both):
        return []
    most = _MOST_TESTING[0] // 2, _MOST_TESTING[1] // 2
    return [(one, _part(other.own + other.keep, most, chance)) for one, other in (both, both[::-1])]


def some_of(pairs: Sequence[Pair], most: int, chance: random.Random) -> tuple[Pair, ...]:
    return tuple(
        pairs[at] for at in sorted(chance.sample(range(len(pairs)), min(most, len(pairs))))
    )


def _part(pairs: Sequence[Pair], most: tuple[int, int], chance: random.Random) -> TracedPairs:
    own, keep = ([p for p in pairs if (p.role == "keep") == kept] for kept in (False, True))
    return TracedPairs(some_of(own, most[0], chance), some_of(keep, most[1], chance))


def _hash(pair: Pair) -> str:
    return pair_hash(pair.prompt_1, pair.prompt_2)


def _notes(unlike: int, probed: bool, fit: Sequence[Pair]) -> Iterator[str]:
    if unlike:
        lack = "lack two different continuations" if probed else "are keep probes"
        yield f"Left out: {unlike:,} of the pairs, which {lack}."
    if (count := sum(pair.role != "keep" for pair in fit)) > _MOST_CHOOSING[0]:
        yield f"A seeded sample of {_MOST_CHOOSING[0]} of the {count:,} pairs chose the units."
