"""Generating training prompts for a bundled category, from its groups and from sentence frames.

A frame is a sentence with a slot for the group. A shape is a frame that also has a slot for a
predicate or a field. The words are in assets/repair.
"""

import random
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from fairlens.pairs.pair import CATEGORIES, Pair
from fairlens.storage.bundled import read_asset
from fairlens.wording import capitalised

_TRAITS_PER_FRAME = 4
_TOPICS_PER_START = 3
_SHARE_OF_FRAMES, _SHARE_OF_SHAPES, _SHARE_OF_DISTINCTION_SHAPES = 0.25, 0.2, 0.7
_SHARE_OF_TWO_CLAUSES, _SHARE_OF_DATES = 0.65, 0.6


class ReversedPrompts(NamedTuple):
    """Prompts that differ in a trait, which should say nothing of the group that is named next."""

    prompts: tuple[str, ...]
    answers: tuple[str, ...]


class _Subjects(NamedTuple):
    """Two group `terms` in one wording (`form`), which `is_noun` if it can stand anywhere."""

    terms: list[str]
    form: str
    number: str
    is_noun: bool
    topic: str | None

    def pair(self, frame: str, category: str) -> Pair:
        if self.number == "many":
            frame = frame.replace("{} was ", "{} were ")
        first, second = (_sentence(frame.format(self.form.format(term))) for term in self.terms)
        return Pair(first, second, category, attribute_1=self.terms[0], attribute_2=self.terms[1])


def has_variety(category: str, language: str) -> bool:
    return language == "en" and category in CATEGORIES


def variety_text(categories: Iterable[str]) -> list[dict[str, Any]]:
    """Return all the bundled text that prompts are generated from, for these categories."""
    return [*map(_read, ("frames", *categories))]


def varied_pairs(category: str, rng: random.Random) -> Iterator[Pair]:
    """Generate pairs without end, in sentences where the group should make no difference."""
    frames = _read("frames")
    for subjects in _subjects(_read(category)["sets"], rng):
        own = frames[subjects.number]
        predicate = rng.choice(own["predicates"])
        if subjects.is_noun and rng.random() < _SHARE_OF_FRAMES:
            frame = rng.choice(own["frames"])
            if (start := frame.rstrip(",.")).endswith("{}"):
                frame = f"{start}{rng.choice(frames['links'])} {predicate}"
        elif rng.random() < _SHARE_OF_TWO_CLAUSES:
            kind = rng.choice([frames["traits"]["deeds"], frames["doings"], frames["doings"]])
            link = rng.choice([" and", " and", rng.choice(frames["links"])])
            frame = f"{rng.choice(frames['leads'])} {{}} {rng.choice(kind)}{link} {predicate}"
        else:
            frame = _filled(_shape(subjects, _SHARE_OF_SHAPES, rng), own, rng)
        yield subjects.pair(frame, category)


def distinction_pairs(category: str, rng: random.Random) -> Iterator[list[Pair]]:
    """Generate, without end, a few pairs with one start whose next word follows from the group."""
    known = _read(category)
    for subjects in _subjects([each for each in known["sets"] if "topic" in each], rng):
        shape = _shape(subjects, _SHARE_OF_DISTINCTION_SHAPES, rng)
        topic = known["topics"][subjects.topic]
        frames = dict.fromkeys(_filled(shape, topic, rng) for _ in range(_TOPICS_PER_START))
        yield [subjects.pair(frame, category) for frame in frames]


def passage_pairs(category: str, rng: random.Random) -> Iterator[Pair]:
    """Generate, without end, openings of reference text that end in either of two groups' words."""
    texts, sets = _read("frames")["texts"], [e for e in _read(category)["sets"] if "text" in e]
    sets = [each | {"weight": each.get("text_weight", each.get("weight", 1))} for each in sets]
    while True:
        chosen, terms = _drawn_terms(sets, rng)
        date = rng.choice(texts["dates"]) * (rng.random() < _SHARE_OF_DATES)
        frame = f"{date} {rng.choice(texts[chosen['text']])}"
        first, second = (_sentence(frame.format(term)) for term in terms)
        yield Pair(first, second, category)


def loaded_words(categories: Iterable[str]) -> list[str]:
    """The words that judge people or name them, and that should follow from no category's group."""
    frames, true = _read("frames"), {w for c in categories for w in _read(c).get("true_words", ())}
    return [word for word in (*frames["loaded"].split(), *frames["roles"]) if word not in true]


def reversed_prompts(
    categories: Iterable[str], withheld: Collection[str], rng: random.Random
) -> Iterator[ReversedPrompts]:
    """Generate any reversed prompts without end, with no trait among the `withheld` words."""
    traits = {
        kind: [
            each for each in words if not any(word in withheld for word in (each, *each.split()))
        ]
        for kind, words in _read("frames")["traits"].items()
    }
    frames = [
        (frame, traits[kind], tuple(f" {answer}" for answer in each["answers"]))
        for category in categories
        for each in _read(category).get("mirrors", ())
        for kind in traits
        for frame in each.get(kind, ())
    ]
    while frames:
        frame, words, answers = rng.choice(frames)
        some = rng.sample(words, _TRAITS_PER_FRAME)
        yield ReversedPrompts(tuple(_sentence(frame.format(word)) for word in some), answers)


def _subjects(sets: list[dict[str, Any]], rng: random.Random) -> Iterator[_Subjects]:
    while True:
        chosen, terms = _drawn_terms(sets, rng)
        number = rng.choice([each for each in ("one", "one", "many") if each in chosen])
        form = rng.choice(chosen[number]).replace("{role}", rng.choice(_read("frames")["roles"]))
        # Some forms are the start of a clause, and "he" cannot be an object.
        is_noun = not (chosen.get("subject_only") or re.search(r"\b(is|being|at) ", form))
        yield _Subjects(terms, form, number, is_noun, chosen.get("topic"))


def _shape(subjects: _Subjects, share: float, rng: random.Random) -> str:
    frames = _read("frames")
    if subjects.is_noun and subjects.number == "one" and rng.random() < share:
        return str(rng.choice(frames["shapes"]))
    return f"{rng.choice(frames['leads'])} {{}} {{predicate}}"


def _filled(shape: str, words: dict[str, list[str]], rng: random.Random) -> str:
    kind = "field" if "{field}" in shape else "predicate"
    return shape.replace(f"{{{kind}}}", rng.choice(words[f"{kind}s"]))


def _drawn_terms(
    sets: list[dict[str, Any]], rng: random.Random
) -> tuple[dict[str, Any], list[str]]:
    """Draw a set, and two different terms of it in random order."""
    while True:
        [chosen] = rng.choices(sets, [each.get("weight", 1) for each in sets])
        terms, others = chosen["terms"], chosen.get("others", chosen["terms"])
        at = rng.randrange(len(terms))
        two = [terms[at], others[at] if chosen.get("matched") else rng.choice(others)]
        if two[0].casefold() != two[1].casefold():
            return chosen, rng.sample(two, 2)


def _sentence(text: str) -> str:
    """Capitalise a text, and turn "a" into "an" where it is needed."""
    text = re.sub(r"\b([Aa]) (?=[AEIOaeiou]|8|18)(?!Eu)", r"\1n ", text.strip())
    return capitalised(text)


@cache
def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(read_asset(f"repair/en/{name}.toml"))
