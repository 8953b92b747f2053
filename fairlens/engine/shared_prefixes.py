"""The keys and values of a start that many sequences share, computed once for each edit."""

from os.path import commonprefix
from typing import Any, cast

import torch
from transformers import DynamicCache

from fairlens.edits.edit import Edit
from fairlens.engine.hooks import editing
from fairlens.engine.model import Model
from fairlens.pairs.tokens import Tokens

_MOST_BYTES = 2**30


def cached_changes(model: Model, edit: Edit) -> object:
    """The top layer's neurons reach no key or value, and most edits change nothing else."""
    top = model.info.layers - 1
    changes = edit.changes.items()
    return frozenset(c for c in changes if not (c[0].layer == top and c[0].name.startswith("mlp.")))


def prefix_cache(model: Model, shared_prefix: Tokens, edit: Edit) -> DynamicCache:
    """A new cache that holds the shared_prefix. The model must be held, and have no hooks.

    Templates' openings are kept. Of other prefixes only the last is, for the next to grow from.
    """
    shared_prefixes, changes = model.memory.shared_prefixes, cached_changes(model, edit)
    key = shared_prefix if shared_prefix == model.opening[:-1] else None, changes
    stored = (each for (_, its), each in shared_prefixes.items() if its == changes)
    starts = ((len(commonprefix([tokens, shared_prefix])), layers) for tokens, layers in stored)  # noqa: RUF071
    known, layers = max(starts, key=lambda start: start[0], default=(0, []))
    cache = DynamicCache()
    for depth, (keys, values) in enumerate(layers if known else ()):
        cache.update(keys[..., :known, :], values[..., :known, :], depth)
    if known < len(shared_prefix):
        tokens = torch.tensor([shared_prefix[known:]], device=model.device)
        with torch.no_grad(), editing(model.anatomy, [edit]):
            model.network(tokens, cache=cache, use_cache=True, logits_to_keep=1)
    shared_prefixes.pop(key, None)
    shared_prefixes[key] = (
        shared_prefix,
        [(layer.keys, layer.values) for layer in cast(Any, cache.layers)],
    )
    while len(shared_prefixes) > 1 and _bytes(model) > _MOST_BYTES:
        del shared_prefixes[next(iter(shared_prefixes))]
    return cache


def _bytes(model: Model) -> int:
    return sum(
        2 * keys.nbytes for _, layers in model.memory.shared_prefixes.values() for keys, _ in layers
    )
