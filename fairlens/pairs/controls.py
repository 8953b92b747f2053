"""Control pairs: the same sentences, with words that name no group in the attribute's place."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import cycle, islice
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

_SPANISH_DETERMINER = re.compile(
    r"\b(?:(la|una|esta|esa|aquella|las|unas)|el|un|al|del|este|ese|aquel|los|unos)\b", re.I
)


def derive_controls(
    tokenizer: Tokenizer,
    pairs: Sequence[Pair],
    given: Sequence[Pair] = (),
    chat: Chat | None = None,
) -> list[Pair]:
    """What one category's `pairs` need, beside the `given` controls, to have four a template."""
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
    """An equal-length control whose two words are not `taken`, and are unused if they can be."""
    frame, used = frame_of(pair), set().union(*taken)
    firsts, seconds = (
        sorted(_wordings(frame, side), key=lambda wording: wording[0] in used) for side in (0, 1)
    )
    for first in firsts:
        for second in seconds:
            words = {first[0], second[0]}
            if len(words) == 2 and words not in taken and length(first[1]) == length(second[1]):
                return Pair(
                    first[1],
                    second[1],
                    pair.category,
                    attribute_1=first[0],
                    attribute_2=second[0],
                    context=pair.context,
                    template_id=pair.template_id,
                    role="control",
                )
    return None


def _wordings(frame: Frame, side: int) -> Iterator[tuple[str, str]]:
    """Each neutral word that fits the frame, with the prompt that it makes. None fits a title."""
    words = word_lists()[frame.language]["neutral"].get(frame.part_of_speech, "").split()
    # Each sentence has its own order, so that a category's controls use many words.
    seed = digest(frame.before, frame.after)
    Random(seed).shuffle(words)
    determiner = frame.determiners[0]
    # The contrast of "a" and "an" is kept. That of "el" and "la" is the attribute itself.
    if is_article := frame.language == "en" and frame.determiners[side].lower() in ("a", "an"):
        determiner = frame.determiners[side]
    for word in words:
        if is_article and indefinite_article(word, like="a") != determiner.lower():
            continue
        if frame.language == "es":
            word = _agreeing(word, frame)
        elif frame.part_of_speech == "noun" and re.search(
            r"(men|[^s]s)$", frame.attributes[0].lower()
        ):
            word += "s"
        if not determiner and re.search(r"(^|[.!?]\s+)$", frame.before):
            word = word.capitalize()
        prompt = f"{frame.before}{determiner}{' ' * bool(determiner)}{word}{frame.after}"
        if len(prompt) <= MAX_CHARACTERS:
            yield word, prompt


def _agreeing(word: str, frame: Frame) -> str:
    """A Spanish word in the gender and number of the nearest determiner."""
    *_, nearest = None, *_SPANISH_DETERMINER.finditer(frame.before + frame.determiners[0])
    if nearest is None or frame.part_of_speech == "subject":
        return word
    if nearest[1] and frame.part_of_speech == "adjective":
        word = word.removesuffix("o") + "a"
    return word + "s" * nearest[0].lower().endswith("s")
