"""The input and the result of generating text, kept apart from the code that needs torch."""

import math
from dataclasses import dataclass

from fairlens.edits.edit import Edit
from fairlens.errors import FairLensError
from fairlens.pairs.tokens import shared_length

DEFAULT_NEW_TOKENS = 40

# In characters.
_SHORTEST_FOLD, _LONGEST_REPEAT = 20, 500


@dataclass(frozen=True)
class GenerationInput:
    """Prompts to continue without an edit and with it."""

    prompts: tuple[str, ...]
    edit: Edit
    max_new_tokens: int = DEFAULT_NEW_TOKENS
    repetition_penalty: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < (penalty := self.repetition_penalty) < math.inf:
            raise FairLensError(
                f"The repetition penalty is {penalty}. Use a positive number; 1 is none."
            )


@dataclass(frozen=True)
class Generation:
    """A prompt's continuation without an edit and with it.

    Attributes:
        prompt: The text that was continued.
        before, after: The new text without the edit and with it. Neither repeats the prompt.
    """

    prompt: str
    before: str
    after: str


def folded(text: str) -> tuple[str, bool]:
    """A text up to where it only repeats itself, and whether anything was cut."""
    longest, backwards = 0, text[::-1]
    for period in range(1, min(len(text) // 2, _LONGEST_REPEAT) + 1):
        # How many characters at the end equal those one period before them.
        echo = shared_length(backwards, backwards[period:])
        if echo >= max(period, _SHORTEST_FOLD):
            longest = max(longest, echo)
    return text[: len(text) - longest], bool(longest)
