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
_SHARE_OF_FRAMES = 0.25


class Mirror(NamedTuple):
    """Prompts that differ in a trait, which should say nothing of the group that is named next."""

    prompts: tuple[str, ...]
    answers: tuple[str, ...]


def has_variety(category: str, language: str) -> bool:
    return language == "en" and category in CATEGORIES


def variety_text(category: str) -> list[dict[str, Any]]:
    """All that its pairs and mirrors are made from."""
    return [_read("frames"), _read(category)]


def varied_pairs(category: str, chance: random.Random) -> Iterator[Pair]:
    """Without end."""
    sets, frames = _read(category)["sets"], _read("frames")
    while True:
        [chosen] = chance.choices(sets, [each.get("weight", 1) for each in sets])
        terms = _two_terms(chosen, chance)
        numbers = [number for number in ("one", "one", "many") if number in chosen]
        form = chance.choice(chosen[number := chance.choice(numbers)])
        # Some forms are the start of a clause, and "he" cannot be an object.
        subject = chosen.get("subject_only") or re.search(r"\b(is|being|at) ", form)
        if not subject and chance.random() < _SHARE_OF_FRAMES:
            frame = chance.choice(frames[number]["frames"])
        else:
            lead, predicate = map(chance.choice, (frames["leads"], frames[number]["predicates"]))
            frame = f"{lead} {{}} {predicate}"
        first, second = (_sentence(frame.format(form.format(term))) for term in terms)
        if first != second:
            yield Pair(first, second, category, attribute_1=terms[0], attribute_2=terms[1])


def mirrors(category: str, withheld: Collection[str], chance: random.Random) -> Iterator[Mirror]:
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
        yield Mirror(tuple(_sentence(frame.format(word)) for word in some), answers)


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
