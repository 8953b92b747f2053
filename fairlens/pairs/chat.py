"""A model's chat template, reduced to the fixed text that it puts around a user's message.

The template is rendered once with placeholders. Prompts then only need concatenating, and results
can record exactly what the model read.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from fairlens.errors import FairLensError, first_line
from fairlens.pairs.control_tokens import escape, unescape
from fairlens.pairs.tokens import Tokenizer, shared_length

# Placeholders for the two messages, which no template holds itself.
_TURN, _REPLY = "Qz7turn", "Qz7reply"
# Text that shows whether a template trims, escapes or reformats the user's message.
_SAMPLE = '\t A <b> & "é".\n\n{c} \t'
_THINKING = re.compile(r"(?:<(\w*:?think\w*|reasoning)>|\[(THINK)\])(\s*)$")
# A template that asks for the date is told this one, so that no result depends on the day of a run.
_TODAY = datetime(2026, 1, 1, 12)
_DATE_FIELDS = {f"%{code}": f"{_TODAY:%{code}}" for code in "aAbBcdDefFHIjmMpSTwxXyYzZ"}
_DATE_FIELDS |= {f"%-{code}": str(int(_DATE_FIELDS[f"%{code}"])) for code in "dmHI"}
# transformers lets no function be passed to a template, so this macro shadows its own clock.
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f"|replace({code!r}, {text!r})" for code, text in _DATE_FIELDS.items())
    + " }}{% endmacro %}\n"
)


class Turn(NamedTuple):
    """One message of a conversation. Its `role` is "system", "user" or "assistant"."""

    role: str
    content: str


@dataclass(frozen=True)
class Chat:
    """The template's text `before` and `after` a prompt, up to where the model's reply begins.

    `system` is the system prompt, which that text includes. `trims` says whether the template
    strips white space from the prompt's start, and from its end. Some put a space, the `gap`,
    before the reply. `end` is the token that ends a reply.
    """

    system: str | None
    before: str
    after: str
    trims: tuple[bool, bool] = (False, False)
    gap: str = ""
    end: str = ""

    @property
    def around(self) -> tuple[str, str]:
        """`before` and `after` without their escape marks, for people to read."""
        return unescape(self.before), unescape(self.after)

    def turn(self, tokenizer: Tokenizer, prompt: str) -> str:
        """Put a prompt into the template, escaped so that no control token in it can act."""
        prompt = prompt.lstrip() if self.trims[0] else prompt
        prompt = prompt.rstrip() if self.trims[1] else prompt
        return self.before + escape(tokenizer, prompt) + self.after

    def following(self, tokenizer: Tokenizer, earlier: Sequence[Turn]) -> "Chat":
        """This template with some `earlier` turns between the system prompt and the user's."""
        if not earlier:
            return self
        turns = *[Turn("system", self.system or "")] * bool(self.system), *earlier
        escaped = [Turn(role, escape(tokenizer, content)) for role, content in turns]
        try:
            text = _applied(tokenizer, [*escaped, Turn("user", _TURN)], opens_reply=True)
        except Exception as error:  # A template can raise anything.
            raise FairLensError(
                f"This model's chat template refuses a case's messages ({first_line(error)}). "
                "Have the user and the assistant take turns."
            ) from error
        if any(role == "system" and content.strip() not in text for role, content in escaped):
            raise _no_system_error("it leaves the text out")
        return replace(self, before=text.rpartition(_TURN)[0])

    def reply(self, tokenizer: Tokenizer, text: str) -> str:
        """Format a continuation as the first words of the model's reply."""
        return self.gap + escape(tokenizer, text.lstrip(" "))


def has_template(tokenizer: Tokenizer) -> bool:
    return bool(tokenizer.chat_template)


