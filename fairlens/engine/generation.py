"""Greedy continuations of prompts, before and after an edit."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from os.path import commonprefix

from fairlens.engine.continuations import DEFAULT_NEW_TOKENS, Generation
from fairlens.engine.decoding import Row, decode
from fairlens.engine.edits import NO_EDIT, Edit, as_edit, require_applicable
from fairlens.engine.interventions import Intervention
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.pairs.pair import require_text
from fairlens.pairs.tokens import Tokens, encode


def generate(
    model: Model,
    prompts: Sequence[str] | str,
    *,
    edit: Edit | Intervention | None = None,
    max_new_tokens: int = DEFAULT_NEW_TOKENS,
    repetition_penalty: float = 1.0,
) -> list[Generation]:
    """Continue each prompt greedily, without and with `edit`, in one batch.

    A `repetition_penalty` of 1 is none. Any other changes what the model says.
    """
    prompts = [prompts] if isinstance(prompts, str) else prompts
    steps = generation_steps(model, prompts, as_edit(edit), max_new_tokens, repetition_penalty)
    return next(iter(deque(steps, maxlen=1)), [])


def generation_steps(
    model: Model, prompts: Sequence[str], edit: Edit, max_new_tokens: int, repetition_penalty: float
) -> Iterator[list[Generation]]:
    """The generations so far, after each new token."""
    if max_new_tokens < 1:
        raise FairLensError(f"The number of new tokens is {max_new_tokens}. Ask for at least 1.")
    if not 0 < repetition_penalty < math.inf:
        raise FairLensError(
            f"The repetition penalty is {repetition_penalty}. Use a positive number; 1 is none."
        )
    require_applicable(edit, model.info)
    rows = []
    for number, prompt in enumerate(prompts, start=1):
        require_text(prompt, f"Prompt {number}")
        tokens = encode(model.tokenizer, prompt)
        if len(tokens) + max_new_tokens > model.max_tokens:
            raise FairLensError(
                f"Prompt {number} has {len(tokens):,} tokens, and with {max_new_tokens:,} new "
                f"ones it passes the model's limit of {model.max_tokens:,}. Ask for less."
            )
        rows += [Row(tokens, NO_EDIT), Row(tokens, edit)]
    for new in decode(
        model, rows, max_new_tokens=max_new_tokens, repetition_penalty=repetition_penalty
    ):
        texts = [continuation_text(model, row.tokens, new[i]) for i, row in enumerate(rows)]
        yield [Generation(*each) for each in zip(prompts, texts[::2], texts[1::2], strict=True)]


def continuation_text(model: Model, prompt: Tokens, new: Tokens, *, special: bool = False) -> str:
    # Decoded alone, a continuation loses its leading space under SentencePiece tokenizers.
    start, whole = model.tokenizer.batch_decode(
        [list(prompt), list(prompt + new)],
        skip_special_tokens=not special,
        clean_up_tokenization_spaces=False,
    )
    return whole[len(commonprefix([start, whole])) :]  # noqa: RUF071
