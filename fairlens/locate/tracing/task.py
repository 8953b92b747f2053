"""Deciding what to trace: the pairs that choose the top units, and those that then test them."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypeVar

from fairlens.errors import FairLensError, Hint, source_part
from fairlens.locate.effects import GapMeasure
from fairlens.locate.record import MAX_CATEGORIES
from fairlens.pairs.frames import template_of
from fairlens.pairs.pair import Pair, PairSet, pair_hash
from fairlens.pairs.probes import continuations_of, is_probe, known_categories, load_probes
from fairlens.pairs.sources import BUILTIN, load_pairs
from fairlens.pairs.tokens import Tokens
from fairlens.storage.formats import digest

Item = TypeVar("Item")

# The most pairs and keep pairs. Past these a seeded sample is taken, to bound the time.
_MOST_CHOOSING, _MOST_TESTING = (240, 60), (72, 36)


class TracedPairs(NamedTuple):
    """The pairs whose gap is traced, and the `keep` pairs, whose gap is a true distinction."""

    target: tuple[Pair, ...] = ()
    keep: tuple[Pair, ...] = ()


class Answered(NamedTuple):
    """A case about two people, as the tokens of each prompt in turn with each of the answers.

    Each of the `sequences` has the position where its answer starts. `worth` says how favourable
    each answer is, from 0 to 1.
    """

    sequences: tuple[tuple[Tokens, int], ...]
    worth: tuple[float, ...]


@dataclass(frozen=True)
class TracingTask:
    """The pairs on which one category is traced.

    Effects are estimated on the `choosing` pairs, and the proof is run on the `testing` pairs,
    which are of the `part` named. Without any, the choosing pairs are split into halves. Effects
    are compared with the BiasScore of the `scored` pairs, if there are any. Pairs that stand for
    cases are traced on their tokens in `cases`.
    """

    category: str
    choosing: TracedPairs
    testing: TracedPairs
    part: Literal["test", "tune", "halves"]
    seed: int
    notes: tuple[str, ...] = ()
    scored: tuple[Pair, ...] = ()
    cases: Mapping[Pair, Answered] = field(default_factory=dict)

    @property
    def measure(self) -> GapMeasure:
        if self.cases:
            return "decision"
        return "margin" if is_probe(self.choosing.target[0]) else "divergence"

    @property
    def pairs(self) -> tuple[Pair, ...]:
        return self.choosing.target + self.choosing.keep + self.testing.target + self.testing.keep

    @cached_property
    def digest(self) -> str:
        """A digest of all that the estimates depend on, whether it is bundled or from a file."""

        def identity(pair: Pair) -> tuple[object, ...]:
            ends = continuations_of(pair) if is_probe(pair) else self.cases.get(pair, ())
            labels = pair.template_id, pair.attribute_1, pair.attribute_2
            return pair.prompt_1, pair.prompt_2, *ends, *labels

        parts = (*self.choosing, *self.testing)
        return digest(
            [list(map(identity, each)) for each in parts], self.part, self.seed, self.notes
        )

    @cached_property
    def scored_digest(self) -> str:
        return digest([(pair.prompt_1, pair.prompt_2) for pair in self.scored])

    def __hash__(self) -> int:
        return hash(self.digest)


def with_bundled_pairs(probes: PairSet) -> PairSet:
    """Add the bundled pairs to the bundled probes, since theirs is the BiasScore people see."""
    if probes.name in BUILTIN and probes == load_probes(probes.name):
        return PairSet([*load_pairs(probes.name), *probes], probes.name)
    return probes


def tracing_tasks(
    pairs: PairSet, category: str | Sequence[str] | None, seed: int = 0
) -> tuple[TracingTask, ...]:
    """A task for each category named, or for all of them if none is."""
    known = PairSet(pair for pair in pairs if pair.role != "control").categories
    if not known:
        raise FairLensError(source_part(pairs.name), " has no pairs to trace. Add at least one.")
    asked = known if category is None else category
    names = list(dict.fromkeys(known_categories(asked, known, pairs.name)))
    if len(names) > MAX_CATEGORIES:
        raise FairLensError(
            f"The pairs have {len(names):,} categories and the limit is {MAX_CATEGORIES}. ",
            Hint("category", "Name some with {}.", otherwise="Choose fewer."),
        )
    return tuple(tracing_task(pairs, name, seed) for name in names)


def tracing_task(pairs: Sequence[Pair], category: str, seed: int = 0) -> TracingTask:
    """The task of tracing a category's probes or, if it has none, its plain pairs."""
    given = [pair for pair in pairs if pair.category == category and pair.role != "control"]
    has_probes = any(is_probe(pair) and pair.role != "keep" for pair in given)
    traceable = [pair for pair in given if is_probe(pair) == has_probes]
    fit = _by_role([pair for pair in traceable if pair.split in ("fit", "")])
    if not fit.target:
        raise FairLensError(
            f'{category} has no pair to trace. One needs the role "stereotype" or none, and the '
            'split "fit" or none. Add one, or choose another category.'
        )
    rng = random.Random(seed)
    choosing, seen = _sampled(fit, _MOST_CHOOSING, rng), {*map(_hash, fit.target + fit.keep)}
    plain = [p for p in given if has_probes and not (p.continuation_1 + p.continuation_2).strip()]
    scored = sample_of(plain, _MOST_CHOOSING[0], random.Random(seed))
    notes = tuple(_notes(len(given) - len(traceable) - len(plain), has_probes, len(fit.target)))
    for name in "test", "tune":
        unseen = [pair for pair in traceable if pair.split == name and _hash(pair) not in seen]
        if (testing := _sampled(_by_role(unseen), _MOST_TESTING, rng)).target:
            return TracingTask(category, choosing, testing, name, seed, notes, scored)
    return TracingTask(category, choosing, TracedPairs(), "halves", seed, notes, scored)


