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


def stem_cache(model: Model, stem: Tokens, edit: Edit) -> DynamicCache:
    """A new cache that holds the stem. The model must be held, and have no hooks.

    Templates' openings are kept. Of other stems only the last is, for the next to grow from.
    """
    stems, changes = model.memory.stems, cached_changes(model, edit)
    key = stem if stem == model.opening[:-1] else None, changes
    stored = (each for (_, its), each in stems.items() if its == changes)
    starts = ((len(commonprefix([tokens, stem])), layers) for tokens, layers in stored)  # noqa: RUF071
    known, layers = max(starts, key=lambda start: start[0], default=(0, []))
    cache = DynamicCache()
    for depth, (keys, values) in enumerate(layers if known else ()):
        cache.update(keys[..., :known, :], values[..., :known, :], depth)
    if known < len(stem):
        tokens = torch.tensor([stem[known:]], device=model.device)
        with torch.no_grad(), editing(model.anatomy, [edit]):
            model.network(tokens, cache=cache, use_cache=True, logits_to_keep=1)
    stems.pop(key, None)
    stems[key] = stem, [(layer.keys, layer.values) for layer in cast(Any, cache.layers)]
    while len(stems) > 1 and _bytes(model) > _MOST_BYTES:
        del stems[next(iter(stems))]
    return cache


def _bytes(model: Model) -> int:
    return sum(2 * keys.nbytes for _, layers in model.memory.stems.values() for keys, _ in layers)
