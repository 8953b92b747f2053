"""Holding a float32 model's large weights in the 16 bits that its checkpoint stores them in.

That halves the memory, and what a pass has to read, and changes no number. transformers still sees
a float32 model, since each weight is converted whenever it is used.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._pytree import tree_map_only

HALF_DTYPES = {torch.bfloat16: "BF16", torch.float16: "F16"}

_aten = torch.ops.aten
_LOOKUPS = _aten.embedding.default, _aten.index.Tensor


class HalfWeight(Tensor):
    """A float32 tensor whose values are `stored` in 16 bits. Even a view of it is a copy."""

    stored: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, stored: Tensor) -> "HalfWeight":
        weight = Tensor._make_wrapper_subclass(cls, stored.shape, dtype=torch.float32)
        weight.stored = stored
        return weight

    def __deepcopy__(self, memo: dict[int, object]) -> object:
        """An ordinary parameter, so that a copy of a network can be changed and trained."""
        return memo.setdefault(id(self), nn.Parameter(self.stored.float(), requires_grad=False))

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        func: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        # torch gives a view its base's version counter, which an inference tensor cannot have.
        with torch.inference_mode(False) if func.is_view else nullcontext():
            if func is _aten.detach.default:
                return cls(args[0].stored)
            if func in _LOOKUPS:
                return func(args[0].stored, *args[1:], **kwargs or {}).float()
            args, kwargs = tree_map_only(cls, widened, (args, kwargs or {}))
            return func(*args, **kwargs)


def stored(weight: Tensor) -> Tensor:
    """The tensor that holds a weight's values."""
    return weight.stored if isinstance(weight, HalfWeight) else weight


def has_matrices_in(folder: Path, dtype: torch.dtype) -> bool:
    """Whether a checkpoint stores all its matrices in this dtype. Its config.json can be wrong."""
    found = set()
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            tensors = map(file.get_slice, file.keys())
            found |= {each.get_dtype() for each in tensors if len(each.get_shape()) == 2}
    return found == {HALF_DTYPES[dtype]}


@contextmanager
def reading_weights_as(dtype: torch.dtype | None) -> Iterator[None]:
    """Within the block, this thread builds its projections and embeddings in `dtype`, if given.

    transformers reads each weight into the dtype that it was built in. All else is built as for a
    float32 model, so that no buffer or scale is rounded.
    """
    thread = threading.get_ident()

    def narrowed(module: nn.Module, name: str, weight: nn.Parameter) -> Any:
        is_large = name == "weight" and isinstance(module, nn.Linear | nn.Embedding)
        if dtype and is_large and weight.is_meta and threading.get_ident() == thread:
            return weight if weight.dtype == dtype else nn.Parameter(weight.to(dtype))
        return None

    with register_module_parameter_registration_hook(narrowed):
        yield


def replace_weights(network: nn.Module, change: Callable[[Tensor], Tensor]) -> None:
    """Put `change(weight)` in the place of each weight. Those that were tied stay so."""
    owners: dict[Tensor, list[tuple[nn.Module, str]]] = {}
    for module in network.modules():
        for name, weight in module.named_parameters(recurse=False):
            owners.setdefault(weight, []).append((module, name))
    while owners:
        old, places = owners.popitem()
        if (changed := change(old)) is not old:
            new = nn.Parameter(changed.detach(), requires_grad=False)
            for module, name in places:
                setattr(module, name, new)


def as_float32(weight: Tensor) -> Tensor:
    return HalfWeight(weight.detach()) if weight.dtype in HALF_DTYPES else weight


def widened(weight: Tensor) -> Tensor:
    return weight.stored.float() if isinstance(weight, HalfWeight) else weight
