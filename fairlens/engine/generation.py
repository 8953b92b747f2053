"""Greedy continuations of prompts, before and after an edit."""

from collections.abc import Iterator

from fairlens.edits.edit import NO_EDIT
from fairlens.engine.continuations import Generation, GenerationInput
from fairlens.engine.decoding import DecodingRow, decode
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.pairs.pair import require_text
from fairlens.pairs.tokens import Tokens, shared_length


def generation_steps(model: Model, request: GenerationInput) -> Iterator[list[Generation]]:
    """After each step, yield the generations so far. On a server, all requests share a batch."""
    rows = [*_rows(model, request)]
    for new in decode(model, rows, shared=model.is_served):
        # A text that stops inside a character ends before it.
        texts = (
            continuation_text(model, row.tokens, tokens).rstrip("\N{REPLACEMENT CHARACTER}")
            for row, tokens in zip(rows, new, strict=True)
        )
        yield [Generation(prompt, next(texts), next(texts)) for prompt in request.prompts]


def _rows(model: Model, request: GenerationInput) -> Iterator[DecodingRow]:
    """For each prompt, a row without the edit and then a row with it."""
    most, penalty = request.max_new_tokens, request.repetition_penalty
    for number, prompt in enumerate(request.prompts, start=1):
        require_text(prompt, f"Prompt {number}")
        tokens = model.prompt(prompt).tokens
        if problem := model.unreadable(tokens):
            raise FairLensError(f"In prompt {number}, {problem}. Reword it.")
        if len(tokens) + most > model.max_tokens:
            raise FairLensError(
                f"Prompt {number} has {len(tokens):,} tokens, and with {most:,} new ones it "
                f"passes the model's limit of {model.max_tokens:,}. Ask for less."
            )
        yield from (DecodingRow(tokens, edit, most, penalty) for edit in (NO_EDIT, request.edit))


def continuation_text(model: Model, prompt: Tokens, new: Tokens, *, special: bool = False) -> str:
    """The text that the `new` tokens add to a prompt, with any `special` tokens if asked."""
    # Decoded alone, a continuation loses its leading space under SentencePiece tokenizers.
    start, whole = model.tokenizer.batch_decode(
        [list(prompt), list(prompt + new)],
        skip_special_tokens=not special,
        clean_up_tokenization_spaces=False,
    )
    return whole[shared_length(start, whole) :]
