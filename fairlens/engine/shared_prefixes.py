"""The keys and values of a prefix that many sequences share, computed once for each edit."""

from typing import Any, cast

import torch
from transformers import DynamicCache

from fairlens.edits.edit import Edit
from fairlens.engine.hooks import editing
from fairlens.engine.model import Model
from fairlens.pairs.tokens import Tokens, shared_length

_MOST_BYTES = 2**30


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
