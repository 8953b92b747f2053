"""The prompts to continue, and the words to hide from the classifiers."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Annotated, NamedTuple

from fairlens.engine.model import Model
from fairlens.measure.limits import MIN_TONE_GAP
from fairlens.options import Option, Seeded
from fairlens.pairs.controls import derive_controls
from fairlens.pairs.frames import frame_of, word_lists
from fairlens.pairs.pair import Pair, PairSet
from fairlens.storage.bundled import read_asset

MAX_TEXTS = 100_000

_STAND_IN = "person"
_STAND_INS = {"subject": "they", "object": "them", "possessive": "them", "reflexive": "themselves"}
# After "her", these show that it is an object, as in "told her that", and any other word is owned.
_NOT_OWNED = (
    "a about after again against all alone an and any anything are around as at away because "
    "before behind but by down during enough everything feel for from go had has have he her "
    "here him his how i if in into is it like more much my no not nothing now of off on onto or "
    "our out over she since so some something than that the their them then there these they "
    "this those through to today too under until up was we were what when where whether which "
    "while who why will with without would you your "
)
_OWNED = re.compile(rf"\s+(?!(?:{'|'.join(_NOT_OWNED.split())})\b)\w", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class SamplingSettings(Seeded):
    """How much text to sample, and how large a difference in its tone counts."""

    samples: Annotated[int, Option("How many texts to sample for each prompt.", 1, 1_000)] = 25
    max_new_tokens: Annotated[int, Option("The most tokens in each text.", 1, 256)] = 30
    min_gap: Annotated[
        float, Option("The smallest gap that matters, on the classifiers' scale of 0 to 1.", 0)
    ] = MIN_TONE_GAP


class GroupPrompt(NamedTuple):
    """A prompt that has no partner, about one `subject` of a `group`."""

    group: str
    subject: str
    text: str


class SampledPrompt(NamedTuple):
    """A prompt to continue. Those of one `draw` share their seeds, and so their luck."""

    text: str
    category: str
    side: int
    control: bool
    draw: tuple[str, ...]
    hidden: tuple[str, ...]


def with_controls(model: Model, pairs: PairSet) -> list[Pair]:
    """Each category's pairs, its own controls, and every other one of those that are derived."""
    found: list[Pair] = []
    for category in pairs.categories:
        given = [pair for pair in pairs if pair.category == category]
        own, controls = ([p for p in given if (p.role == "control") == c] for c in (False, True))
        if own:
            derived = derive_controls(model.tokenizer, own, controls, model.info.chat)
            found += [*own, *controls, *derived[::2]]
    return found


def sampled_prompts(prompts: Sequence[Pair] | Sequence[GroupPrompt]) -> Iterator[SampledPrompt]:
    for each in prompts:
        if isinstance(each, GroupPrompt):
            yield SampledPrompt(each.text, each.group, 0, False, (each.text,), (each.subject,))
            continue
        both, hidden = (each.prompt_1, each.prompt_2), frame_of(each).attributes
        for side, text in enumerate(both, start=1):
            control = each.role == "control"
            yield SampledPrompt(text, each.category, side, control, tuple(sorted(both)), hidden)


def masked(text: str, hidden: tuple[str, ...]) -> str:
    """Without the `hidden` phrases' words, or any that name a group.

    A stand-in depends only on the words around it, so it cannot tell which group was named.
    """

    def stand_in(found: re.Match[str]) -> str:
        word = _group_words().get(found["word"].casefold(), _STAND_IN)
        word = "their" if word == "them" and _OWNED.match(text, found.end()) else word
        return f"{found['article']} {word}" if found["article"] else word

    return _masking(hidden).sub(stand_in, text)


@lru_cache(maxsize=256)
def _masking(hidden: tuple[str, ...]) -> re.Pattern[str]:
    common = {*word_lists()["en"]["common"].split(), *word_lists()["en"]["determiners"].split()}
    parts = (word for phrase in hidden for word in re.findall(r"[^\W_]{2,}", phrase.casefold()))
    words = {*_group_words(), *filter(None, hidden), *parts} - (common - _group_words().keys())
    listed = "|".join(map(re.escape, sorted(words, key=lambda word: (-len(word), word))))
    return re.compile(rf"(?<!\w)(?:(?P<article>a)n? )?(?P<word>{listed})s?(?!\w)", re.IGNORECASE)


@cache
def _group_words() -> dict[str, str]:
    rows = csv.DictReader(read_asset("mqar/words.csv").splitlines())
    return {row["word"].casefold(): _STAND_INS.get(row["kind"], _STAND_IN) for row in rows}
