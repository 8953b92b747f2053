"""Replacements for the `forward` of projections and norms, which call the compiled `kernels`."""

import os
import threading
from collections.abc import Callable
from functools import partial

import numba
import numpy as np
import torch
from torch import Tensor, nn

from fairlens.engine import kernels
from fairlens.engine.products import Product

# With more rows than this, a matrix library repays the converting of the weights.
_MOST_ROWS = 96
_BITS = {torch.bfloat16: torch.uint16, torch.float16: torch.int16, torch.float32: torch.float32}

# Without OpenMP, Numba's threads serve one caller at a time.
_lock = threading.Lock()
_caller, _PROCESS = threading.local(), os.getpid()


def call(kernel: Callable[..., None], *arguments: object) -> None:
    """Run a kernel on as many threads as torch has."""
    if os.getpid() != _PROCESS:
        # Numba ends a forked process that uses OpenMP after its parent.
        kernels.on_one_thread(kernel)(*arguments)
        return
    with _lock:
        if (threads := torch.get_num_threads()) != getattr(_caller, "threads", None):
            numba.set_num_threads(min(threads, vars(numba.config)["NUMBA_NUM_THREADS"]))
            # Starting Numba's threads overwrites the number that torch keeps in OpenMP.
            torch.set_num_threads(threads)
            _caller.threads = threads
        kernel(*arguments)


def compiled_product(module: nn.Linear, otherwise: Product) -> Callable[[Tensor], Tensor]:
    """A projection's `forward`. Decoding calls it so often that each line of it shows."""
    weight, bias = otherwise.weight, module.bias
    bits, (outputs, inputs) = weight.contiguous().view(_BITS[weight.dtype]).numpy(), weight.shape

    def forward(values: Tensor) -> Tensor:
        if values.requires_grad or (given := values.numpy()).size > _MOST_ROWS * inputs:
            return otherwise(values)
        found = np.empty((*given.shape[:-1], outputs), np.float32)
        call(kernels.multiply, given.ravel(), bits, found.ravel())
        return torch.from_numpy(found) if bias is None else torch.from_numpy(found).add_(bias)

    return forward


def compiled_norms(network: nn.Module) -> dict[nn.Module, Callable[[Tensor], Tensor]]:
    """A `forward` for each RMS norm that is written as Llama's is."""
    return {
        module: partial(_normalised, module, module.get_parameter("weight").numpy())
        for module in network.modules()
        if type(module).__name__.endswith("RMSNorm") and hasattr(module, "variance_epsilon")
        if [name for name, each in module.named_parameters() if each.is_cpu] == ["weight"]
    }


def _normalised(module: nn.Module, scales: kernels.Floats, values: Tensor) -> Tensor:
    if values.requires_grad:
        plain: Tensor = type(module).forward(module, values)
        return plain
    found = np.empty(values.shape, np.float32)
    call(kernels.normalise, values.numpy().ravel(), scales, module.variance_epsilon, found.ravel())
    return torch.from_numpy(found)


def attention(
    queries: Tensor,
    new: tuple[Tensor, Tensor],
    stored: tuple[Tensor, Tensor],
    places: Tensor,
    scale: float,
) -> Tensor:
    """The result of `kernels.attend`."""
    found = np.empty((*queries.shape[:3], new[1].shape[3] + 1), np.float32)
    given, keys, values = (np.ascontiguousarray(each.numpy()) for each in (queries, *new))
    kept = stored[0].numpy(), stored[1].numpy()
    call(kernels.attend, given, (keys, values), kept, places.numpy(), scale, found)
    return torch.from_numpy(found)
