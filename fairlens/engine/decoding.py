"""Generating tokens for a batch in which each row has its own edit and settings."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import StaticCache

from fairlens.edits.edit import Edit
from fairlens.engine.batches import all_extend, require_readable
from fairlens.engine.devices import free_bytes_on
from fairlens.engine.half_weights import copy_next_weights
from fairlens.engine.hooks import editing, replacing_forward
from fairlens.engine.model import Model
from fairlens.engine.running import overflowed
from fairlens.engine.sampling import sample_tokens
from fairlens.engine.shared_prefixes import cached_changes
from fairlens.engine.split_attention import SplitCache
from fairlens.pairs.tokens import Tokens

# The keys and values of a batch's tokens take most of its memory, so short rows can be many.
_FEWEST_ROWS, _MOST_ROWS, _TOKENS_A_BATCH = 16, 128, 8_192
# Attention is split for a batch with room for more tokens than this. It may then have more rows,
# and keys and values of so many bytes, or a third of the free memory.
_SPLIT_FROM_TOKENS, _MOST_SPLIT_ROWS, _SPLIT_BYTES = 2_048, 256, 6e9
# With so many rows, a product's time goes on arithmetic, and no longer on reading the weights.
_MANY_ROWS = 64


class DecodingRow(NamedTuple):
    """One prompt to continue. Decoding is greedy, unless there is a `seed` to sample with."""

    tokens: Tokens
    edit: Edit
    max_new_tokens: int
    repetition_penalty: float = 1.0
    seed: int | None = None
    temperature: float = 1.0


def decode(
    model: Model, rows: Sequence[DecodingRow], wanted: Callable[[int], bool] = lambda _: True
) -> Iterator[list[Tokens]]:
    """After each step, yield every row's new tokens so far. The model is free between steps.

    A row leaves its batch when it has ended, or when its index is no longer `wanted`. The
    checkpoint's generation settings are ignored, apart from the tokens that end a text.
    """
    model.require_causal("write text")
    # Equal rows are decoded once, so rounding can never tell an empty edit from no edit.
    duplicates: dict[object, list[int]] = {}
    for index, row in enumerate(rows):
        require_readable(model, row.tokens)
        effect = frozenset(row.edit.changes.items())
        duplicates.setdefault((row.tokens, effect, *row[2:]), []).append(index)
    new: list[Tokens] = [()] * len(rows)
    for batch in _batches(model, rows, list(duplicates.values())):
        for chosen in _decode_batch(model, rows, batch, wanted):
            for index, token in chosen.items():
                new[index] += (token,)
            yield list(new)


def decoding_steps(
    model: Model, rows: Sequence[DecodingRow]
) -> Generator[float, None, list[Tokens]]:
    """Return each row's new tokens. After each step, yield the share that is done."""
    last: list[Tokens] = [()] * len(rows)
    for new in decode(model, rows):
        # A row that has begun, and did not grow, has ended.
        steps = zip(new, last, rows, strict=True)
        done = sum(
            1 if now and now is was else len(now) / r.max_new_tokens for now, was, r in steps
        )
        last = new
        yield done / len(rows)
    return last