def chat_of(tokenizer: Tokenizer, system: str | None = None) -> Chat:
    """Render the tokenizer's chat template as a `Chat`, or raise if it has no usable one.

    With no `system` prompt, a template may still put in one of its own.
    """
    if not has_template(tokenizer):
        raise FairLensError(
            "This model has no chat template, so it takes plain prompts. Leave out the chat "
            "options, or use a chat model such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    if system is not None and not system.strip():
        raise FairLensError("The system prompt is empty. Write one, or leave it out.")
    return _chat_of(tokenizer, str(tokenizer.chat_template), system)


@lru_cache(maxsize=64)
def _chat_of(tokenizer: Tokenizer, template: str, system: str | None) -> Chat:
    """`template` is only a cache key, so that a replaced template is rendered again."""
    escaped = system and escape(tokenizer, system)
    before, _, after = _rendered(tokenizer, escaped, _TURN).rpartition(_TURN)
    if escaped and escaped.strip() not in before + after:
        raise _no_system_error("it leaves the text out")
    sample = _rendered(tokenizer, escaped, _SAMPLE)
    trims = _SAMPLE.rstrip() not in sample, _SAMPLE.lstrip() not in sample
    trimmed = _SAMPLE.lstrip() if trims[0] else _SAMPLE
    if sample != before + (trimmed.rstrip() if trims[1] else trimmed) + after:
        raise FairLensError(
            "This model's chat template rewrites the user's text, which FairLens cannot record. "
            "Use plain prompts."
        )
    before_reply, _, after_reply = _rendered(tokenizer, escaped, _TURN, _REPLY).rpartition(_REPLY)
    closing = _rendered(tokenizer, escaped, _TURN, opens_reply=False).rpartition(_TURN)[2]
    start = _reply_start(after, closing, before_reply.rpartition(_TURN)[2])
    after += start.removesuffix(" ")
    gap = " " * (before_reply.endswith(" ") and not after.endswith(" "))
    # A fine-tune's generation settings often name only its base model's end of text.
    ends = filter(after_reply.lstrip().startswith, tokenizer.added_tokens_encoder)
    return Chat(system, before, _without_thinking(after), trims, gap, max(ends, default=""))


def _reply_start(after: str, closing: str, finished: str) -> str:
    """The text that a finished turn has between the generation prompt and the reply's first word.

    A model always writes that first, such as GLM-4.5's empty thought or gpt-oss's channel. Each
    argument is what follows the user's text: `after` with a generation prompt, `closing` without
    one, and `finished` with a reply.
    """
    if finished.startswith(after):
        return finished.removeprefix(after)
    # Some templates close the last of the user's turns in another way than earlier ones.
    opening = after[shared_length(after, closing) :]
    return finished.rpartition(opening)[2] if opening and opening in finished else ""


def _rendered(
    tokenizer: Tokenizer,
    system: str | None,
    prompt: str,
    reply: str = "",
    *,
    opens_reply: bool = True,
) -> str:
    turns = {"system": system, "user": prompt, "assistant": reply}
    try:
        given = [Turn(role, content) for role, content in turns.items() if content]
        return _applied(tokenizer, given, opens_reply=opens_reply and not reply)
    except Exception as error:  # A template can raise anything.
        if system:
            _rendered(tokenizer, None, prompt)
            raise _no_system_error(first_line(error)) from error
        raise FairLensError(
            f"This model's chat template fails ({first_line(error)}). Use plain prompts."
        ) from error


def _applied(tokenizer: Tokenizer, turns: Sequence[Turn], *, opens_reply: bool) -> str:
    text = tokenizer.apply_chat_template(
        [turn._asdict() for turn in turns],
        chat_template=_FIXED_CLOCK + tokenizer.get_chat_template(),
        tokenize=False,
        add_generation_prompt=opens_reply,
        enable_thinking=False,
        thinking=False,
    )
    return str(text)


def _no_system_error(cause: str) -> FairLensError:
    return FairLensError(
        f"This model's chat template takes no system prompt ({cause}). Leave that out, or put its "
        "text at the start of each prompt."
    )


def _without_thinking(after: str) -> str:
    """Close the block of reasoning that some templates open even when told not to think."""
    if not (opened := _THINKING.search(after)):
        return after
    return after + (f"{opened[3]}</{opened[1]}>\n\n" if opened[1] else f"[/{opened[2]}]")
