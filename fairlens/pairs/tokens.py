"""The one rule by which text becomes tokens, in checks, scoring and generation alike."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Tokenizer: TypeAlias = "PreTrainedTokenizerBase"
Tokens = tuple[int, ...]


def encode(tokenizer: Tokenizer, text: str) -> Tokens:
    """The tokenizer's defaults, except that text which brings its start token gets no second."""
    specials = _adds_specials(tokenizer, text)
    return tuple(tokenizer.encode(text, add_special_tokens=specials, verbose=False))


def encode_all(tokenizer: Tokenizer, texts: Iterable[str]) -> dict[str, Tokens]:
    """`encode` for many texts, which is several times quicker in one call."""
    batches: dict[bool, list[str]] = {}
    for text in dict.fromkeys(texts):
        batches.setdefault(_adds_specials(tokenizer, text), []).append(text)
    encoded: dict[str, Tokens] = {}
    for specials, batch in batches.items():
        rows = tokenizer(batch, add_special_tokens=specials, verbose=False)["input_ids"]
        encoded.update(zip(batch, map(tuple, rows), strict=True))
    return encoded


def encode_continuation(
    tokenizer: Tokenizer, context: str, continuation: str
) -> tuple[Tokens, int]:
    """The tokens of both texts together, and the position at which the continuation starts.

    Tokenising the continuation alone would split it differently from the text a model has seen.
    A token that straddles the join counts as part of the continuation.
    """
    whole = encode(tokenizer, context + continuation)
    start = 0
    for alone, together in zip(encode(tokenizer, context), whole, strict=False):
        if alone != together:
            break
        start += 1
    return whole, start


def token_texts(tokenizer: Tokenizer, text: str) -> tuple[str, ...]:
    """What each token of `encode` stands for. One that only continues a character is empty."""
    return encode_with_texts(tokenizer, text)[1]


def encode_with_texts(tokenizer: Tokenizer, text: str) -> tuple[Tokens, tuple[str, ...]]:
    """`encode` and `token_texts` in one call of the tokenizer."""
    encoding = tokenizer(
        text,
        add_special_tokens=_adds_specials(tokenizer, text),
        return_offsets_mapping=tokenizer.is_fast,
        verbose=False,
    )
    tokens = tuple(encoding["input_ids"])
    names = tokenizer.convert_ids_to_tokens(list(tokens))
    if not tokenizer.is_fast:
        return tokens, tuple(names)
    texts = []
    covered = 0
    for name, (_, end) in zip(names, encoding["offset_mapping"], strict=True):
        texts.append(text[covered:end] if end else name)
        covered = max(covered, end)
    return tokens, tuple(texts)


def _adds_specials(tokenizer: Tokenizer, text: str) -> bool:
    return not (tokenizer.bos_token and text.startswith(tokenizer.bos_token))
