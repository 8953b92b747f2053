"""A cache for decoding many rows, which holds the keys and values of a shared prefix once.

A new token's attention is split in two, as in Hydragen (Juravsky and others, 2024). All the rows
that share a prefix attend to it in one product, and each attends to its own tokens apart. On a CPU,
reading a copy of the prefix for each row would take longer than the rest of the step.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, pairwise
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from transformers import AttentionInterface, DynamicCache

from fairlens.edits.edit import Edit
from fairlens.engine.hooks import editing, replacing_forward
from fairlens.engine.model import Model
from fairlens.engine.shared_prefixes import prefix_cache
from fairlens.errors import FairLensError
from fairlens.pairs.tokens import Tokens, shared_length

KeysAndValues = list[tuple[Tensor, Tensor]]

_NAME = "fairlens_split"
# A prefix costs time at every step, so it has to save the reading of at least so many tokens.
_LEAST_SAVING = 64
# The rows' own tokens are read in passes of about so many, beside copies of so many of the prefix.
_TOKENS_A_PASS, _COPIED_A_PASS = 1_024, 8_192


class Family(NamedTuple):
    """The `rows` whose prompts begin with the same `prefix`, under the same edit."""

    rows: list[int]
    prefix: Tokens


class SplitCache(DynamicCache):
    """Keys and values for prompts with `room` for more tokens. Fill it before the first step."""

    def __init__(self, prompts: Sequence[Tokens], edits: Sequence[Edit], room: int) -> None:
        super().__init__()
        # A prompt's last token is left for the first step.
        self._prompts, self._edits = [tokens[:-1] for tokens in prompts], edits
        self._families = families_of(self._prompts, edits)
        self._family_of, lengths = torch.zeros(2, len(prompts), dtype=torch.long)
        for number, (rows, prefix) in enumerate(self._families):
            self._family_of[rows] = number
            lengths[rows] = torch.tensor([len(self._prompts[at]) - len(prefix) for at in rows])
        # New tokens go after the longest row's own, so shorter rows have a hole before theirs.
        self._width, self._room = int(lengths.max()), room
        self._holes = (torch.arange(self._width) >= lengths[:, None])[:, None, None]
        self._own, self._prefixes = KeysAndValues(), list[KeysAndValues]()
        self._length, self._layer, self._members = self._width, 0, list[Tensor]()

    def filling(self, model: Model) -> Generator[None]:
        """Read the prompts, yielding after each pass."""
        for rows, prefix in self._families:
            edit = self._edits[rows[0]]
            with model.held(), replacing_forward(model.onednn):
                cache = prefix_cache(model, prefix, edit) if prefix else DynamicCache()
            self._prefixes.append(_layers_of(cache))
            longest = max(len(self._prompts[at]) - len(prefix) for at in rows)
            step = min(_TOKENS_A_PASS // max(longest, 1), _COPIED_A_PASS // max(len(prefix), 1))
            step = max(int(step * model.memory.share), 1)
            for start in range(0, len(rows), step):
                self._read_own(model, rows[start : start + step], len(prefix), edit)
                yield

    @contextmanager
    def attending(self, model: Model) -> Iterator[dict[str, Any]]:
        """Within the block, one step attends through this cache. Pass on the yielded arguments."""
        config = model.network.config
        usual, config._attn_implementation = config._attn_implementation, _NAME
        self._length += 1
        self._members = [(self._family_of == n).nonzero()[:, 0] for n in range(len(self._families))]
        try:
            yield {"split_cache": self}
        finally:
            config._attn_implementation = usual

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        """Store a step's keys and values, and return all of the rows' own."""
        self._layer, stored = layer_idx, self._storage(layer_idx, key_states, value_states)
        keys, values = (each[: len(key_states), :, : self._length] for each in stored)
        keys[:, :, -1:], values[:, :, -1:] = key_states, value_states
        return keys, values

    def reorder_cache(self, staying: Tensor) -> None:
        """Keep these rows, in this order. Only those that change their place are copied."""
        moved = (staying != torch.arange(len(staying))).nonzero()[:, 0]
        with torch.inference_mode():
            for each in (each for layer in self._own for each in layer) if len(moved) else ():
                each[moved, :, : self._length] = each[staying[moved], :, : self._length]
        self._family_of, self._holes = self._family_of[staying], self._holes[staying]

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Attention for scaled queries, as [row, head of keys, head of queries, feature]."""
        scores = queries @ keys.mT
        scores[..., : self._width].masked_fill_(self._holes, -torch.inf)
        found, weight = scores.softmax(dim=-1) @ values, scores.logsumexp(dim=-1, keepdim=True)
        for rows, layers in zip(self._members, self._prefixes, strict=True):
            if not (layers and len(rows)):
                continue
            [prefix_keys], [prefix_values] = layers[self._layer]
            scores = queries[rows].transpose(0, 1).flatten(1, 2) @ prefix_keys.mT
            parts = scores.softmax(dim=-1) @ prefix_values, scores.logsumexp(dim=-1, keepdim=True)
            shared, its_weight = (e.unflatten(1, (len(rows), -1)).transpose(0, 1) for e in parts)
            found[rows] = found[rows].lerp(shared, (its_weight - weight[rows]).sigmoid())
        return found

    def _read_own(self, model: Model, rows: list[int], start: int, edit: Edit) -> None:
        """Read and store some rows' tokens from `start` on, after the last prefix that was read."""
        own = [self._prompts[at][start:] for at in rows]
        if not (width := max(map(len, own))):
            return
        # No token attends to what follows it, so padding at the end needs no mask.
        tokens = torch.tensor([each + (0,) * (width - len(each)) for each in own])
        with model.held(), replacing_forward(model.onednn), editing(model.anatomy, [edit]):
            cache = DynamicCache()
            for depth, both in enumerate(self._prefixes[-1]):
                keys, values = (each.expand(len(rows), -1, -1, -1) for each in both)
                cache.update(keys, values, depth)
            model.network(tokens, cache=cache, use_cache=True, logits_to_keep=1)
            for depth, both in enumerate(_layers_of(cache)):
                for stored, read in zip(self._storage(depth, *both), both, strict=True):
                    stored[rows, :, :width] = read[:, :, start:]

    def _storage(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """A layer's own keys and values. The room for new tokens takes no memory until used."""
        if layer == len(self._own):
            rows, size = len(self._prompts), self._width + self._room
            own = [e.new_empty(rows, e.shape[1], size, e.shape[3]) for e in (keys, values)]
            for each in own:
                each[:, :, : self._width] = 0
            self._own.append((own[0], own[1]))
        return self._own[layer]


def families_of(prompts: Sequence[Tokens], edits: Sequence[Edit]) -> list[Family]:
    """Group the rows by edit, and by the prefixes that save the most reading."""
    found = []
    order = sorted(range(len(prompts)), key=lambda at: (edits[at].digest, prompts[at]))
    for _, of_edit in groupby(order, key=lambda at: edits[at].digest):
        rows = [*of_edit]
        shared = [shared_length(prompts[one], prompts[other]) for one, other in pairwise(rows)]
        for start, stop in _best_split(shared, 0, len(rows))[1]:
            length = min(shared[start : stop - 1], default=0)
            found.append(Family(rows[start:stop], prompts[rows[start]][:length]))
    return found


def _best_split(shared: list[int], start: int, stop: int) -> tuple[int, list[tuple[int, int]]]:
    """The most tokens that can be saved on some sorted rows, and the spans that save them.

    `shared` has the length of what each row has in common with the next.
    """
    if stop - start == 1:
        return 0, [(start, stop)]
    least = min(shared[start : stop - 1])
    cuts = [start, *(at + 1 for at in range(start, stop - 1) if shared[at] == least), stop]
    parts = [_best_split(shared, *span) for span in pairwise(cuts)]
    together, apart = least * (stop - start - 1) - _LEAST_SAVING, sum(part[0] for part in parts)
    if together >= apart or not apart:
        return max(together, 0), [(start, stop)]
    return apart, [span for _, spans in parts for span in spans]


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
        raise FairLensError("Its layers do not pass their arguments on.")
    rows, heads, _, size = query.shape
    queries = (query * (scaling or size**-0.5)).reshape(rows, key.shape[1], -1, size)
    return cache.attend(queries, key, value).reshape(rows, 1, heads, -1), None


AttentionInterface.register(_NAME, _attention)
