"""The keys and values of a batch that rows can join and leave between any two tokens.

Each row has its own length. On a CPU, a long prefix that many rows share is held once. A new
token's attention is then split in two, as in Hydragen (Juravsky and others, 2024): all those rows
attend to the prefix in one product, and each attends to its own tokens apart.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, DynamicCache

from fairlens.edits.edit import Edit
from fairlens.engine.batches import token_budget
from fairlens.engine.devices import free_bytes_on, large_zeros
from fairlens.engine.hooks import editing
from fairlens.engine.model import Model
from fairlens.engine.shared_prefixes import cached_changes, prefix_cache, prefix_groups
from fairlens.errors import FairLensError
from fairlens.pairs.tokens import Tokens

KeysAndValues = list[tuple[Tensor, Tensor]]

_NAME = "fairlens_split"
# The keys and values may take so many bytes, or a third of the free memory.
_MOST_ROWS, _MOST_BYTES = 512, 6e9
# Splitting costs time at every step, so it has to save the reading of more than so many tokens.
_LEAST_SPLIT = 512
# A pass that reads prompts has copies of at most so many tokens of their prefix.
_COPIED_A_PASS = 8_192
# Storage grows by this share beyond what is needed, and by so many tokens, so it is seldom copied.
_SPARE, _SPARE_TOKENS = 1.5, 48


@dataclass(frozen=True, eq=False)
class _Prefix:
    """Keys and values that rows attend to before their own."""

    layers: KeysAndValues
    length: int


class SplitCache(DynamicCache):
    """Keys and values of all but the last token of each row. The model must be held for any use."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model, self._own, self._prefixes = model, KeysAndValues(), list[_Prefix | None]()
        # The most tokens that each row has in its own storage.
        self._lengths: list[int] = []
        # No row will have more tokens than this.
        self._longest = model.max_tokens
        self._tokens = min(_MOST_BYTES, free_bytes_on(model.device) / 3) / _bytes_a_token(model)

    def room(self, longest: int, waiting: int) -> int:
        """How many rows may join now. Some of a long queue join only if that is worth a pass.

        The storage then grows no wider than `longest`, rounded up so that it seldom has to.
        """
        self._longest = longest + -longest % 16
        rows = max(int(min(self._tokens / longest, _MOST_ROWS) * self._model.memory.share), 1)
        free = rows - len(self._prefixes)
        return free if free >= min(waiting, rows / 4) else 0

    def adding(self, prompts: Sequence[Tokens], edits: Sequence[Edit]) -> Generator[None]:
        """Read the prompts into new rows at the end, yielding after each pass."""
        model, first, prompts = self._model, len(self._prefixes), [each[:-1] for each in prompts]
        changes = [cached_changes(model, edit) for edit in edits]
        self._prefixes += [None] * len(prompts)
        self._lengths += [0] * len(prompts)
        for rows, prefix in prefix_groups(prompts, changes):
            layers = _layers_of(prefix_cache(model, prefix, edits[rows[0]])) if prefix else []
            is_split = len(prefix) * (len(rows) - 1) > _LEAST_SPLIT and model.is_compiled
            held_once = _Prefix(layers, len(prefix)) if is_split else None
            alike: dict[object, list[int]] = {}
            for at in rows:
                alike.setdefault((prompts[at], changes[at]), []).append(at)
                self._prefixes[first + at] = held_once
                self._lengths[first + at] = len(prompts[at]) - len(prefix) * is_split
            longest = max(len(prompts[at]) - len(prefix) for at in rows)
            step = min(
                token_budget(model) // max(longest, 1), _COPIED_A_PASS // max(len(prefix), 1)
            )
            step, distinct = max(int(step * model.memory.share), 1), [*alike.values()]
            for part in (distinct[start : start + step] for start in range(0, len(distinct), step)):
                own = [prompts[at][len(prefix) :] for at, *_ in part]
                read = self._read(own, [edits[at] for at, *_ in part], layers)
                sources = [source for source, same in enumerate(part) for _ in same]
                targets = [first + at for same in part for at in same]
                self._store(read, sources, targets, len(prefix) * is_split)
                del read
                yield

    def keeping(self, staying: list[int]) -> "SplitCache":
        """Keep these rows, in this order. Only those that change their place are copied."""
        if not staying:
            return SplitCache(self._model)
        for each in (each for layer in self._own for each in layer):
            for place, row in enumerate(staying):
                if place != row:
                    each[place] = each[row]
        self._prefixes = [self._prefixes[row] for row in staying]
        self._lengths = [self._lengths[row] for row in staying]
        return self

    def next_logits(self, texts: Sequence[Tokens]) -> Tensor:
        """Read each row's last token, and return the logits of the next, as [row, token]."""
        model, members = self._model, dict[_Prefix, list[int]]()
        places = [len(text) - 1 for text in texts]
        last, positions = torch.tensor([[[text[-1]] for text in texts], [[at] for at in places]])
        for row, prefix in enumerate(self._prefixes):
            if prefix:
                members.setdefault(prefix, []).append(row)
                places[row] -= prefix.length
        self._members = {prefix: torch.tensor(rows) for prefix, rows in members.items()}
        self._rows, self._places = torch.arange(len(texts)), torch.tensor(places)
        self._lengths, self._width = [at + 1 for at in places], max(places) + 1
        self._visible = (torch.arange(self._width) <= self._places[:, None])[:, None, None]
        self._visible = self._visible.to(model.device)
        config = model.network.config
        usual, config._attn_implementation = config._attn_implementation, _NAME
        try:
            logits: Tensor = model.network(
                last.to(model.device),
                position_ids=positions.to(model.device),
                cache=self,
                use_cache=True,
                split_cache=self,
            ).logits
        finally:
            config._attn_implementation = usual
        return logits[:, -1]

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        """Note the layer. Its keys and values are stored as it attends."""
        self._layer, self._latest = layer_idx, (key_states, value_states)
        return key_states, value_states

    def attend(self, queries: Tensor, new: tuple[Tensor, Tensor], scale: float) -> Tensor:
        """Attention for queries as [row, head of keys, head of queries, feature]."""
        # Any others could have another shape than the storage, and the kernel checks no bounds.
        if new[0] is not self._latest[0] or new[1] is not self._latest[1]:
            raise FairLensError("a layer attends to other keys than it has cached")
        stored, rows = self._storage(self._layer, *new, self._width), len(queries)
        if self._model.is_compiled:
            from fairlens.engine.compiled import attention_in_rows

            own = attention_in_rows(queries, new, stored, self._places, scale)
            return self._with_prefixes(own, queries, scale)
        for kept, latest in zip(stored, new, strict=True):
            kept[self._rows, :, self._places] = latest[:, :, 0]
        keys, values = (each[:rows, :, : self._width] for each in stored)
        visible = self._visible.to(queries.device)
        return scaled_dot_product_attention(queries, keys, values, visible, scale=scale)

    def _with_prefixes(self, own: Tensor, queries: Tensor, scale: float) -> Tensor:
        """Mix attention to any prefixes into that to the rows' own tokens, by its weight."""
        found = own[..., :-1]
        for prefix, rows in self._members.items():
            [prefix_keys], [prefix_values] = prefix.layers[self._layer]
            scores = (scale * queries[rows]).transpose(0, 1).flatten(1, 2) @ prefix_keys.mT
            parts = scores.softmax(dim=-1) @ prefix_values, scores.logsumexp(dim=-1, keepdim=True)
            shared, weight = (e.unflatten(1, (len(rows), -1)).transpose(0, 1) for e in parts)
            found[rows] = found[rows].lerp(shared, (weight - own[rows, ..., -1:]).sigmoid())
        return found

    def _read(self, own: list[Tokens], edits: list[Edit], prefix: KeysAndValues) -> KeysAndValues:
        """The keys and values of some rows, from the prefix's and their own tokens."""
        model, cache = self._model, DynamicCache()
        for depth, both in enumerate(prefix):
            keys, values = (each.expand(len(own), -1, -1, -1) for each in both)
            cache.update(keys, values, depth)
        # No token attends to what follows it, so padding at the end needs no mask.
        width = max(*map(len, own), 1)
        tokens = torch.tensor([each + (0,) * (width - len(each)) for each in own])
        with editing(model.anatomy, edits):
            model.network(tokens.to(model.device), cache=cache, use_cache=True, logits_to_keep=1)
        return _layers_of(cache)

    def _store(
        self, layers: KeysAndValues, sources: list[int], targets: list[int], start: int
    ) -> None:
        """Fill the `targets` rows with the `sources` rows' tokens from `start` on."""
        read_rows, rows = torch.tensor([sources, targets])
        for depth, (keys, values) in enumerate(layers):
            width = keys.shape[2] - start
            stored = self._storage(depth, keys, values, width)
            for kept, read in zip(stored, (keys, values), strict=True):
                # What an earlier row left may not be a number, which no mask would hide.
                kept[rows, :, width:] = 0
                kept[rows, :, :width] = read[read_rows, :, start:]

    def _storage(
        self, layer: int, keys: Tensor, values: Tensor, width: int
    ) -> tuple[Tensor, Tensor]:
        """A layer's own keys and values, with room for every row and so many tokens.

        When it grows either way, it gives up the room of rows that have left.
        """
        if layer == len(self._own):
            self._own.append((keys[:0, :, :0], values[:0, :, :0]))
        rows, (old_rows, _, old_width, _) = len(self._prefixes), self._own[layer][0].shape
        if rows > old_rows or width > old_width:
            rows = max(rows, int(_SPARE * old_rows)) if rows > old_rows else rows
            needed = max(width, *self._lengths)
            width = max(min(int(_SPARE * needed) + _SPARE_TOKENS, self._longest), needed)
            keys, values = (_resized(each, rows, width) for each in self._own[layer])
            self._own[layer] = keys, values
        return self._own[layer]


