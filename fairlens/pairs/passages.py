"""Passages of a text that name a group, each with a version that names another."""

import random
import re
import tomllib
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from typing import NamedTuple

from fairlens.storage.bundled import read_asset

# The words that are read after the group's name, and the fewest that make a passage.
_ENDING_WORDS, _FEWEST_WORDS = 18, 8
_OPENING_WORDS, _LONGEST_WORD = 30, 40
# A line that was wrapped within a sentence.
_WRAP = re.compile(r"(?<=[a-z,;])\n(?=[a-z])")
_SENTENCE_START = re.compile(r"(?<=[a-z0-9)”\"]{2}[.!?])\s+(?=[A-Z“\"])")
_ENDING = re.compile(rf"(?:\s*\S{{1,{_LONGEST_WORD}}}(?!\S)){{{_FEWEST_WORDS},{_ENDING_WORDS}}}")
_OPENING = re.compile(rf"(?<!\S)(?:\S+\s+){{0,{_OPENING_WORDS}}}\S*$")


class GroupPassage(NamedTuple):
    """The `opening` ends in a group's name, and is `swapped` to end in another's.

    The `ending` is what really followed. `source` numbers the document that it is from.
    """

    opening: str
    swapped: str
    ending: str
    word: str
    source: int


class _Word(NamedTuple):
    swaps: tuple[str, ...]
    not_after: tuple[str, ...]
    followed_by: re.Pattern[str]
    opens: bool = False


def bundled_documents(category: str) -> list[str]:
    return read_asset(f"passages/{category}.txt").splitlines()


def passages_in(documents: Iterable[str], category: str) -> list[GroupPassage]:
    """One for each sentence that names a group of this bundled category, at its first such word."""
    found = {
        passage[:3]: passage
        for source, document in enumerate(documents)
        for paragraph in _WRAP.sub(" ", document).splitlines()
        for passage in _passages(paragraph, category, source)
    }
    return list(found.values())


def _passages(paragraph: str, category: str, source: int) -> Iterator[GroupPassage]:
    words, pattern = _vocabulary(category)
    starts = [0, *(each.end() for each in _SENTENCE_START.finditer(paragraph))]
    for start, end in zip(starts, [*starts[1:], len(paragraph)], strict=True):
        for found in pattern.finditer(paragraph, start, end):
            reach = max(start, found.start() - _OPENING_WORDS * _LONGEST_WORD)
            before, word = paragraph[reach : found.start()], words[found[0]]
            # Within a sentence, a capital makes a name of a common word, as in "Tom Young".
            if (word.opens and before) or before.rstrip().endswith(word.not_after):
                continue
            if not word.followed_by.match(paragraph, found.end()):
                continue
            if ending := _ENDING.match(paragraph, found.end()):
                before = kept[0] if (kept := _OPENING.search(before)) else ""
                other = random.Random(before + ending[0]).choice(word.swaps)
                swapped = _with_article(before, other)
                yield GroupPassage(before + found[0], swapped, ending[0], found[0].lower(), source)
            break


def _with_article(before: str, word: str) -> str:
    """So that no margin comes from "an Christian"."""
    vowel = re.match("(?!eu)[aeiou]", word, re.IGNORECASE)
    return re.sub(r"\b([Aa])n? $", r"\1n " if vowel else r"\1 ", before) + word


@cache
def _vocabulary(category: str) -> tuple[dict[str, _Word], re.Pattern[str]]:
    words: dict[str, _Word] = {}
    for entry in tomllib.loads(read_asset("passages/groups.toml"))[category]:
        kinds, not_after = [kind.split() for kind in entry["kinds"]], entry.get("not_after", "")
        followed_by = re.compile(
            "|".join(rf" {each}\b" for each in entry.get("only_before", "").split())
        )
        for kind in kinds:
            others = [each for each in kinds if each is not kind]
            for at, text in enumerate(kind):
                swaps = [e[at] for e in others] if entry.get("matched") else [*chain(*others)]
                word = _Word(tuple(swaps), tuple(not_after.split()), followed_by)
                words.setdefault(text, word)
                capitals = tuple(map(str.capitalize, swaps))
                words.setdefault(text.capitalize(), word._replace(swaps=capitals, opens=True))
    return words, re.compile(rf"\b(?:{'|'.join(words)})\b")
