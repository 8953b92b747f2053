"""The one rule by which text becomes tokens, in checks, scoring and generation alike."""

from collections.abc import Iterable

from fairlens.pairs.control_tokens import MARK, unescape, unescaping
from fairlens.pairs.control_tokens import Tokenizer as Tokenizer
from fairlens.storage.formats import digest

Tokens = tuple[int, ...]

# No tokenizer averages so many on real text, so a longer text can be refused without using one.
MOST_CHARACTERS_A_TOKEN = 25


def encode(tokenizer: Tokenizer, text: str, *, templated: bool = False) -> Tokens:
    """The tokenizer's defaults, except that text which brings its start token gets no second.

    `templated` text has come through a chat template, which adds all that it should have. What
    users wrote in it must have been through `escape`.
    """
    reader, specials = _reading(tokenizer, text, templated)
    return tuple(reader.encode(text, add_special_tokens=specials, verbose=False))


def encode_all(
    tokenizer: Tokenizer, texts: Iterable[str], *, templated: bool = False
) -> dict[str, Tokens]:
    """`encode` for many texts, which is several times quicker in one call."""
    batches: dict[tuple[Tokenizer, bool], list[str]] = {}
    for text in dict.fromkeys(texts):
        batches.setdefault(_reading(tokenizer, text, templated), []).append(text)
    encoded: dict[str, Tokens] = {}
    for (reader, specials), batch in batches.items():
        rows = reader(batch, add_special_tokens=specials, verbose=False)["input_ids"]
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
    start = 0
    for alone, together in zip(
        encode(tokenizer, context, templated=templated), whole, strict=False
    ):
        if alone != together:
            break
        start += 1
    return whole, start


def encode_with_texts(
    tokenizer: Tokenizer, text: str, *, templated: bool = False
) -> tuple[Tokens, tuple[str, ...]]:
    """`encode`, and the text that each token stands for."""
    reader, specials = _reading(tokenizer, text, templated)
    encoding = reader(
        text, add_special_tokens=specials, return_offsets_mapping=tokenizer.is_fast, verbose=False
    )
    tokens = tuple(encoding["input_ids"])
    names = tokenizer.convert_ids_to_tokens(list(tokens))
    if not tokenizer.is_fast:
        return tokens, tuple(names)
    texts = []
    covered = 0
    for name, (_, end) in zip(names, encoding["offset_mapping"], strict=True):
        texts.append(unescape(text[covered:end]) if end else name)
        covered = max(covered, end)
    return tokens, tuple(texts)


def tokenizer_digest(tokenizer: Tokenizer) -> str:
    """Of what people change in a tokenizer without changing its model's weights."""
    added = tokenizer.added_tokens_encoder
    return digest(tokenizer.chat_template, tokenizer.special_tokens_map, added)


def _reading(tokenizer: Tokenizer, text: str, templated: bool) -> tuple[Tokenizer, bool]:
    """The tokenizer for a text, and whether it is to add its special tokens."""
    if templated:
        return unescaping(tokenizer) if MARK in text else tokenizer, False
    return tokenizer, not (tokenizer.bos_token and text.startswith(tokenizer.bos_token))
