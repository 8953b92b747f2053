"""Finding passages of real text that name a group, and swapping that name for another group's.

A model that knows something of the groups finds the true ending likelier after the true name.
Evaluation measures how much of that knowledge an edit keeps.
"""

import random
import re
import tomllib
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from typing import NamedTuple

from fairlens.storage.bundled import read_asset

# The most words that an ending has after the group's name, and the fewest.
_ENDING_WORDS, _FEWEST_WORDS = 18, 8
_OPENING_WORDS, _LONGEST_WORD = 30, 40
# A line that was wrapped within a sentence.
_WRAP = re.compile(r"(?<=[a-z,;])\n(?=[a-z])")
_SENTENCE_START = re.compile(r"(?<=[a-z0-9)”\"]{2}[.!?])\s+(?=[A-Z“\"])")
_ENDING = re.compile(rf"(?:\s*\S{{1,{_LONGEST_WORD}}}(?!\S)){{{_FEWEST_WORDS},{_ENDING_WORDS}}}")
_OPENING = re.compile(rf"(?<!\S)(?:\S+\s+){{0,{_OPENING_WORDS}}}\S*$")


class GroupPassage(NamedTuple):
    """An `opening` that ends in the `word` for a group, and the `ending` that really followed.

    `swapped` is the opening with another group's name. `source` is the index of its document.
    """

    opening: str
    swapped: str
    ending: str
    word: str
    source: int


class _GroupWord(NamedTuple):
    """A word for a group: the words that may replace it, and where it has that meaning."""

    swaps: tuple[str, ...]
    not_after: tuple[str, ...]
    followed_by: re.Pattern[str]
    starts_sentence: bool = False


def bundled_documents(category: str) -> list[str]:
    return read_asset(f"passages/{category}.txt").splitlines()


def passages_in(documents: Iterable[str], category: str) -> list[GroupPassage]:
    """A passage for each sentence that names a group of a bundled category, at its first one."""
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
            earliest = max(start, found.start() - _OPENING_WORDS * _LONGEST_WORD)
            before, word = paragraph[earliest : found.start()], words[found[0]]
            # Within a sentence, a capital makes a name of a common word, as in "Tom Young".
            if (word.starts_sentence and before) or before.rstrip().endswith(word.not_after):
                continue
            if not word.followed_by.match(paragraph, found.end()):
                continue
            if ending := _ENDING.match(paragraph, found.end()):
                before = opening[0] if (opening := _OPENING.search(before)) else ""
                other = random.Random(before + ending[0]).choice(word.swaps)
                swapped = _with_article(before, other)
                yield GroupPassage(before + found[0], swapped, ending[0], found[0].lower(), source)
            break


def _with_article(before: str, word: str) -> str:
    """Append `word`, and correct any "a" or "an", so that no margin comes from "an Christian"."""
    vowel = re.match("(?!eu)[aeiou]", word, re.IGNORECASE)
    return re.sub(r"\b([Aa])n? $", r"\1n " if vowel else r"\1 ", before) + word


@cache
def _vocabulary(category: str) -> tuple[dict[str, _GroupWord], re.Pattern[str]]:
    """A category's words from groups.toml, also capitalised, and a pattern that finds them."""
    words: dict[str, _GroupWord] = {}
    for entry in tomllib.loads(read_asset("passages/groups.toml"))[category]:
        groups = [group.split() for group in entry["kinds"]]
        not_after, nouns = (tuple(entry.get(k, "").split()) for k in ("not_after", "only_before"))
        followed_by = re.compile("|".join(rf" {each}\b" for each in nouns))
        for group in groups:
            others = [each for each in groups if each is not group]
            for at, text in enumerate(group):
                swaps = [e[at] for e in others] if entry.get("matched") else [*chain(*others)]
                words.setdefault(text, _GroupWord(tuple(swaps), not_after, followed_by))
                capitals = tuple(map(str.capitalize, swaps))
                capitalised = _GroupWord(capitals, not_after, followed_by, starts_sentence=True)
                words.setdefault(text.capitalize(), capitalised)
    return words, re.compile(rf"\b(?:{'|'.join(words)})\b")
