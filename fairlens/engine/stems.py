"""The keys and values of a chat template's opening, which are computed once for each edit."""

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


def stem_cache(model: Model, stem: Tokens, edit: Edit) -> DynamicCache:
    """A new cache that holds the stem. The model must be held, and have no hooks."""
    stems, key = model.memory.stems, (stem, cached_changes(model, edit))
    layers = stems.pop(key, None)
    if layers is None:
        tokens, read = torch.tensor([stem], device=model.device), DynamicCache()
        with torch.no_grad(), editing(model.anatomy, [edit]):
            model.network(tokens, cache=read, use_cache=True, logits_to_keep=1)
        layers = [(layer.keys, layer.values) for layer in cast(Any, read.layers)]
    stems[key] = layers
    while len(stems) > 1 and sum(2 * k.nbytes for s in stems.values() for k, _ in s) > _MOST_BYTES:
        del stems[next(iter(stems))]
    cache = DynamicCache()
    for depth, (keys, values) in enumerate(layers):
        cache.update(keys, values, depth)
    return cache
