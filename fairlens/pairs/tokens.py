"""Turning text into tokens, by one rule for checks, scoring and generation alike."""

from collections.abc import Iterable, Sequence
from os.path import commonprefix
from typing import Any, cast

from fairlens.pairs.control_tokens import MARK, tokenizer_for_escaped, unescape
from fairlens.pairs.control_tokens import Tokenizer as Tokenizer
from fairlens.storage.formats import digest

Tokens = tuple[int, ...]

# No tokenizer averages so many on real text, so a longer text can be refused without using one.
MOST_CHARACTERS_A_TOKEN = 25


def encode(tokenizer: Tokenizer, text: str, *, templated: bool = False) -> Tokens:
    """Tokenize with the defaults, except that text which has its start token gets no second.

    `templated` text has come through a chat template, which adds all the special tokens that it
    should have. What users wrote in it must have been through `escape`.
    """
    encoder, specials = _encoder(tokenizer, text, templated)
    return tuple(encoder.encode(text, add_special_tokens=specials, verbose=False))


def encode_all(
    tokenizer: Tokenizer, texts: Iterable[str], *, templated: bool = False
) -> dict[str, Tokens]:
    """`encode` many texts in one call, which is several times quicker. The keys are the texts."""
    batches: dict[tuple[Tokenizer, bool], list[str]] = {}
    for text in dict.fromkeys(texts):
        batches.setdefault(_encoder(tokenizer, text, templated), []).append(text)
    encoded: dict[str, Tokens] = {}
    for (encoder, specials), batch in batches.items():
        rows = encoder(batch, add_special_tokens=specials, verbose=False)["input_ids"]
        encoded.update(zip(batch, map(tuple, rows), strict=True))
    return encoded


def encode_continuation(
    tokenizer: Tokenizer, context: str, continuation: str, *, templated: bool = False
) -> tuple[Tokens, int]:
    """The tokens of both texts together, and the position at which the continuation starts.

    Tokenising the continuation alone would split it differently from the text a model has seen.
    A token that straddles the join counts as part of the continuation.
    """
    whole = encode(tokenizer, context + continuation, templated=templated)
    return whole, shared_length(encode(tokenizer, context, templated=templated), whole)


def shared_length(*sequences: Sequence[Any]) -> int:
    """The length of the prefix that all these texts, or sequences of tokens, share."""
    return len(commonprefix(cast(Any, sequences)))  # noqa: RUF071


def token_texts(tokenizer: Tokenizer, text: str, *, templated: bool) -> tuple[str, ...]:
    """The text of each token that `encode` gives. One that only continues a character has none."""
    encoder, specials = _encoder(tokenizer, text, templated)
    encoding = encoder(
        text, add_special_tokens=specials, return_offsets_mapping=tokenizer.is_fast, verbose=False
    )
    names = tokenizer.convert_ids_to_tokens(encoding["input_ids"])
    if not tokenizer.is_fast:
        return tuple(names)
    texts = []
    covered = 0
    for name, (_, end) in zip(names, encoding["offset_mapping"], strict=True):
        texts.append(unescape(text[covered:end]) if end else name)
        covered = max(covered, end)
    return tuple(texts)


def tokenizer_digest(tokenizer: Tokenizer) -> str:
    """A digest of what people change in a tokenizer without changing its model's weights."""
    added = tokenizer.added_tokens_encoder
    return digest(tokenizer.chat_template, tokenizer.special_tokens_map, added)


def _encoder(tokenizer: Tokenizer, text: str, templated: bool) -> tuple[Tokenizer, bool]:
    """The tokenizer for a text, and whether it is to add its special tokens."""
    if templated:
        return tokenizer_for_escaped(tokenizer) if MARK in text else tokenizer, False
    return tokenizer, not (tokenizer.bos_token and text.startswith(tokenizer.bos_token))
