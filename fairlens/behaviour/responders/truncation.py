"""Noticing that a server cut prompts short without an error, as Ollama does.

Only its count of each prompt's tokens can show that, and its tokenizer is not known.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

# No context is this small, so a lower count is a placeholder.
_LEAST_COUNT = 32
# A word has at least one token, in all but a few tokenizers.
_LEAST_TOKENS_A_WORD = 0.75
_USUAL_CHARACTERS_A_TOKEN = 4
# Prompts whose lengths differ by so many characters hardly all have one count by chance.
_SEVERAL_TOKENS = 8
_SMALLEST_CONTEXT, _NEAR = 512, 4


class PromptSize(NamedTuple):
    """A prompt's size, and the server's count of its `tokens`."""

    characters: int
    words: int
    tokens: int


def cut_short(sizes: Sequence[PromptSize]) -> list[bool]:
    """For each prompt, whether the server's count shows that it read only a part.

    It did if there are far fewer tokens than words, or if the count is a ceiling.
    """
    highest = max(each.tokens for each in sizes)
    ceiling = highest if _is_ceiling([e for e in sizes if e.tokens == highest]) else None
    return [
        each.tokens >= _LEAST_COUNT
        and (each.tokens == ceiling or each.tokens < _LEAST_TOKENS_A_WORD * each.words)
        for each in sizes
    ]


def _is_ceiling(highest: Sequence[PromptSize]) -> bool:
    """Whether prompts that all have the highest count owe it to a limit.

    They do if their lengths differ, and the count is at a power of two or too low for the longest.
    """
    count, lengths = highest[0].tokens, {each.characters for each in highest}
    if count < _LEAST_COUNT or len(lengths) < 2:
        return False
    is_round = (
        count >= _SMALLEST_CONTEXT - _NEAR and abs(count - 2 ** round(math.log2(count))) <= _NEAR
    )
    is_low = max(lengths) > max(1.2 * min(lengths), 1.25 * _USUAL_CHARACTERS_A_TOKEN * count)
    return is_low or (is_round and max(lengths) - min(lengths) >= _SEVERAL_TOKENS)