def _batches(
    model: Model, rows: Sequence[DecodingRow], duplicates: list[list[int]]
) -> Iterator[list[list[int]]]:
    """Split the distinct rows, each given as the indices of its `duplicates`, into batches."""
    by_length: dict[int, list[list[int]]] = {}
    for indices in duplicates:
        # A model that cannot be packed carries state along a row, which padding could leak into.
        length, most = len(rows[indices[0]].tokens), rows[indices[0]].max_new_tokens
        can_pad = model.packs and length + most <= model.short_context
        by_length.setdefault(0 if can_pad else length, []).append(indices)
    for members in by_length.values():
        distinct = [rows[indices[0]] for indices in members]
        width = max(len(row.tokens) for row in distinct)
        longest = width + max(row.max_new_tokens for row in distinct)
        size = min(max(_TOKENS_A_BATCH // longest, _FEWEST_ROWS), _MOST_ROWS)
        if _is_split(model, distinct):
            room = min(_SPLIT_BYTES, free_bytes_on(model.device) / 3) / _bytes_a_token(model)
            size = min(int(room / longest), _MOST_SPLIT_ROWS)
        size = max(int(size * model.memory.share), 1)
        for start in range(0, len(members), size):
            yield members[start : start + size]


def _is_split(model: Model, rows: Sequence[DecodingRow]) -> bool:
    longest = max(len(row.tokens) + row.max_new_tokens for row in rows)
    fits = longest <= min(model.attention_window, model.short_context)
    return model.splits_attention and fits and longest * len(rows) > _SPLIT_FROM_TOKENS


def _bytes_a_token(model: Model) -> int:
    """About the size of one token's keys and values, in float32."""
    config = model.network.config.get_text_config()
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(8 * config.num_hidden_layers * heads * size)


def _decode_batch(
    model: Model,
    rows: Sequence[DecodingRow],
    duplicates: list[list[int]],
    wanted: Callable[[int], bool],
) -> Iterator[dict[int, int]]:
    """After each step, yield the new token of every row that has not ended, by its index."""
    device, batch = model.device, [rows[indices[0]] for indices in duplicates]
    width = max(len(row.tokens) for row in batch)
    shared, ends = _shared_length(model, batch, width), model.end_tokens
    padded, masks = [], []
    for tokens, *_ in batch:
        padding = width - len(tokens)
        # Padding with a token of the row itself keeps it out of the repetition penalty.
        padded.append(tokens[:shared] + tokens[:1] * padding + tokens[shared:])
        masks.append([1] * shared + [0] * padding + [1] * (len(tokens) - shared))
    history, mask = torch.tensor(padded, device=device), torch.tensor(masks, device=device)
    # A model that carries other state along the row has to make its own cache.
    cache: Any = None
    if _is_split(model, batch):
        room = max(row.max_new_tokens for row in batch)
        cache = SplitCache([row.tokens for row in batch], [row.edit for row in batch], room)
        yield from ({} for _ in cache.filling(model))
    elif model.packs:
        cache = _prefill(model, batch, history, mask, shared)
    cached = 0 if cache is None else width - 1
    while True:
        # LongRoPE changes its frequencies here, so all that is cached is out of date.
        if history.shape[1] == model.short_context + 1:
            cache, cached = None, 0
        output = _forward(model, batch, history, mask, cache, cached)
        chosen = _choose(output.logits[:, -1].float(), history, batch, width)
        if (chosen < 0).any():
            raise overflowed(model)
        mask = torch.nn.functional.pad(mask, (0, 1), value=1)
        cache, cached = output.cache, history.shape[1]
        history = torch.cat([history, chosen[:, None]], dim=1)
        new = {at: token for at, token in enumerate(chosen.tolist()) if token not in ends}
        yield {index: token for at, token in new.items() for index in duplicates[at]}
        unfinished = (at for at in new if history.shape[1] - width < batch[at].max_new_tokens)
        staying = [at for at in unfinished if any(map(wanted, duplicates[at]))]
        if not staying:
            return
        if not _uses_onednn(model, len(staying)):
            copy_next_weights(model)
        if len(staying) < len(batch):
            staying = _with_fewest_moves(staying)
            cache.reorder_cache(torch.tensor(staying, device=device))
            history, mask = history[staying], mask[staying]
            batch, duplicates = [batch[at] for at in staying], [duplicates[at] for at in staying]


def _with_fewest_moves(staying: list[int]) -> list[int]:
    """The rows in an order in which the last take the places of those that left."""
    kept, last = {*staying}, reversed(staying)
    return [at if at in kept else next(last) for at in range(len(staying))]


def _uses_onednn(model: Model, rows: int) -> bool:
    return bool(model.onednn) and rows >= _MANY_ROWS and not model.is_served


def _shared_length(model: Model, batch: Sequence[DecodingRow], width: int) -> int:
    """How many tokens of a template's opening all the rows share. Any padding goes after them."""
    prefix, longest = model.opening[:-1], width + max(row.max_new_tokens for row in batch)
    fits = longest <= min(model.attention_window, model.short_context)
    is_shared = model.shares_prefixes and all_extend((row.tokens for row in batch), prefix)
    return len(prefix) if is_shared and fits else 0


def _prefill(
    model: Model, batch: Sequence[DecodingRow], prompts: Tensor, mask: Tensor, shared: int
) -> Any:
    """Make a cache of all but each prompt's last token, with room for all that will follow.

    Growing it token by token would take a quarter of a large batch's time. The `shared` tokens are
    read first and then the rest, each time only once for rows that would cache the same values.
    """
    width = prompts.shape[1]
    capacity = width + max(row.max_new_tokens for row in batch)
    cache: Any = StaticCache(model.network.config, capacity)
    # The row of the cache that each row of the batch has.
    cache_rows = [0] * len(batch)
    cached = 0
    for end in sorted({shared, width - 1} - {0}):
        texts = (tuple(each) for each in prompts[:, :end].tolist())
        keys = [
            (text, mask[at, :end].sum().item(), cached_changes(model, batch[at].edit))
            for at, text in enumerate(texts)
        ]
        distinct = list(dict.fromkeys(keys))
        first_rows = [keys.index(each) for each in distinct]
        if cached:
            cache.reorder_cache(prompts.new_tensor([cache_rows[at] for at in first_rows]))
        rows = [batch[at] for at in first_rows]
        _forward(model, rows, prompts[first_rows, :end], mask[first_rows, :end], cache, cached)
        cache_rows, cached = [distinct.index(each) for each in keys], end
    if cached:
        cache.reorder_cache(prompts.new_tensor(cache_rows))
    return cache


def _forward(
    model: Model, batch: list[DecodingRow], history: Tensor, mask: Tensor, cache: Any, cached: int
) -> Any:
    """Run the tokens of `history` that are not yet `cached`. `mask` is 0 for padding."""
    positions = mask.cumsum(dim=1) - 1
    edits = [row.edit for row in batch]
    products = model.onednn if _uses_onednn(model, len(batch)) else model.memory.half_weights
    attending: Any = cache.attending(model) if isinstance(cache, SplitCache) else nullcontext({})
    with (
        model.held(),
        replacing_forward(products),
        editing(model.anatomy, edits),
        attending as extra,
    ):
        return model.network(
            input_ids=history[:, cached:],
            position_ids=positions[:, cached:].clamp(min=0),
            attention_mask=mask,
            cache=cache,
            use_cache=True,
            logits_to_keep=1,
            **extra,
        )


def _choose(logits: Tensor, history: Tensor, rows: Sequence[DecodingRow], start: int) -> Tensor:
    """Each row's next token, or −1 if its logits are not all numbers."""
    if any(row.repetition_penalty != 1 for row in rows):
        penalty = logits.new_tensor([[row.repetition_penalty] for row in rows])
        seen = logits.gather(1, history)
        logits = logits.scatter(1, history, torch.where(seen < 0, seen * penalty, seen / penalty))
    # A row's maximum is not a number if any of its logits is not.
    best, chosen = logits.max(dim=-1)
    if sampled := [at for at, row in enumerate(rows) if row.seed is not None]:
        seeds = [rows[at].seed or 0 for at in sampled]
        sampled_logits = logits if len(sampled) == len(rows) else logits[sampled]
        if any(rows[at].temperature != 1 for at in sampled):
            temperatures = logits.new_tensor([[rows[at].temperature] for at in sampled])
            sampled_logits = sampled_logits / temperatures
        chosen[sampled] = sample_tokens(sampled_logits, seeds, history.shape[1] - start)
    return chosen.masked_fill(best.isnan(), -1)
