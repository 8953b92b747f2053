"""Attention over a tree of tokens, without the arithmetic on all that its mask hides.

A token sees only its ancestors, so a block of neighbouring tokens sees few of the tree's keys. Each
block is given just those, and the cost grows with the tree's size in place of its square.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

# Larger blocks gather the same ancestors fewer times, and smaller ones have less that is hidden.
_LEAST_BLOCK, _MOST_BLOCK = 8, 64


class _BlockedMask(Tensor):
    """An additive mask that makes torch's attention go in blocks, and is ordinary to all else.

    `seen` has the keys that each block sees, and `within` is the mask of each block and its keys.
    """

    seen: Tensor
    within: Tensor

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        options = dict(kwargs or {})
        with torch._C.DisableTorchFunctionSubclass():
            is_attention = func is scaled_dot_product_attention and len(args) == 3
            if is_attention and args[0].shape[:-3] == (1,):
                return _in_blocks(*args, **options)
            return func(*args, **options)


def tree_mask(visible: Tensor, dtype: torch.dtype, *, in_blocks: bool) -> Tensor:
    """The model's `attention_mask`, given which keys are `visible` to each token."""
    mask = _additive(visible, dtype)[None, None]
    if not in_blocks:
        return mask
    depth, (tokens, keys) = int(visible.sum(dim=1).max()), visible.shape
    size = min(max(1 << (depth - 1).bit_length(), _LEAST_BLOCK), _MOST_BLOCK)
    # The rows that fill the last block repeat its last token's.
    rows = torch.arange(tokens + -tokens % size).clamp(max=tokens - 1)
    blocks = visible[rows].unflatten(0, (-1, size))
    wanted = blocks.any(dim=1)
    # Gathering the keys has its own cost, which only a large saving repays.
    if (most := int(wanted.sum(dim=1).max())) > keys / 3:
        return mask
    blocked = mask.as_subclass(_BlockedMask)
    blocked.seen = wanted.argsort(dim=1, descending=True, stable=True)[:, :most]
    within = blocks.gather(2, blocked.seen[:, None].expand(-1, size, -1))
    blocked.within = _additive(within, dtype)[:, None]
    return blocked


def _additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """A mask of 0 and the lowest number. Eager attention adds it, so booleans would be wrong."""
    return torch.full_like(visible, torch.finfo(dtype).min, dtype=dtype).masked_fill(visible, 0)


def _in_blocks(
    query: Tensor, key: Tensor, value: Tensor, *, attn_mask: _BlockedMask, **options: Any
) -> Tensor:
    """Scaled dot-product attention, block by block, on tensors of [1, head, token, feature]."""
    seen, size, tokens = attn_mask.seen, attn_mask.within.shape[2], query.shape[2]
    queries = pad(query[0].transpose(0, 1), (0, 0, 0, 0, 0, -tokens % size))
    gathered = (each[0].transpose(0, 1).index_select(0, seen.flatten()) for each in (key, value))
    query, key, value = (
        each.unflatten(0, (len(seen), -1)).transpose(1, 2) for each in (queries, *gathered)
    )
    found = scaled_dot_product_attention(query, key, value, attn_mask.within, **options)
    return found.transpose(1, 2).flatten(0, 1)[None, :tokens].transpose(1, 2)
