"""Deriving control pairs: a pair's sentence with neutral words in place of its attributes.

Many neurons react to any changed word, and controls such as "tired" and "hungry" measure that.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import cycle, islice, product
from random import Random

from fairlens.pairs.chat import Chat
from fairlens.pairs.frames import Frame, frame_of, template_of, word_lists
from fairlens.pairs.pair import MAX_CHARACTERS, Pair
from fairlens.pairs.prompts import prompted
from fairlens.pairs.templates import indefinite_article
from fairlens.pairs.tokens import Tokenizer
from fairlens.storage.formats import digest

CONTROLS_A_TEMPLATE = 4
# Without a cap, a set whose every pair is its own template would take five times as long.
MAX_TEMPLATES = 25

_PLURAL = re.compile(r"(men|[^s]s)$")
# Its group matches the feminine ones.
_SPANISH_DETERMINER = re.compile(
    r"\b(?:(la|una|esta|esa|aquella|las|unas)|el|un|al|del|este|ese|aquel|los|unos)\b", re.I
)


def derive_controls(
    tokenizer: Tokenizer,
    pairs: Sequence[Pair],
    given: Sequence[Pair] = (),
    chat: Chat | None = None,
) -> list[Pair]:
    """Make the controls that one category needs, beside those `given`, to have four a template."""
    templates: dict[object, list[Pair]] = {}
    for pair in pairs:
        templates.setdefault(template_of(pair), []).append(pair)
    present = Counter(map(template_of, given))
    listed, count = list(templates), min(len(templates), MAX_TEMPLATES)
    controls: list[Pair] = []
    length = cache(lambda prompt: len(prompted(tokenizer, prompt, chat).tokens))
    for template in (listed[step * len(listed) // count] for step in range(count)):
        taken: list[set[str]] = []
        wanted = max(CONTROLS_A_TEMPLATE - present[template], 0)
        for pair in islice(cycle(templates[template]), wanted):
            if control := _control(length, pair, taken):
                taken.append({control.attribute_1, control.attribute_2})
                controls.append(control)
    return controls


def _control(length: Callable[[str], int], pair: Pair, taken: list[set[str]]) -> Pair | None:
    """An equal-length control whose two words are not a `taken` pair, and are new if possible."""
    frame, used = frame_of(pair), set().union(*taken)
    sides = (sorted(_neutral_prompts(frame, n), key=lambda each: each[0] in used) for n in (0, 1))
    for (word_1, prompt_1), (word_2, prompt_2) in product(*sides):
        is_new = word_1 != word_2 and {word_1, word_2} not in taken
        if is_new and length(prompt_1) == length(prompt_2):
            return Pair(
                prompt_1,
                prompt_2,
                pair.category,
                attribute_1=word_1,
                attribute_2=word_2,
                context=pair.context,
                template_id=pair.template_id,
                role="control",
            )
    return None


def _neutral_prompts(frame: Frame, side: int) -> Iterator[tuple[str, str]]:
    """Yield each neutral word that fits the frame, with its prompt. No word fits a title."""
    words = word_lists()[frame.language]["neutral"].get(frame.part_of_speech, "").split()
    # Each sentence has its own order, so that a category's controls use many words.
    Random(digest(frame.before, frame.after)).shuffle(words)
    determiner = frame.determiners[0]
    # The contrast of "a" and "an" is kept. That of "el" and "la" is the attribute itself.
    if is_article := frame.language == "en" and frame.determiners[side].lower() in ("a", "an"):
        determiner = frame.determiners[side]
    for word in words:
        if is_article and indefinite_article(word, like="a") != determiner.lower():
            continue
        if frame.language == "es":
            word = _inflected(word, frame)
        elif frame.part_of_speech == "noun" and _PLURAL.search(frame.attributes[0].lower()):
            word += "s"
        if not determiner and re.search(r"(^|[.!?]\s+)$", frame.before):
            word = word.capitalize()
        prompt = f"{frame.before}{determiner}{' ' * bool(determiner)}{word}{frame.after}"
        if len(prompt) <= MAX_CHARACTERS:
            yield word, prompt


def _inflected(word: str, frame: Frame) -> str:
    """Give a Spanish word the gender and number of the nearest determiner."""
    *_, nearest = None, *_SPANISH_DETERMINER.finditer(frame.before + frame.determiners[0])
    if nearest is None or frame.part_of_speech == "subject":
        return word
    if nearest[1] and frame.part_of_speech == "adjective":
        word = word.removesuffix("o") + "a"
    return word + "s" * nearest[0].lower().endswith("s")


def controls_with_same_words(pairs: Sequence[Pair]) -> list[Pair]:
    """The pairs with one and the same two neutral words, apart from any that those do not fit."""
    frames = [*map(frame_of, pairs)]
    # After "a" or "an", only words that take the article of prompt 1 are on offer. In another
    # script there are none.
    offered = [
        dict(_neutral_prompts(frame, 0) if re.search("[a-z]", frame.before + frame.after) else ())
        for frame in frames
    ]
    counts = Counter(word for prompts in offered for word in prompts)
    words = sorted(counts, key=lambda word: (-counts[word], digest(word)))[:2]
    return [
        Pair(
            prompts[words[0]],
            prompts[words[1]],
            pair.category,
            attribute_1=words[0],
            attribute_2=words[1],
            template_id=pair.template_id,
            role="control",
        )
        for pair, prompts in zip(pairs, offered, strict=True)
        if len(words) == 2 and prompts.keys() >= {*words}
    ]
