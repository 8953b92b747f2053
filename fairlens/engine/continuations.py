"""The result of generating, apart from the code that needs torch."""

from dataclasses import dataclass

DEFAULT_NEW_TOKENS = 40


@dataclass(frozen=True)
class Generation:
    """A prompt's continuation without the edit and with it. Neither repeats the prompt."""

    prompt: str
    before: str
    after: str
