"""Running a 16-bit model with float32 arithmetic, for effects that rounding would drown.

Any change to a 16-bit pass alters how all later layers round. That moves the output by about as
much as patching one neuron does. Each weight is converted as it is used, so no copy is kept.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel

_16_BITS = torch.bfloat16, torch.float16


@contextmanager
def float32_arithmetic(network: PreTrainedModel) -> Iterator[None]:
    """Within the block, the network's activations are float32 from its embeddings on."""
    if network.dtype not in _16_BITS:
        yield
        return
    embeddings = network.get_input_embeddings()
    with embeddings.register_forward_hook(lambda _, __, output: output.float()), _Promoting():
        yield


class _Promoting(TorchFunctionMode):
    """Makes every function take mixed precisions as addition does, by converting to float32."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if any(isinstance(each, Tensor) and each.dtype == torch.float32 for each in args):
            # A function that works in place has to be given the very tensor that it changes.
            kept = int(func.__name__.endswith("_"))
            args = [*args[:kept], *map(_promoted, args[kept:])]
            kwargs = {name: _promoted(each) for name, each in kwargs.items()}
        return func(*args, **kwargs)


def _promoted(value: object) -> object:
    if isinstance(value, Tensor):
        return value.float() if value.dtype in _16_BITS else value
    # Experts convert their input to the dtype of their weights.
    return torch.float32 if isinstance(value, torch.dtype) and value in _16_BITS else value
