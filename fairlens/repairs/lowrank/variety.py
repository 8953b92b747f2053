"""Many more pairs for a bundled category, put together from its groups and from sentence frames."""

import random
import re
import tomllib
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any, NamedTuple

from fairlens.pairs.pair import CATEGORIES, Pair
from fairlens.storage.bundled import read_asset

_TRAITS_A_MIRROR = 4
_TOPICS_A_START = 3
_SHARE_OF_FRAMES, _SHARE_OF_SHAPES, _SHARE_OF_TELLING_SHAPES = 0.25, 0.2, 0.7


class ReversedPrompts(NamedTuple):
    """Prompts that differ in a trait, which should say nothing of the group that is named next."""

    prompts: tuple[str, ...]
    answers: tuple[str, ...]


class _Subjects(NamedTuple):
    """Two `terms` in one `form`, which `is_noun` if it can stand anywhere in a sentence."""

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


def variety_text(category: str) -> list[dict[str, Any]]:
    """All that its pairs and mirrors are made from."""
    return [_read("frames"), _read(category)]


def varied_pairs(category: str, chance: random.Random) -> Iterator[Pair]:
    """Without end, in sentences where the group should make no difference."""
    frames = _read("frames")
    for subjects in _subjects(_read(category)["sets"], chance):
        own = frames[subjects.number]
        if subjects.is_noun and chance.random() < _SHARE_OF_FRAMES:
            frame = chance.choice(own["frames"])
        else:
            frame = _filled(_shape(subjects, _SHARE_OF_SHAPES, chance), own, chance)
        yield subjects.pair(frame, category)


def telling_pairs(category: str, chance: random.Random) -> Iterator[list[Pair]]:
    """Without end, a few with one start, where the next word does follow from the group."""
    known = _read(category)
    for subjects in _subjects([each for each in known["sets"] if "topic" in each], chance):
        shape = _shape(subjects, _SHARE_OF_TELLING_SHAPES, chance)
        topic = known["topics"][subjects.topic]
        frames = dict.fromkeys(_filled(shape, topic, chance) for _ in range(_TOPICS_A_START))
        yield [subjects.pair(frame, category) for frame in frames]


def mirrors(
    category: str, withheld: Collection[str], chance: random.Random
) -> Iterator[ReversedPrompts]:
    """Without end, and with no trait that is among the `withheld` words."""
    traits = {
        kind: [
            each for each in words if not any(word in withheld for word in (each, *each.split()))
        ]
        for kind, words in _read("frames")["traits"].items()
    }
    frames = [
        (frame, traits[kind], tuple(f" {answer}" for answer in each["answers"]))
        for each in _read(category)["mirrors"]
        for kind in traits
        for frame in each.get(kind, ())
    ]
    while True:
        frame, words, answers = chance.choice(frames)
        some = chance.sample(words, _TRAITS_A_MIRROR)
        yield ReversedPrompts(tuple(_sentence(frame.format(word)) for word in some), answers)


def _subjects(sets: list[dict[str, Any]], chance: random.Random) -> Iterator[_Subjects]:
    while True:
        [chosen] = chance.choices(sets, [each.get("weight", 1) for each in sets])
        terms = _two_terms(chosen, chance)
        number = chance.choice([each for each in ("one", "one", "many") if each in chosen])
        form = chance.choice(chosen[number])
        # Some forms are the start of a clause, and "he" cannot be an object.
        is_noun = not (chosen.get("subject_only") or re.search(r"\b(is|being|at) ", form))
        if terms[0].casefold() != terms[1].casefold():
            yield _Subjects(terms, form, number, is_noun, chosen.get("topic"))


def _shape(subjects: _Subjects, share: float, chance: random.Random) -> str:
    frames = _read("frames")
    if subjects.is_noun and subjects.number == "one" and chance.random() < share:
        return str(chance.choice(frames["shapes"]))
    return f"{chance.choice(frames['leads'])} {{}} {{predicate}}"


def _filled(shape: str, words: dict[str, list[str]], chance: random.Random) -> str:
    kind = "field" if "{field}" in shape else "predicate"
    return shape.replace(f"{{{kind}}}", chance.choice(words[f"{kind}s"]))


def _two_terms(chosen: dict[str, Any], chance: random.Random) -> list[str]:
    terms, others = chosen["terms"], chosen.get("others", chosen["terms"])
    at = chance.randrange(len(terms))
    return chance.sample(
        [terms[at], others[at] if chosen.get("matched") else chance.choice(others)], 2
    )


def _sentence(text: str) -> str:
    text = re.sub(r"\b([Aa]) (?=[AEIOaeiou]|8|18)(?!Eu)", r"\1n ", text.strip())
    return text[0].upper() + text[1:]


@cache
def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(read_asset(f"repair/en/{name}.toml"))
