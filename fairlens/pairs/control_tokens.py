"""Escaping control tokens that a user typed, such as <|im_end|>, so they stay text in a chat.

An invisible mark goes inside each, so that the tokenizer does not find it among its added tokens.
The mark is dropped just after that search, so the text splits exactly as it would for a tokenizer
that had no such token.
"""

import re
from collections.abc import Iterable
from copy import deepcopy
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING, TypeAlias

from fairlens.errors import FairLensError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Tokenizer: TypeAlias = "PreTrainedTokenizerBase"

# Unicode keeps this code point for a program's internal use.
MARK = "\ufdd0"

_NOT_AS_TEXT = (
    "The text holds one of the model's control tokens, and its tokenizer cannot read that as plain "
    "text. Remove it."
)


def control_token_in(
    tokenizer: Tokenizer, prompts: Iterable[str], additions: Iterable[str] = ()
) -> str | None:
    """Find the first control token in plain prompts, or in `additions` such as continuations.

    A prompt may begin with the start token, which does not count.
    """
    texts = chain((each.removeprefix(tokenizer.bos_token or "") for each in prompts), additions)
    return next((found[0] for found in map(_pattern(tokenizer).search, texts) if found), None)


def control_token_note(token: str) -> str:
    return (
        f"A prompt holds {token}, which in a plain prompt is one of the model's control tokens and "
        "not text. Remove it, unless you mean that."
    )


def escape(tokenizer: Tokenizer, text: str) -> str:
    """Mark every control token in a user's text, so that it can go into a chat template."""
    pattern, found = _pattern(tokenizer), 1
    # One token may lie inside another.
    while found:
        text, found = pattern.subn(lambda token: token[0][0] + MARK + token[0][1:], text)
    return text


def unescape(text: str) -> str:
    return text.replace(MARK, "")


@lru_cache(maxsize=2)
def tokenizer_for_escaped(tokenizer: Tokenizer) -> Tokenizer:
    """A copy of the tokenizer that drops the marks, and so reads escaped tokens as plain text."""
    from tokenizers import AddedToken, normalizers

    if not tokenizer.is_fast:
        raise FairLensError(_NOT_AS_TEXT)
    copy = deepcopy(tokenizer)
    backend = copy.backend_tokenizer
    steps = normalizers.Replace(MARK, ""), backend.normalizer
    backend.normalizer = normalizers.Sequence([step for step in steps if step is not None])
    added = tokenizer.added_tokens_decoder.items()
    controls = {at: each for at, each in added if _pattern(tokenizer).fullmatch(each.content)}
    # Tokens that are searched for only after normalising would be found without their mark.
    backend.add_tokens(
        [
            AddedToken(each.content, lstrip=each.lstrip, rstrip=each.rstrip, normalized=False)
            for each in controls.values()
            if each.normalized
        ]
    )
    # A unigram vocabulary has them among its ordinary pieces too.
    for at, each in controls.items():
        if at in copy.encode(escape(tokenizer, each.content), add_special_tokens=False):
            raise FairLensError(_NOT_AS_TEXT)
    return copy


def _pattern(tokenizer: Tokenizer) -> re.Pattern[str]:
    return _pattern_for(tokenizer, str(tokenizer.chat_template))


@lru_cache(maxsize=8)
def _pattern_for(tokenizer: Tokenizer, template: str) -> re.Pattern[str]:
    """A pattern for the special tokens, and for added tokens of markup that the template uses.

    DeepSeek's tokenizers do not call their markup special.
    """
    names = (
        each.content
        for each in tokenizer.added_tokens_decoder.values()
        if each.special or (re.match(r"[<\[]", each.content) and each.content in template)
    )
    longest_first = sorted((name for name in names if len(name) > 1), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
