"""Greedy decoding of a batch in which each row has its own edit."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fairlens.engine.edits import Edit
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.pairs.tokens import Tokens

_MAX_ROWS = 16


class Row(NamedTuple):
    tokens: Tokens
    edit: Edit


def decode(
    model: Model, rows: Sequence[Row], *, max_new_tokens: int, repetition_penalty: float
) -> Iterator[list[Tokens]]:
    """After each step, the new tokens of every row so far. The model is free between steps.

    The checkpoint's generation settings are ignored, apart from its end-of-text tokens.
    """
    model.require_causal("write text")
    # Equal rows are decoded once, so rounding can never tell an empty edit from no edit.
    keys = [(row.tokens, _changes(row.edit)) for row in rows]
    distinct = dict(zip(keys, rows, strict=True))
    new: dict[tuple[Tokens, frozenset[object]], Tokens] = dict.fromkeys(distinct, ())
    batches: dict[int, list[tuple[Tokens, frozenset[object]]]] = {}
    for key in distinct:
        # What cannot be packed carries state along the row, which padding could leak into.
        batches.setdefault(0 if model.packer.trees else len(key[0]), []).append(key)
    for members in batches.values():
        for start in range(0, len(members), _MAX_ROWS):
            batch = members[start : start + _MAX_ROWS]
            steps = _decode_batch(
                model, [distinct[key] for key in batch], max_new_tokens, repetition_penalty
            )
            for tokens in steps:
                new.update(zip(batch, tokens, strict=True))
                yield [new[key] for key in keys]


def _changes(edit: Edit) -> frozenset[object]:
    gains = ((neuron, gain) for neuron, gain in edit.gains.items() if gain != 1)
    return frozenset([*gains, edit.adapter])


def _decode_batch(
    model: Model, rows: Sequence[Row], max_new_tokens: int, penalty: float
) -> Iterator[list[Tokens]]:
    device = model.device
    width = max(len(row.tokens) for row in rows)
    # Padding with a token of the row itself keeps it out of the repetition penalty.
    history = torch.tensor(
        [row.tokens[:1] * (width - len(row.tokens)) + row.tokens for row in rows], device=device
    )
    padding = torch.tensor([width - len(row.tokens) for row in rows], device=device)
    ends = model.network.generation_config.eos_token_id
    end_tokens = set(ends) if isinstance(ends, list) else {ends}
    new: list[Tokens] = [()] * len(rows)
    running = set(range(len(rows)))
    cache, cached = None, 0
    for _ in range(max_new_tokens):
        positions = torch.arange(history.shape[1], device=device) - padding[:, None]
        with model.forward_pass([row.edit for row in rows]):
            output = model.network(
                input_ids=history[:, cached:],
                position_ids=positions[:, cached:].clamp(min=0),
                attention_mask=(positions >= 0).long(),
                cache=cache,
                use_cache=True,
                logits_to_keep=1,
            )
            chosen = _choose(output.logits[:, -1].float(), history, penalty, model)
        cache, cached = output.cache, history.shape[1]
        history = torch.cat([history, chosen[:, None]], dim=1)
        for row, token in enumerate(chosen.tolist()):
            if token in end_tokens:
                running.discard(row)
            elif row in running:
                new[row] += (token,)
        yield list(new)
        if not running:
            return


def overflowed(model: Model) -> FairLensError:
    return FairLensError(
        f"The model's output is not a number in {model.info.dtype}. Use smaller gains, or load "
        "the model in float32."
    )


def _choose(logits: Tensor, history: Tensor, penalty: float, model: Model) -> Tensor:
    if logits.isnan().any():
        raise overflowed(model)
    if penalty != 1:
        seen = logits.gather(1, history)
        logits = logits.scatter(1, history, torch.where(seen < 0, seen * penalty, seen / penalty))
    return logits.argmax(dim=-1)
