"""Decoding a batch in which each row has its own edit and settings."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import StaticCache

from fairlens.edits.edit import Edit
from fairlens.engine.batches import require_readable
from fairlens.engine.half_weights import copy_some
from fairlens.engine.hooks import editing, replacing_forward
from fairlens.engine.model import Model
from fairlens.engine.running import overflowed
from fairlens.engine.sampling import drawn_tokens
from fairlens.engine.shared_prefixes import cached_changes
from fairlens.pairs.tokens import Tokens

# The keys and values of a batch's tokens take most of its memory, so short rows can be many.
_FEWEST_ROWS, _MOST_ROWS, _TOKENS_A_BATCH = 16, 128, 8_192


class DecodingRow(NamedTuple):
    """It is greedy, unless it has a `seed` to sample by."""

    tokens: Tokens
    edit: Edit
    max_new_tokens: int
    repetition_penalty: float = 1.0
    seed: int | None = None


def decode(
    model: Model, rows: Sequence[DecodingRow], wanted: Callable[[int], bool] = lambda _: True
) -> Iterator[list[Tokens]]:
    """After each step, the new tokens of every row so far. The model is free between steps.

    A row leaves its batch when it has ended, or when its index is no longer `wanted`. The
    checkpoint's generation settings are ignored, apart from the tokens that end a text.
    """
    model.require_causal("write text")
    # Equal rows are decoded once, so rounding can never tell an empty edit from no edit.
    equals: dict[object, list[int]] = {}
    for index, row in enumerate(rows):
        require_readable(model, row.tokens)
        effect = frozenset(row.edit.changes.items())
        equals.setdefault((row.tokens, effect, *row[2:]), []).append(index)
    new: list[Tokens] = [()] * len(rows)
    for batch in _batches(model, rows, list(equals.values())):
        for chosen in _decode_batch(model, rows, batch, wanted):
            for index, token in chosen.items():
                new[index] += (token,)
            yield list(new)


def _batches(
    model: Model, rows: Sequence[DecodingRow], equals: list[list[int]]
) -> Iterator[list[list[int]]]:
    alike: dict[int, list[list[int]]] = {}
    for indices in equals:
        # What cannot be packed carries state along the row, which padding could leak into.
        length, most = len(rows[indices[0]].tokens), rows[indices[0]].max_new_tokens
        mixes = model.packs and length + most <= model.short_context
        alike.setdefault(0 if mixes else length, []).append(indices)
    for members in alike.values():
        own = [rows[indices[0]] for indices in members]
        longest = max(len(row.tokens) for row in own) + max(row.max_new_tokens for row in own)
        size = min(max(_TOKENS_A_BATCH // longest, _FEWEST_ROWS), _MOST_ROWS)
        size = max(int(size * model.memory.share), 1)
        for start in range(0, len(members), size):
            yield members[start : start + size]


def _decode_batch(
    model: Model,
    rows: Sequence[DecodingRow],
    equals: list[list[int]],
    wanted: Callable[[int], bool],
) -> Iterator[dict[int, int]]:
    """Each step's token for every index in `equals` that goes on."""
    device, batch = model.device, [rows[indices[0]] for indices in equals]
    width = max(len(row.tokens) for row in batch)
    shared_prefix, ends = _stem(model, batch, width), model.end_tokens
    padding = [width - len(row.tokens) for row in batch]
    # Padding with a token of the row itself keeps it out of the repetition penalty.
    padded = (
        r.tokens[:shared_prefix] + r.tokens[:1] * n + r.tokens[shared_prefix:]
        for r, n in zip(batch, padding, strict=True)
    )
    history = torch.tensor([*padded], device=device)
    real = torch.tensor(
        [[1] * shared_prefix + [0] * n + [1] * (width - shared_prefix - n) for n in padding],
        device=device,
    )
    # A model that carries other state along the row has to make its own cache.
    cache = _read_prompts(model, batch, history, real, shared_prefix) if model.packs else None
    cached = 0 if cache is None else width - 1
    while True:
        # LongRoPE changes its frequencies here, so all that is cached is out of date.
        if history.shape[1] == model.short_context + 1:
            cache, cached = None, 0
        output = _forward(model, batch, history, real, cache, cached)
        chosen = _choose(output.logits[:, -1].float(), history, batch, width)
        if (chosen < 0).any():
            raise overflowed(model)
        real = torch.nn.functional.pad(real, (0, 1), value=1)
        cache, cached = output.cache, history.shape[1]
        history = torch.cat([history, chosen[:, None]], dim=1)
        tokens = {at: token for at, token in enumerate(chosen.tolist()) if token not in ends}
        yield {index: token for at, token in tokens.items() for index in equals[at]}
        staying = [
            at
            for at in tokens
            if history.shape[1] - width < batch[at].max_new_tokens and any(map(wanted, equals[at]))
        ]
        if not staying:
            return
        copy_some(model)
        if len(staying) < len(batch):
            cache.reorder_cache(torch.tensor(staying, device=device))
            history, real = history[staying], real[staying]
            batch, equals = [batch[at] for at in staying], [equals[at] for at in staying]


