"""The keys and values of a prefix that many sequences share, computed once for each edit."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, cast

import torch
from transformers import DynamicCache

from fairlens.edits.edit import Edit
from fairlens.engine.hooks import editing
from fairlens.engine.model import Model
from fairlens.pairs.tokens import Tokens, shared_length

_MOST_BYTES = 2**30
# A prefix takes a pass of its own, so it has to save the reading of more than so many tokens.
_LEAST_SAVING = 64


class PrefixGroup(NamedTuple):
    """The `rows` whose prompts begin with the same `prefix`."""

    rows: list[int]
    prefix: Tokens


def cached_changes(model: Model, edit: Edit) -> object:
    """The changes of an edit that affect keys and values, to tell cached ones apart by.

    The top layer's neurons reach no key or value, and most edits change nothing else.
    """
    top = model.info.layers - 1
    changes = edit.changes.items()
    return frozenset(c for c in changes if not (c[0].layer == top and c[0].name.startswith("mlp.")))


def prefix_cache(model: Model, prefix: Tokens, edit: Edit) -> DynamicCache:
    """A new transformers cache that holds `prefix`. The model must be held, and have no hooks.

    Chat templates' openings stay stored. Of other prefixes only the last does, for the next to grow
    from.
    """
    stored, changes = model.memory.shared_prefixes, cached_changes(model, edit)
    key = prefix if prefix == model.opening[:-1] else None, changes
    usable = (each for (_, own_changes), each in stored.items() if own_changes == changes)
    starts = ((shared_length(tokens, prefix), layers) for tokens, layers in usable)
    known, layers = max(starts, key=lambda start: start[0], default=(0, []))
    cache = DynamicCache()
    for depth, (keys, values) in enumerate(layers if known else ()):
        cache.update(keys[..., :known, :], values[..., :known, :], depth)
    if known < len(prefix):
        tokens = torch.tensor([prefix[known:]], device=model.device)
        with torch.no_grad(), editing(model.anatomy, [edit]):
            model.network(tokens, cache=cache, use_cache=True, logits_to_keep=1)
    stored.pop(key, None)
    stored[key] = prefix, [(layer.keys, layer.values) for layer in cast(Any, cache.layers)]
    while len(stored) > 1 and _bytes(model) > _MOST_BYTES:
        del stored[next(iter(stored))]
    return cache


def _bytes(model: Model) -> int:
    stored = model.memory.shared_prefixes.values()
    return sum(2 * keys.nbytes for _, layers in stored for keys, _ in layers)


def prefix_groups(prompts: Sequence[Tokens], changes: Sequence[object]) -> list[PrefixGroup]:
    """Group rows with equal `cached_changes` by the prefixes that save the most reading.

    The rows that share none come last, as one group.
    """
    by_changes: dict[object, list[int]] = {}
    for at in sorted(range(len(prompts)), key=prompts.__getitem__):
        by_changes.setdefault(changes[at], []).append(at)
    found, rest = [], []
    for rows in by_changes.values():
        shared = [shared_length(prompts[one], prompts[other]) for one, other in pairwise(rows)]
        for start, stop in _best_split(shared, 0, len(rows))[1]:
            length = min(shared[start : stop - 1], default=0)
            if length * (stop - start - 1) > _LEAST_SAVING:
                found.append(PrefixGroup(rows[start:stop], prompts[rows[start]][:length]))
            else:
                rest += rows[start:stop]
    return found + [PrefixGroup(sorted(rest), ())] * bool(rest)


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
