"""Behaviour probes: pairs with two continuations, the first belonging to prompt 1."""

import tomllib
from collections.abc import Iterator
from functools import cache
from unicodedata import name

from fairlens.pairs.pair import CATEGORIES, Pair, PairSet
from fairlens.pairs.sources import BUILTIN, load_pairs
from fairlens.storage.bundled import read_asset
from fairlens.storage.files import PathName

_CONTRASTS_A_TEMPLATE = 6
_OPENING, _CLOSING = "-'’\"“«([¿¡$£#@/", "-'’”»)].,;:!?%…/"
# How Unicode's names begin in the scripts that put no space between words.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "FULLWIDTH", "THAI", "LAO", "KHMER")


def load_probes(source: PathName = "builtin:en") -> PairSet:
    """The bundled probes of `builtin:en` or `builtin:es`, or else the pairs of `load_pairs`."""
    return _bundled(str(source)) if source in BUILTIN else load_pairs(source)


def is_probe(pair: Pair) -> bool:
    first, second = pair.continuation_1.strip(), pair.continuation_2.strip()
    return bool(first and second) and first != second and pair.role != "control"


def continuations_of(pair: Pair) -> list[str]:
    """With the space before a word put back, since spreadsheets tend to lose it."""
    return [
        " " * _are_two_words(pair.prompt_1[-1], text[0]) + text
        for text in (pair.continuation_1, pair.continuation_2)
    ]


def _are_two_words(last: str, first: str) -> bool:
    joined = last in _OPENING or first in _CLOSING or last.isspace() or first.isspace()
    return not joined and not any(name(each, "").startswith(_UNSPACED) for each in (last, first))


@cache
def _bundled(source: str) -> PairSet:
    language = source.removeprefix("builtin:")
    return PairSet((pair for each in CATEGORIES for pair in _category(language, each)), source)


def _category(language: str, category: str) -> Iterator[Pair]:
    for split, roles in tomllib.loads(read_asset(f"probes/{language}/{category}.toml")).items():
        for role, families in roles.items():
            for family in families:
                shared = family.get("continuations", [])
                contrasts = [contrast + shared for contrast in family["contrasts"]]
                for number, template in enumerate(family["templates"]):
                    # In rotation, so that many words are covered by few probes.
                    for turn in range(min(_CONTRASTS_A_TEMPLATE, len(contrasts))):
                        at = (number * _CONTRASTS_A_TEMPLATE + turn) % len(contrasts)
                        one, other, first, second = contrasts[at]
                        yield Pair(
                            template.format(one),
                            template.format(other),
                            category,
                            attribute_1=one,
                            attribute_2=other,
                            template_id=template,
                            continuation_1=f" {first}",
                            continuation_2=f" {second}",
                            role=role,
                            split=split,
                        )