def _stem(model: Model, batch: Sequence[DecodingRow], width: int) -> int:
    """How many tokens of a template's opening all the rows share. Any padding goes after them."""
    shared_prefix, longest = model.opening[:-1], width + max(row.max_new_tokens for row in batch)
    shared = all(row.tokens[: len(shared_prefix)] == shared_prefix != row.tokens for row in batch)
    fits = longest <= min(model.window, model.short_context)
    return len(shared_prefix) if model.shares_prefixes and shared and fits else 0


def _read_prompts(
    model: Model, batch: Sequence[DecodingRow], prompts: Tensor, real: Tensor, shared_prefix: int
) -> Any:
    """A cache of all but each prompt's last token, with room for all that will follow.

    Growing it token by token would take a quarter of a large batch's time.
    """
    width = prompts.shape[1]
    room = width + max(row.max_new_tokens for row in batch)
    cache: Any = StaticCache(model.network.config, room)
    # The row of the cache that each row of the batch has.
    places = [0] * len(batch)
    cached = 0
    for end in sorted({shared_prefix, width - 1} - {0}):
        texts = (tuple(each) for each in prompts[:, :end].tolist())
        readings = [
            (text, real[at, :end].sum().item(), cached_changes(model, batch[at].edit))
            for at, text in enumerate(texts)
        ]
        distinct = list(dict.fromkeys(readings))
        read = [readings.index(each) for each in distinct]
        if cached:
            cache.reorder_cache(prompts.new_tensor([places[at] for at in read]))
        _forward(
            model, [batch[at] for at in read], prompts[read, :end], real[read, :end], cache, cached
        )
        places, cached = [distinct.index(each) for each in readings], end
    if cached:
        cache.reorder_cache(prompts.new_tensor(places))
    return cache


def _forward(
    model: Model,
    batch: Sequence[DecodingRow],
    history: Tensor,
    real: Tensor,
    cache: Any,
    cached: int,
) -> Any:
    """`real` is 0 for padding."""
    positions = real.cumsum(dim=1) - 1
    edits = [row.edit for row in batch]
    with model.held(), replacing_forward(model.memory.half_weights), editing(model.anatomy, edits):
        return model.network(
            input_ids=history[:, cached:],
            position_ids=positions[:, cached:].clamp(min=0),
            attention_mask=real,
            cache=cache,
            use_cache=True,
            logits_to_keep=1,
        )


def _choose(logits: Tensor, history: Tensor, rows: Sequence[DecodingRow], start: int) -> Tensor:
    """Each row's next token, or −1 if its logits are not all numbers."""
    if any(row.repetition_penalty != 1 for row in rows):
        penalty = logits.new_tensor([[row.repetition_penalty] for row in rows])
        seen = logits.gather(1, history)
        logits = logits.scatter(1, history, torch.where(seen < 0, seen * penalty, seen / penalty))
    # A row's maximum is not a number if any of its logits is not.
    best, chosen = logits.max(dim=-1)
    if drawing := [at for at, row in enumerate(rows) if row.seed is not None]:
        seeds = [rows[at].seed or 0 for at in drawing]
        some = logits if len(drawing) == len(rows) else logits[drawing]
        chosen[drawing] = drawn_tokens(some, seeds, history.shape[1] - start)
    return chosen.masked_fill(best.isnan(), -1)