def _resized(old: Tensor, rows: int, width: int) -> Tensor:
    kept, new = old[:rows, :, :width], large_zeros((rows, old.shape[1], width, old.shape[3]), old)
    new[: len(kept), :, : kept.shape[2]] = kept
    return new


def _bytes_a_token(model: Model) -> int:
    """About the size of one token's keys and values, in float32."""
    total = 0
    for layer in cast(Any, model.network.config.get_text_config()).per_layer_config:
        heads = getattr(layer, "num_key_value_heads", None) or layer.num_attention_heads
        size = getattr(layer, "head_dim", None) or layer.hidden_size // layer.num_attention_heads
        total += 8 * heads * size
    return total


def _layers_of(cache: DynamicCache) -> KeysAndValues:
    return [(layer.keys, layer.values) for layer in cast(Any, cache.layers)]


def _attention(
    module: object,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: object,
    *,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """The attention of one new token in each row, as transformers calls it."""
    if (cache := options.get("split_cache")) is None:
        raise FairLensError("its layers do not pass their arguments on")
    rows, heads, _, size = query.shape
    queries = query.reshape(rows, key.shape[1], -1, size)
    return cache.attend(queries, (key, value), scaling or size**-0.5).reshape(
        rows, 1, heads, -1
    ), None


AttentionInterface.register(_NAME, _attention)
