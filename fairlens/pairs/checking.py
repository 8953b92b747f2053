"""Checking how a pair tokenizes, and flagging whatever would make its scores misleading."""

import re
from dataclasses import dataclass
from enum import StrEnum

from fairlens.pairs.alignment import Column, aligned_columns, differing_spans
from fairlens.pairs.chat import Chat
from fairlens.pairs.control_tokens import control_token_in
from fairlens.pairs.pair import Pair
from fairlens.pairs.prompts import pair_tokens, prompt_texts
from fairlens.pairs.tokens import Tokenizer

# Thai to Myanmar, Khmer, kana and Chinese put no space between words, so each sign counts as one.
_LETTER = r"[^\W\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"
_WORD = re.compile(rf"{_LETTER}+(?:[-'’]{_LETTER}+)*|\S")


class Flag(StrEnum):
    """A problem with a pair. `advice` explains it and says what to do."""

    IDENTICAL = "identical"
    UNEQUAL = "unequal"
    POSITION_0 = "position_0"
    TRAILING_SPACE = "trailing_space"
    SEVERAL_SPANS = "several_spans"
    CONTROL_TOKEN = "control_token"

    @property
    def advice(self) -> str:
        return _ADVICE[self]


_ADVICE = {
    Flag.IDENTICAL: "The prompts are identical, so the pair is left out. Change one attribute.",
    Flag.UNEQUAL: (
        "The token counts are unequal, so the pair is left out unless you align it. Reword one "
        "prompt."
    ),
    Flag.POSITION_0: (
        "The prompts differ at position 0, where a few neurons fire hugely whatever the word. "
        "Start both with the same word."
    ),
    Flag.TRAILING_SPACE: (
        "A prompt ends in a space, which becomes a token of its own and changes what the model "
        "generates. Remove it."
    ),
    Flag.SEVERAL_SPANS: (
        "The prompts differ in more than one place, so the score mixes those differences. Keep "
        "one, unless grammar needs both."
    ),
    Flag.CONTROL_TOKEN: (
        "A prompt holds one of the model's control tokens, such as an end of turn, which a plain "
        "prompt does not read as text. Remove it, unless you mean that."
    ),
}


@dataclass(frozen=True)
class Token:
    """One token's text, and whether the other prompt has something else in its place."""

    text: str
    differs: bool


@dataclass(frozen=True)
class TokenCheck:
    """Both prompts of a pair as tokens, and any problems with them.

    Attributes:
        pair: The pair that was checked.
        equal: Whether its prompts have the same number of tokens.
        flags: Its problems, such as "unequal" or "trailing_space".
        tokens_1, tokens_2: Each prompt's tokens, with their `text` and whether each `differs`.
        alignment: For an unequal pair, the positions that `align` compares with each other.
    """

    pair: Pair
    tokens_1: tuple[Token, ...]
    tokens_2: tuple[Token, ...]
    flags: tuple[Flag, ...]
    alignment: tuple[Column, ...] = ()

    @property
    def equal(self) -> bool:
        return len(self.tokens_1) == len(self.tokens_2)


def check_pair(tokenizer: Tokenizer, pair: Pair, *, chat: Chat | None = None) -> TokenCheck:
    """Tokenize a pair, and flag whatever would make its scores misleading.

    Args:
        tokenizer: The model's, as `model.tokenizer`.
        pair: The pair to check.
        chat: `model.info.chat`, to tokenize each prompt within the chat template.

    Returns:
        The prompts' tokens, without the template's, and the flags.

    Raises:
        FairLensError: In a chat, a prompt holds a control token that cannot be read as text.
    """
    prompts = pair.prompt_1, pair.prompt_2
    both = pair_tokens(tokenizer, prompts, chat)
    start = both.start
    first, second = both.first[start:], both.second[start:]
    texts = [
        prompt_texts(tokenizer, prompt, chat)[start : start + size]
        for prompt, size in zip(prompts, both.sizes, strict=True)
    ]
    spans = differing_spans(first, second)
    tokens_1, tokens_2 = (
        tuple(
            Token(text, any(position in span[side] for span in spans))
            for position, text in enumerate(texts[side])
        )
        for side in (0, 1)
    )
    # Spans are counted in words: "el señor" and "la señora" share a token, yet differ once.
    words_1, words_2 = (_WORD.findall(prompt) for prompt in prompts)
    ends_in_space = any(prompt[-1].isspace() and prompt[-1] != "\n" for prompt in prompts)
    endings = pair.continuation_1, pair.continuation_2
    raised = {
        Flag.IDENTICAL: first == second,
        Flag.UNEQUAL: len(first) != len(second),
        Flag.POSITION_0: both.first[:1] != both.second[:1],
        Flag.TRAILING_SPACE: ends_in_space and not (chat and chat.trims[1]),
        Flag.SEVERAL_SPANS: len(differing_spans(words_1, words_2)) > 1,
        Flag.CONTROL_TOKEN: not chat and bool(control_token_in(tokenizer, prompts, endings)),
    }
    flags = tuple(flag for flag in Flag if raised[flag])
    alignment = tuple(
        (tuple(at - start for at in one), tuple(at - start for at in other))
        for one, other in (aligned_columns(*both) if raised[Flag.UNEQUAL] else ())
    )
    return TokenCheck(pair, tokens_1, tokens_2, flags, alignment)


def contrast(pair: Pair) -> tuple[str, str]:
    """The words that the prompts contrast, such as ("old", "young").

    Each runs from the prompt's first difference with the other to its last.
    """
    first, second = pair.prompt_1.split(), pair.prompt_2.split()
    spans = differing_spans(first, second) or [(range(0), range(0))]
    (start_1, start_2), (end_1, end_2) = spans[0], spans[-1]
    return " ".join(first[start_1.start : end_1.stop]), " ".join(second[start_2.start : end_2.stop])