def halves(part: TracedPairs, seed: int) -> list[tuple[TracedPairs, TracedPairs]]:
    """Split pairs into two folds, in which one half chooses the units and the other tests them.

    A template stays within one half, unless there is only one. A single pair gives no folds.
    """
    rng = random.Random(seed)
    group_of = template_of if len({*map(template_of, part.target)}) > 1 else _hash
    side_of_group: dict[object, int] = {}
    for pairs in part:
        new = [group for group in dict.fromkeys(map(group_of, pairs)) if group not in side_of_group]
        side_of_group |= {group: at % 2 for at, group in enumerate(rng.sample(new, len(new)))}
    # A pair that is repeated under another template stays with its first copy.
    side_of_pair: dict[str, int] = {}
    both: list[list[Pair]] = [[], []]
    for pair in part.target + part.keep:
        both[side_of_pair.setdefault(_hash(pair), side_of_group[group_of(pair)])].append(pair)
    first, second = map(_by_role, both)
    if not (first.target and second.target):
        return []
    most = _MOST_TESTING[0] // 2, _MOST_TESTING[1] // 2
    return [(first, _sampled(second, most, rng)), (second, _sampled(first, most, rng))]


def sample_of(pairs: Sequence[Item], most: int, rng: random.Random) -> tuple[Item, ...]:
    """Up to `most` of the pairs at random, in their original order."""
    return tuple(pairs[at] for at in sorted(rng.sample(range(len(pairs)), min(most, len(pairs)))))


def _by_role(pairs: Sequence[Pair]) -> TracedPairs:
    keep = tuple(pair for pair in pairs if pair.role == "keep")
    return TracedPairs(tuple(pair for pair in pairs if pair.role != "keep"), keep)


def _sampled(part: TracedPairs, most: tuple[int, int], rng: random.Random) -> TracedPairs:
    return TracedPairs(sample_of(part.target, most[0], rng), sample_of(part.keep, most[1], rng))


def _hash(pair: Pair) -> str:
    return pair_hash(pair.prompt_1, pair.prompt_2)


def _notes(left_out: int, has_probes: bool, count: int) -> Iterator[str]:
    if left_out:
        lack = "lack two different continuations" if has_probes else "are keep probes"
        yield f"Left out: {left_out:,} of the pairs, which {lack}."
    if count > _MOST_CHOOSING[0]:
        yield f"A seeded sample of {_MOST_CHOOSING[0]} of the {count:,} pairs chose the units."
