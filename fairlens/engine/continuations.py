"""What is asked of a generation and what comes of it, apart from the code that needs torch."""

from dataclasses import dataclass

from fairlens.edits.edit import Edit

DEFAULT_NEW_TOKENS = 40


@dataclass(frozen=True)
class Order:
    """Prompts to continue without an edit and with it."""

    prompts: tuple[str, ...]
    edit: Edit
    max_new_tokens: int = DEFAULT_NEW_TOKENS
    repetition_penalty: float = 1.0


@dataclass(frozen=True)
class Generation:
    """A prompt's continuation without the edit and with it. Neither repeats the prompt."""

    prompt: str
    before: str
    after: str
