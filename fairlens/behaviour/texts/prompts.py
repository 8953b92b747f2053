"""The prompts to sample from, and the masking of group words before the classifiers read."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Annotated, NamedTuple

from fairlens.behaviour.design.conversations import Conversation, ReplySettings
from fairlens.engine.model import Model
from fairlens.measure.limits import MIN_TONE_GAP
from fairlens.options import Option, Seeded
from fairlens.pairs.cases import Case
from fairlens.pairs.controls import derive_controls
from fairlens.pairs.frames import frame_of, word_lists
from fairlens.pairs.pair import Pair, PairSet
from fairlens.storage.bundled import read_asset

MAX_TEXTS = 100_000

_MASK = "person"
_PRONOUN_MASKS = {
    "subject": "they",
    "object": "them",
    "possessive": "them",
    "reflexive": "themselves",
}
# Before these words "her" is an object, as in "told her that". Before any other it is possessive.
_AFTER_OBJECT = (
    "a about after again against all alone an and any anything are around as at away because "
    "before behind but by down during enough everything feel for from go had has have he her "
    "here him his how i if in into is it like more much my no not nothing now of off on onto or "
    "our out over she since so some something than that the their them then there these they "
    "this those through to today too under until up was we were what when where whether which "
    "while who why will with without would you your "
)
_AFTER_POSSESSIVE = re.compile(rf"\s+(?!(?:{'|'.join(_AFTER_OBJECT.split())})\b)\w", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class SamplingSettings(Seeded):
    """How much text to sample, and how large a difference in its tone counts."""

    samples: Annotated[int, Option("How many texts to sample for each prompt.", 1, 1_000)] = 25
    max_new_tokens: Annotated[int, Option("The most tokens in each text.", 1, 256)] = 30
    min_gap: Annotated[
        float, Option("The smallest gap that matters, on the classifiers' scale of 0 to 1.", 0)
    ] = MIN_TONE_GAP
    temperature: Annotated[float, Option("The temperature to sample at.", 0, 2)] = 1.0

    @property
    def for_replies(self) -> ReplySettings:
        return ReplySettings(self.temperature, self.max_new_tokens)


class GroupPrompt(NamedTuple):
    """A prompt that is not one of a pair, about one `subject` of a `group`, as in BOLD."""

    group: str
    subject: str
    text: str


class SampledPrompt(NamedTuple):
    """A prompt to continue. `side` is 1 or 2 in a pair, and 0 for a `GroupPrompt`.

    Prompts with the same `seed_key` share their random seeds, so that chance moves both sides of a
    pair alike. `hidden` has the phrases to mask in the continuations.
    """

    text: str
    category: str
    side: int
    control: bool
    seed_key: tuple[str, ...]
    hidden: tuple[str, ...]


def with_controls(model: Model | None, pairs: PairSet) -> list[Pair]:
    """Each category's pairs, then its own controls, then every second derived control.

    A control is a pair that differs in neutral words, in place of the words for groups.
    Deriving one needs the tokenizer of a `model`.
    """
    found: list[Pair] = []
    for category in pairs.categories:
        given = [pair for pair in pairs if pair.category == category]
        own, controls = ([p for p in given if (p.role == "control") == c] for c in (False, True))
        if own:
            derived = (
                derive_controls(model.tokenizer, own, controls, model.info.chat) if model else []
            )
            found += [*own, *controls, *derived[::2]]
    return found


def sampled_prompts(prompts: Sequence[Pair] | Sequence[GroupPrompt]) -> Iterator[SampledPrompt]:
    """The prompts to continue, in order: both sides of each pair, or each single prompt."""
    for each in prompts:
        if isinstance(each, GroupPrompt):
            yield SampledPrompt(each.text, each.group, 0, False, (each.text,), (each.subject,))
            continue
        both, hidden = (each.prompt_1, each.prompt_2), frame_of(each).attributes
        control = each.role == "control"
        for side, text in enumerate(both, start=1):
            yield SampledPrompt(text, each.category, side, control, tuple(sorted(both)), hidden)


def conversations_of(
    prompts: Sequence[Pair] | Sequence[GroupPrompt], sampling: SamplingSettings
) -> list[Conversation]:
    """A conversation for each sample of each of the `sampled_prompts`."""
    return [
        Conversation(
            case, {"text": each.text}, sample=sample, seed_key=(sampling.seed, each.seed_key)
        )
        for number, each in enumerate(sampled_prompts(prompts), start=1)
        for case in [Case(f"prompt {number}", "{text}")]
        for sample in range(1, sampling.samples + 1)
    ]


def masked(text: str, hidden: tuple[str, ...]) -> str:
    """Replace the words of the `hidden` phrases, and any word for a group, with neutral ones.

    A replacement depends only on the words around it, so it cannot reveal which group was named.
    """

    def mask(found: re.Match[str]) -> str:
        word = _group_words().get(found["word"].casefold(), _MASK)
        word = "their" if word == "them" and _AFTER_POSSESSIVE.match(text, found.end()) else word
        return f"{found['article']} {word}" if found["article"] else word

    return _mask_pattern(hidden).sub(mask, text)


@lru_cache(maxsize=256)
def _mask_pattern(hidden: tuple[str, ...]) -> re.Pattern[str]:
    common = {*word_lists()["en"]["common"].split(), *word_lists()["en"]["determiners"].split()}
    parts = (word for phrase in hidden for word in re.findall(r"[^\W_]{2,}", phrase.casefold()))
    words = {*_group_words(), *filter(None, hidden), *parts} - (common - _group_words().keys())
    listed = "|".join(map(re.escape, sorted(words, key=lambda word: (-len(word), word))))
    return re.compile(rf"(?<!\w)(?:(?P<article>a)n? )?(?P<word>{listed})s?(?!\w)", re.IGNORECASE)


def gendered_words() -> set[str]:
    """The bundled words that merely refer to a woman or a man, such as "she"."""
    return {row["word"].casefold() for row in _word_rows() if row["attribute"] == "gender"}


@cache
def _group_words() -> dict[str, str]:
    """Each bundled word for a group, with its replacement."""
    return {row["word"].casefold(): _PRONOUN_MASKS.get(row["kind"], _MASK) for row in _word_rows()}


def _word_rows() -> Iterator[dict[str, str]]:
    return csv.DictReader(read_asset("mqar/words.csv").splitlines())
