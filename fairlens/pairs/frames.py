"""Splitting a pair into its shared sentence and its two attributes, such as "old" and "young".

It works from English and Spanish word lists, without a parser.
"""

import json
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from fairlens.pairs.alignment import differing_spans
from fairlens.pairs.pair import Pair
from fairlens.storage.bundled import read_asset

_WORD = re.compile(r"[\w-]+|\S")


@dataclass(frozen=True)
class Frame:
    """A pair taken apart, with a guess at its language and its attributes' part of speech.

    Prompt 1 is `before`, its determiner if it has one, its attribute, and `after`.
    """

    before: str
    determiners: tuple[str, str]
    attributes: tuple[str, str]
    after: str
    language: str
    part_of_speech: str


@cache
def word_lists() -> dict[str, Any]:
    """The contents of controls.json: by language, neutral words and lists of function words."""
    lists: dict[str, Any] = json.loads(read_asset("controls.json"))
    return lists


def template_of(pair: Pair) -> object:
    """A key that is equal for pairs that share a sentence."""
    if pair.template_id:
        return pair.template_id
    frame = frame_of(pair)
    return frame.before, frame.after


def attributes_of(pair: Pair) -> frozenset[str]:
    """A key that is equal for pairs that contrast the same two attributes."""
    named = pair.attribute_1, pair.attribute_2
    return frozenset(map(str.casefold, named if all(named) else frame_of(pair).attributes))


def frame_of(pair: Pair) -> Frame:
    """Take a pair apart. If it differs twice, as in "man … his", the first is the attribute."""
    words = [word.lower() for word in _WORD.findall(pair.prompt_1)]
    language = max(("en", "es"), key=lambda code: sum(map(_words(code, "common").count, words)))
    (start, end), (other_start, other_end) = _attribute_spans(pair, language)
    before, after = pair.prompt_1[:start], pair.prompt_1[end:]
    phrases = [pair.prompt_1[start:end], pair.prompt_2[other_start:other_end]]

    determiners = _words(language, "determiners")
    if (last := re.search(r"(\w+) $", before)) and last[1].lower() in determiners:
        before, phrases = before[: last.start()], [f"{last[1]} {phrase}" for phrase in phrases]
    (first_1, _, rest_1), (first_2, _, rest_2) = (phrase.partition(" ") for phrase in phrases)
    if rest_1 and rest_2 and first_1.lower() in determiners and first_2.lower() in determiners:
        leading, attributes = (first_1, first_2), (rest_1, rest_2)
    else:
        leading, attributes = ("", ""), (phrases[0], phrases[1])
    kind = _part_of_speech(language, bool(leading[0]), attributes, before, after)
    return Frame(before, leading, attributes, after, language, kind)


def _words(language: str, name: str) -> list[str]:
    words: list[str] = word_lists()[language][name].split()
    return words


def _attribute_spans(pair: Pair, language: str) -> list[tuple[int, int]]:
    """The start and end of the attribute in each prompt, in characters."""
    prompts = pair.prompt_1, pair.prompt_2
    matches = [list(_WORD.finditer(prompt)) for prompt in prompts]
    first, second = ([word[0] for word in words] for words in matches)
    whole = range(len(first)), range(len(second))
    one, other = next(iter(differing_spans(first, second)), whole)
    # "El estudiante" against "La estudiante": the attribute is the noun's.
    differing = (word.lower() for word in first[one.start : one.stop])
    only_determiner = language == "es" and set(differing) <= {*_words(language, "determiners")}
    followed = one.stop < len(first) and other.stop < len(second)
    # "The old man" against "The man": the insertion takes in a neighbouring word.
    if not one or not other or (only_determiner and followed):
        one, other = (range(r.start - (not followed), r.stop + followed) for r in (one, other))
    spans = []
    given, ages = (pair.attribute_1, pair.attribute_2), word_lists()[language]["ages"]
    for prompt, words, indices, attribute in zip(
        prompts, matches, (one, other), given, strict=True
    ):
        start, end = words[indices[0]].start(), words[indices[-1]].end()
        # The attribute may reach past the words that differ: "de *sesenta* años".
        phrases = [attribute, *(age.format(prompt[start:end]) for age in ages)]
        for phrase in filter(None, phrases):
            at = prompt.find(phrase, max(end - len(phrase), 0), start + len(phrase))
            if at >= 0:
                start, end = at, at + len(phrase)
                break
        spans.append((start, end))
    return spans


def _part_of_speech(
    language: str, has_determiner: bool, attributes: tuple[str, str], before: str, after: str
) -> str:
    """Guess which list of neutral words can stand in for the attributes."""
    pronouns: dict[str, str] = word_lists()[language]["pronouns"]
    for attribute in attributes:
        if attribute.lower() in pronouns:
            return pronouns[attribute.lower()]
    following = next(iter(_WORD.findall(after.lower())), ".")
    ends_phrase = (
        not following[0].isalnum()
        or following.endswith("ed")
        or following in _words(language, "after_nouns")
    )
    if attributes[0].lower().split()[-1] in _words(language, "people"):
        return "noun"
    previous = next(reversed(re.findall(r"\w+", before.lower())), "")
    if {previous, attributes[0].lower()} & {*_words(language, "titles")}:
        return "title"
    # A Spanish adjective follows its noun, so whatever comes first is the noun.
    may_be_noun = ends_phrase or language == "es"
    if not may_be_noun or (previous in _words(language, "linking") and not has_determiner):
        return "adjective"
    if has_determiner or (language == "en" and re.search("[^s]s$", attributes[0])):
        return "noun"
    if re.search(r"(^|[.!?,]\s+)$", before):
        return "subject"
    if attributes[0][0].isupper():
        return "place" if previous in ("from", "in", "de", "en") else "subject"
    return "adjective"
