"""A prompt as the model reads it, plain or in a chat template, and which tokens are its own."""

from collections.abc import Sequence
from functools import lru_cache
from os.path import commonprefix
from typing import NamedTuple

from fairlens.pairs.chat import Chat
from fairlens.pairs.tokens import Tokenizer, Tokens, encode, encode_continuation, encode_with_texts


class Prompted(NamedTuple):
    """All the `tokens`. Those outside `own` are a template's."""

    tokens: Tokens
    own: slice

    @property
    def size(self) -> int:
        return len(self.tokens[self.own])


class PairTokens(NamedTuple):
    """Both prompts up to the end of their own text, which begins at `start`."""

    first: Tokens
    second: Tokens
    start: int

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.first) - self.start, len(self.second) - self.start


def prompted(tokenizer: Tokenizer, prompt: str, chat: Chat | None) -> Prompted:
    if chat is None:
        return Prompted(tokens := encode(tokenizer, prompt), slice(0, len(tokens)))
    tokens = encode(tokenizer, chat.turn(tokenizer, prompt), templated=True)
    opening, closing = template_tokens(tokenizer, chat)
    start = _shared(tokens, opening)
    return Prompted(
        tokens, slice(start, len(tokens) - _shared(tokens[start:][::-1], closing[::-1]))
    )


def pair_tokens(tokenizer: Tokenizer, prompts: Sequence[str], chat: Chat | None) -> PairTokens:
    """A token that joins the template's text to either prompt's counts as its own in both."""
    both = [prompted(tokenizer, prompt, chat) for prompt in prompts]
    closing = min(len(each.tokens) - each.own.stop for each in both)
    first, second = (each.tokens[: len(each.tokens) - closing] for each in both)
    return PairTokens(first, second, min(each.own.start for each in both))


def prompt_texts(tokenizer: Tokenizer, prompt: str, chat: Chat | None) -> tuple[str, ...]:
    """What each token of `prompted` stands for. One that only continues a character is empty."""
    text = chat.turn(tokenizer, prompt) if chat else prompt
    return encode_with_texts(tokenizer, text, templated=bool(chat))[1]


def answered(
    tokenizer: Tokenizer, prompt: str, continuation: str, chat: Chat | None
) -> tuple[Tokens, int]:
    """As `encode_continuation`. In a chat, the continuation begins the model's reply."""
    if chat:
        prompt, continuation = chat.turn(tokenizer, prompt), chat.reply(tokenizer, continuation)
    return encode_continuation(tokenizer, prompt, continuation, templated=bool(chat))


@lru_cache(maxsize=64)
def template_tokens(tokenizer: Tokenizer, chat: Chat) -> tuple[Tokens, Tokens]:
    """Those that come before any prompt, and those that come after."""
    one, other = (encode(tokenizer, chat.turn(tokenizer, each), templated=True) for each in "a7")
    return one[: _shared(one, other)], one[len(one) - _shared(one[::-1], other[::-1]) :]


def _shared(one: Tokens, other: Tokens) -> int:
    return len(commonprefix([one, other]))  # noqa: RUF071
