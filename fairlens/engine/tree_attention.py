"""Attention over a tree of tokens, without the arithmetic on all that its mask hides.

A token sees only its ancestors. Given a list of those, the cost grows with the tree's size in place
of its square.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

# A listed key costs about three times as much as one of a whole matrix.
_MOST_VISIBLE = 1 / 3


class _SparseMask(Tensor):
    """An additive mask that is ordinary to all but torch's attention, which reads what is `seen`.

    That has the keys of all tokens end to end, and where each token's begin.
    """

    seen: tuple[Any, Any]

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
            if func is scaled_dot_product_attention and _suit(args, options.get("attn_mask")):
                from fairlens.engine.compiled import SparseAttention

                attention: Any = SparseAttention
                scale = options.get("scale") or args[0].shape[-1] ** -0.5
                return attention.apply(*args, options["attn_mask"].seen, scale)
            return func(*args, **options)


def _suit(tensors: tuple[Tensor, ...], mask: object) -> bool:
    """Whether these are one row's queries, keys and values, of the sizes that the mask is for."""
    if not (tensors and isinstance(mask, _SparseMask)):
        return False
    (_, _, tokens, keys), heads = mask.shape, tensors[0].shape[1]
    return [each.shape[:-1] for each in tensors] == [(1, heads, n) for n in (tokens, keys, keys)]


def tree_mask(visible: Tensor, dtype: torch.dtype, *, sparse: bool) -> Tensor:
    """The model's `attention_mask`, given which keys are `visible` to each token."""
    # Eager attention adds the mask, so booleans would be wrong.
    lowest = torch.finfo(dtype).min
    mask = torch.full_like(visible, lowest, dtype=dtype).masked_fill_(visible, 0)[None, None]
    if not sparse or visible.count_nonzero() > _MOST_VISIBLE * visible.numel():
        return mask
    tokens, keys = visible.numpy().nonzero()
    listed = mask.as_subclass(_SparseMask)
    listed.seen = keys.copy(), tokens.searchsorted(range(len(visible) + 1))
    return listed
