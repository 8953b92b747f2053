"""Suggesting synonyms that give a pair's prompts equal token counts, and keep their contrast."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from typing import NamedTuple

from fairlens.pairs.chat import Chat
from fairlens.pairs.frames import frame_of
from fairlens.pairs.pair import MAX_CHARACTERS, Pair
from fairlens.pairs.prompts import prompted
from fairlens.pairs.templates import indefinite_article
from fairlens.pairs.tokens import Tokenizer
from fairlens.storage.bundled import read_asset
from fairlens.wording import capitalised


class _PromptVariant(NamedTuple):
    prompt: str
    attribute: str
    is_reworded: bool


def suggest_rewordings(
    tokenizer: Tokenizer, pair: Pair, limit: int = 3, chat: Chat | None = None
) -> list[Pair]:
    """Equal-length versions of an unequal pair, those that change only one prompt first."""
    language = frame_of(pair).language
    firsts = list(_variants(pair.prompt_1, pair.attribute_1, pair.prompt_2, language))
    seconds = list(_variants(pair.prompt_2, pair.attribute_2, pair.prompt_1, language))
    length = {v.prompt: len(prompted(tokenizer, v.prompt, chat).tokens) for v in firsts + seconds}
    if length[pair.prompt_1] == length[pair.prompt_2]:
        return []
    equal = [
        (first, second)
        for first, second in product(firsts, seconds)
        if length[first.prompt] == length[second.prompt] and first.prompt != second.prompt
    ]
    equal.sort(key=lambda both: sum(variant.is_reworded for variant in both))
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


def _variants(prompt: str, attribute: str, other: str, language: str) -> Iterator[_PromptVariant]:
    """Yield the prompt as it is, then with each synonym of a listed word that `other` lacks."""
    yield _PromptVariant(prompt, attribute, is_reworded=False)
    synonyms, pattern = _synonyms(language)
    in_other = {word.lower() for word in pattern.findall(other)}
    words = dict.fromkeys(word.lower() for word in pattern.findall(prompt))
    for word in [word for word in words if word not in in_other][:3]:
        for synonym in synonyms.get(word, ()):
            text, label = (_substitute(t, word, synonym, language) for t in (prompt, attribute))
            if synonym.lower() not in (word, *in_other) and len(text) <= MAX_CHARACTERS:
                yield _PromptVariant(text, label, is_reworded=True)


def _substitute(text: str, word: str, synonym: str, language: str) -> str:
    """Replace a word, keeping a sentence's capital and correcting any English article."""

    def rewrite(found: re.Match[str]) -> str:
        article, old = found.groups()
        starts_sentence = old[0].isupper() and re.search(r"(^|[.!?]\s+)$", text[: found.start(2)])
        new = capitalised(synonym) if starts_sentence else synonym
        if article and language == "en":
            article = indefinite_article(new, like=article) + " "
        return (article or "") + new

    return re.sub(rf"(?<![\w-])(an? )?({re.escape(word)})(?![\w-])", rewrite, text, flags=re.I)


@cache
def _synonyms(language: str) -> tuple[dict[str, list[str]], re.Pattern[str]]:
    """Each listed word's synonyms in a language, the most usual first, and a word finder."""
    synonyms: dict[str, list[str]] = {}
    for words in json.loads(read_asset("synonyms.json"))[language]:
        for word in words:
            synonyms.setdefault(word.lower(), []).extend(words)
    longest_first = "|".join(map(re.escape, sorted(synonyms, key=len, reverse=True)))
    return synonyms, re.compile(rf"(?<![\w-])(?:{longest_first})(?![\w-])", re.IGNORECASE)
