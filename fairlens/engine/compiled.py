"""Projections, norms and attention on torch's tensors, by way of the compiled `kernels`."""

import os
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features
from numpy.typing import NDArray
from torch import Tensor, nn

from fairlens.engine import kernels
from fairlens.engine.half_weights import stored
from fairlens.engine.kernels import attention, products
from fairlens.engine.kernels.vectors import WIDTH
from fairlens.engine.products import Product, converting_multiply

# The loop for many rows needs AVX-512's registers. The choice goes by the processor and not by a
# timing, so that one machine always rounds alike.
_HAS_WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() == "AVX512"
# With more rows than this, it is quicker to convert the weights before multiplying.
_FEW_ROWS = 12 if _HAS_WIDE_VECTORS else 96
# Compiling a loop over float16 ends the process on an x86 processor that lacks F16C.
_READS_FLOAT16 = get_host_cpu_features().get("f16c", True)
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


def compiled_product(module: nn.Linear) -> Callable[[Tensor], Tensor]:
    """A projection's `forward`. Decoding calls it so often that each line of it shows."""
    weight, bias = stored(module.weight).contiguous(), module.bias
    if weight.dtype == torch.float16 and not _READS_FLOAT16:
        return Product(weight, bias)
    bits, (outputs, inputs) = _bits(weight), weight.shape
    otherwise = Product(weight, bias, _multiply_many)

    def forward(values: Tensor) -> Tensor:
        if values.requires_grad or (given := values.numpy()).size > _FEW_ROWS * inputs:
            return otherwise(values)
        found = np.empty((*given.shape[:-1], outputs), np.float32)
        call(products.multiply_few, given.ravel(), bits, found.ravel())
        return torch.from_numpy(found) if bias is None else torch.from_numpy(found).add_(bias)

    return forward


def _bits(weight: Tensor) -> NDArray[Any]:
    return weight.contiguous().view(_BITS[weight.dtype]).numpy()


def _multiply_many(values: Tensor, matrix: Tensor) -> Tensor:
    if not (_HAS_WIDE_VECTORS and values.numel() and min(matrix.shape) >= WIDTH):
        return converting_multiply(values, matrix)
    (outputs, inputs), is_transposed = matrix.shape, not matrix.is_contiguous()
    rows = np.ascontiguousarray(values.detach().numpy().reshape(-1, inputs))
    # numpy asks for huge pages, which spares the logits many page faults.
    found = np.empty((*values.shape[:-1], outputs), np.float32)
    panels = torch.empty(torch.get_num_threads(), inputs, WIDTH, dtype=torch.float32).numpy()
    bits = _bits(matrix.T if is_transposed else matrix)
    call(products.multiply_many, rows, bits, is_transposed, panels, found.reshape(-1, outputs))
    return torch.from_numpy(found)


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
    call(products.normalise, values.numpy().ravel(), scales, module.variance_epsilon, found.ravel())
    return torch.from_numpy(found)


def attention_in_rows(
    queries: Tensor,
    new: tuple[Tensor, Tensor],
    kept: tuple[Tensor, Tensor],
    places: Tensor,
    scale: float,
) -> Tensor:
    """The result of `attention.attend_in_rows`."""
    found = np.empty((*queries.shape[:3], new[1].shape[3] + 1), np.float32)
    given, keys, values = (np.ascontiguousarray(each.numpy()) for each in (queries, *new))
    call(
        attention.attend_in_rows, given, (keys, values), _arrays(kept), places.numpy(), scale, found
    )
    return torch.from_numpy(found)


class SparseAttention(torch.autograd.Function):
    """`attention.attend_in_tree`, for queries, keys and values of [1, head, token, feature]."""

    @staticmethod
    def forward(
        context: Any, queries: Tensor, keys: Tensor, values: Tensor, listed: object, scale: float
    ) -> Tensor:
        given = [each.detach()[0].contiguous() for each in (queries, keys, values)]
        context.save_for_backward(*given)
        context.settings = listed, scale
        _, heads, tokens, _ = queries.shape
        found = values.new_empty(1, tokens, heads, values.shape[3])
        call(attention.attend_in_tree, _arrays(given), listed, scale, found[0].numpy())
        return found.transpose(1, 2)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        given, outer = context.saved_tensors, gradient[0].transpose(0, 1).contiguous().numpy()
        found = [*map(torch.zeros_like, given)]
        call(attention.tree_gradients, _arrays(given), *context.settings, outer, _arrays(found))
        return *(each[None] for each in found), None, None


def _arrays(tensors: Iterable[Tensor]) -> tuple[kernels.Floats, ...]:
    return tuple(each.numpy() for each in tensors)
