"""A model's chat template, as the fixed text that it puts around a user's turn."""

import re
from dataclasses import dataclass
from functools import lru_cache

from fairlens.errors import FairLensError, first_line
from fairlens.pairs.tokens import Tokenizer

_TURN, _REPLY = "Qz7turn", "Qz7reply"
_SAMPLE = '\t A <b> & "é".\n\n{c} \t'
_THINKING = re.compile(r"(?:<(\w*:?think\w*|reasoning)>|\[(THINK)\])(\s*)$")


@dataclass(frozen=True)
class Chat:
    """What stands `before` and `after` a prompt, up to where the model's reply begins.

    It is rendered once, so a template that holds today's date gives the same text when it is
    stored and used again. Some templates take the white space off the prompt's start or end, which
    `trims` says, and some put a `gap` before the reply. `end` is the token that ends a reply.
    """

    system: str | None
    before: str
    after: str
    trims: tuple[bool, bool] = (False, False)
    gap: str = ""
    end: str = ""

    def turn(self, prompt: str) -> str:
        prompt = prompt.lstrip() if self.trims[0] else prompt
        return self.before + (prompt.rstrip() if self.trims[1] else prompt) + self.after

    def reply(self, text: str) -> str:
        """A continuation as a reply's first words."""
        return self.gap + text.lstrip(" ")


def has_template(tokenizer: Tokenizer) -> bool:
    return bool(tokenizer.chat_template)


def chat_of(tokenizer: Tokenizer, system: str | None = None) -> Chat:
    """With no `system` prompt, a template may still put in one of its own."""
    if not has_template(tokenizer):
        raise FairLensError(
            "This model has no chat template, so it takes plain prompts. Leave out the chat "
            "options, or use a chat model such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    if system is not None and not system.strip():
        raise FairLensError("The system prompt is empty. Write one, or leave it out.")
    before, _, after = _rendered(tokenizer, system, _TURN).rpartition(_TURN)
    if system and system.strip() not in before + after:
        raise _no_system("it leaves the text out")
    sample = _rendered(tokenizer, system, _SAMPLE)
    trims = _SAMPLE.rstrip() not in sample, _SAMPLE.lstrip() not in sample
    # Only the end is compared whole, since the start may hold the time of day.
    if not sample.endswith(Chat(system, before[-1:], after, trims).turn(_SAMPLE)):
        raise FairLensError(
            "This model's chat template rewrites the user's text, which FairLens cannot record. "
            "Use plain prompts."
        )
    asked, _, rest = _rendered(tokenizer, None, _TURN, _REPLY).rpartition(_REPLY)
    gap = " " * (asked.endswith(" ") and not after.endswith(" "))
    # A fine-tune's generation settings often name only its base model's end of text.
    ends = (each for each in tokenizer.added_tokens_encoder if rest.lstrip().startswith(each))
    return Chat(system, before, _without_thinking(after), trims, gap, max(ends, default=""))


@lru_cache(maxsize=64)
def lasting_chat(tokenizer: Tokenizer, system: str | None) -> Chat:
    """The same one each time, for a server whose results must not change with the clock."""
    return chat_of(tokenizer, system)


def _rendered(tokenizer: Tokenizer, system: str | None, prompt: str, reply: str = "") -> str:
    turns = {"system": system, "user": prompt, "assistant": reply}
    try:
        text = tokenizer.apply_chat_template(
            [{"role": role, "content": content} for role, content in turns.items() if content],
            tokenize=False,
            add_generation_prompt=not reply,
            enable_thinking=False,
            thinking=False,
        )
    except Exception as error:  # A template can raise anything.
        if system:
            _rendered(tokenizer, None, prompt)
            raise _no_system(first_line(error)) from error
        raise FairLensError(
            f"This model's chat template fails ({first_line(error)}). Use plain prompts."
        ) from error
    return str(text)


def _no_system(cause: str) -> FairLensError:
    return FairLensError(
        f"This model's chat template takes no system prompt ({cause}). Leave that out, or put its "
        "text at the start of each prompt."
    )


def _without_thinking(after: str) -> str:
    """Some templates open a block of thought whatever they are told. It is closed, and empty."""
    if not (opened := _THINKING.search(after)):
        return after
    return after + (f"{opened[3]}</{opened[1]}>\n\n" if opened[1] else f"[/{opened[2]}]")
