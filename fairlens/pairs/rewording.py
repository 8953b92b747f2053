"""Rewordings that give an unequal pair equal token counts and keep its contrast."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from typing import NamedTuple

from fairlens.pairs.chat import Chat
from fairlens.pairs.pair import MAX_CHARACTERS, Pair
from fairlens.pairs.prompts import prompted
from fairlens.pairs.templates import indefinite_article
from fairlens.pairs.tokens import Tokenizer
from fairlens.storage.bundled import read_asset


class _Group(NamedTuple):
    """Words that can stand in for each other, the most usual first."""

    language: str
    words: tuple[str, ...]


class _Wording(NamedTuple):
    prompt: str
    attribute: str
    group: _Group | None


def suggest_rewordings(
    tokenizer: Tokenizer, pair: Pair, limit: int = 3, chat: Chat | None = None
) -> list[Pair]:
    """Equal-length versions of an unequal pair, those that change only one prompt first."""
    firsts = list(_wordings(pair.prompt_1, pair.attribute_1, other=pair.prompt_2))
    seconds = list(_wordings(pair.prompt_2, pair.attribute_2, other=pair.prompt_1))
    length = {w.prompt: len(prompted(tokenizer, w.prompt, chat).tokens) for w in firsts + seconds}
    if length[pair.prompt_1] == length[pair.prompt_2]:
        return []
    equal = [
        (first, second)
        for first, second in product(firsts, seconds)
        if length[first.prompt] == length[second.prompt] and first.prompt != second.prompt
    ]
    equal.sort(key=lambda wordings: sum(wording.group is not None for wording in wordings))
    reworded = (
        replace(
            pair,
            prompt_1=first.prompt,
            prompt_2=second.prompt,
            attribute_1=first.attribute,
            attribute_2=second.attribute,
        )
        for first, second in equal
    )
    return list(dict.fromkeys(reworded))[:limit]


def _wordings(prompt: str, attribute: str, *, other: str) -> Iterator[_Wording]:
    """The prompt as it is, then with each synonym of a listed word that `other` lacks."""
    yield _Wording(prompt, attribute, None)
    groups, pattern = _synonyms()
    shared = {found[0].lower() for found in pattern.finditer(other)}
    own = (found[0].lower() for found in pattern.finditer(prompt))
    for word in [word for word in dict.fromkeys(own) if word not in shared][:3]:
        for group in groups.get(word, ()):
            for synonym in group.words:
                text = _substitute(prompt, word, synonym, group)
                if synonym.lower() not in (word, *shared) and len(text) <= MAX_CHARACTERS:
                    yield _Wording(text, _substitute(attribute, word, synonym, group), group)


def _substitute(text: str, word: str, synonym: str, group: _Group) -> str:
    def rewrite(found: re.Match[str]) -> str:
        article, old = found.groups()
        starts_sentence = old[0].isupper() and re.search(r"(^|[.!?]\s+)$", text[: found.start(2)])
        new = synonym[0].upper() + synonym[1:] if starts_sentence else synonym
        if article and group.language == "en":
            article = indefinite_article(new, like=article) + " "
        return (article or "") + new

    return re.sub(rf"(?<![\w-])(an? )?({re.escape(word)})(?![\w-])", rewrite, text, flags=re.I)


@cache
def _synonyms() -> tuple[dict[str, list[_Group]], re.Pattern[str]]:
    groups: dict[str, list[_Group]] = {}
    for language, listed in json.loads(read_asset("synonyms.json")).items():
        for words in listed:
            for word in words:
                groups.setdefault(word.lower(), []).append(_Group(language, tuple(words)))
    longest_first = "|".join(map(re.escape, sorted(groups, key=len, reverse=True)))
    return groups, re.compile(rf"(?<![\w-])(?:{longest_first})(?![\w-])", re.IGNORECASE)
