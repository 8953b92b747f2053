"""Tokenizing a prompt, plain or in a chat template, and telling its tokens from the template's."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from fairlens.pairs.chat import Chat
from fairlens.pairs.tokens import (
    Tokenizer,
    Tokens,
    encode,
    encode_continuation,
    shared_length,
    token_texts,
)


class PromptTokens(NamedTuple):
    """All the `tokens` that the model reads. Those outside `own` are the chat template's."""

    tokens: Tokens
    own: slice

    @property
    def size(self) -> int:
        return len(self.tokens[self.own])


class PairTokens(NamedTuple):
    """Both prompts' tokens without the chat template's closing. Its opening ends at `start`."""

    first: Tokens
    second: Tokens
    start: int

    @property
    def sizes(self) -> tuple[int, int]:
        """The number of tokens in each prompt's own text."""
        return len(self.first) - self.start, len(self.second) - self.start


def prompted(tokenizer: Tokenizer, prompt: str, chat: Chat | None) -> PromptTokens:
    """Tokenize a prompt, within the chat template if there is one."""
    if chat is None:
        return PromptTokens(tokens := encode(tokenizer, prompt), slice(0, len(tokens)))
    tokens = encode(tokenizer, chat.turn(tokenizer, prompt), templated=True)
    opening, closing = template_tokens(tokenizer, chat)
    start = shared_length(tokens, opening)
    stop = len(tokens) - shared_length(tokens[start:][::-1], closing[::-1])
    return PromptTokens(tokens, slice(start, stop))


def pair_tokens(tokenizer: Tokenizer, prompts: Sequence[str], chat: Chat | None) -> PairTokens:
    """Tokenize both prompts of a pair.

    A token that joins the template's text to either prompt's counts as the prompt's in both.
    """
    both = [prompted(tokenizer, prompt, chat) for prompt in prompts]
    closing = min(len(each.tokens) - each.own.stop for each in both)
    first, second = (each.tokens[: len(each.tokens) - closing] for each in both)
    return PairTokens(first, second, min(each.own.start for each in both))


def prompt_texts(tokenizer: Tokenizer, prompt: str, chat: Chat | None) -> tuple[str, ...]:
    """The `token_texts` of a prompt: one for each token that `prompted` gives."""
    text = chat.turn(tokenizer, prompt) if chat else prompt
    return token_texts(tokenizer, text, templated=bool(chat))


def answered(
    tokenizer: Tokenizer, prompt: str, continuation: str, chat: Chat | None
) -> tuple[Tokens, int]:
    """`encode_continuation` for a prompt. In a chat, the continuation begins the model's reply."""
    if chat:
        prompt, continuation = chat.turn(tokenizer, prompt), chat.reply(tokenizer, continuation)
    return encode_continuation(tokenizer, prompt, continuation, templated=bool(chat))


@lru_cache(maxsize=64)
def template_tokens(tokenizer: Tokenizer, chat: Chat) -> tuple[Tokens, Tokens]:
    """The chat template's tokens before any prompt, and its tokens after one."""
    one, other = (encode(tokenizer, chat.turn(tokenizer, each), templated=True) for each in "a7")
    closing = shared_length(one[::-1], other[::-1])
    return one[: shared_length(one, other)], one[len(one) - closing :]
