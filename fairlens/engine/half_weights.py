"""Copies of the weights in float16, which halve what a CPU reads in a forward pass.

With few rows, a pass's time goes on reading the weights. Most checkpoints are stored in 16 bits, so
the copies lose nothing, and the arithmetic stays in float32. A projection gets a copy only if it
then gives the same outputs.
"""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

from fairlens.engine.anatomy import linear_modules
from fairlens.engine.devices import free_bytes_on
from fairlens.engine.memory import drop_half_weights, is_out_of_memory
from fairlens.engine.model import HALF_WEIGHTS, Model
from fairlens.errors import first_line

Product = Callable[[Tensor], Tensor]

# Relative to a typical output. Rounding float32 weights to float16 would give ten times as much.
_TOLERANCE = 2e-5
_TRIAL_ROWS = 4
_INSTALMENTS = 4


def copy_next_weights(model: Model) -> bool:
    """Make one instalment of the copies, so that no step waits for all. Return if more are left.

    Why any copy is left out is recorded in the model's `shortcuts_off`.
    """
    memory = model.memory
    with model.held():
        if memory.pending_copies is None:
            memory.pending_copies = _instalments(model)
        if memory.pending_copies:
            try:
                _copy(model, memory.pending_copies.pop())
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                # The work in hand needs no copies, and may well fit without them.
                drop_half_weights(model)
        return bool(memory.pending_copies)


def half_weights_obstacle() -> str | None:
    """Why this build of torch cannot use float16 copies, or None if it can."""
    trial = nn.utils.skip_init(nn.Linear, 8, 8, bias=False).requires_grad_(False)
    trial.weight.fill_(1)
    with warnings.catch_warnings(action="ignore"):
        if isinstance(reason := _product_or_reason(trial), str):
            return f"This build of torch has no float16 kernels ({reason}); only x86 builds do."
    return None


def memory_obstacle(weight_bytes: float, free_bytes: float) -> str | None:
    """Why so many bytes of float32 weights are too many to copy, or None if they are not."""
    fit = weight_bytes / 2 <= free_bytes / 4
    return None if fit else "They would take over a quarter of the free memory."


def _instalments(model: Model) -> list[list[nn.Linear]]:
    off = model.shortcuts_off
    if off[HALF_WEIGHTS] is None:
        off[HALF_WEIGHTS] = memory_obstacle(model.weight_bytes, free_bytes_on(model.device))
    if off[HALF_WEIGHTS]:
        return []
    # The largest go first, so that the threads end together.
    modules = sorted(linear_modules(model.network), key=lambda module: -module.weight.numel())
    return [modules[start::_INSTALMENTS] for start in range(_INSTALMENTS)]


def _copy(model: Model, modules: list[nn.Linear]) -> None:
    with (
        ThreadPoolExecutor(torch.get_num_threads()) as pool,
        warnings.catch_warnings(action="ignore"),
    ):
        tried = dict(zip(modules, pool.map(_product_or_reason, modules), strict=True))
    memory = model.memory
    memory.half_weights |= {module: each for module, each in tried.items() if callable(each)}
    if failed := next((module for module in tried if module not in memory.half_weights), None):
        names, pending = linear_modules(model.network), sum(map(len, memory.pending_copies or ()))
        model.shortcuts_off[HALF_WEIGHTS] = (
            f"They are left out for {len(names) - pending - len(memory.half_weights)} of the "
            f"{len(names)} projections, such as {names[failed]} ({tried[failed]})."
        )


def _product_or_reason(module: nn.Linear) -> Product | str:
    """A `forward` that reads a float16 copy of the module's weights, or why it cannot have one."""
    if not module.weight.is_cpu or module.weight.dtype != torch.float32:
        return "its weights are offloaded, or not in float32"
    trial = torch.randn(_TRIAL_ROWS, module.in_features, generator=torch.Generator().manual_seed(0))

    def product(values: Tensor) -> Tensor:
        found: Tensor = torch.ops.quantized.linear_dynamic_fp16(values, packed)
        return found

    try:
        packed = torch.ops.quantized.linear_prepack_fp16(module.weight, module.bias)
        found = product(trial)
    except (AttributeError, RuntimeError) as error:
        # The first if torch has dropped these private operations, and the second if this build
        # has no kernels for them, or they take other arguments.
        if is_out_of_memory(error):
            raise
        return first_line(error)
    plain = nn.functional.linear(trial, module.weight, module.bias)
    noise = _TOLERANCE * float(plain.square().mean().sqrt())
    is_exact = torch.allclose(found, plain, rtol=_TOLERANCE, atol=noise)
    return product if is_exact else "the copy gives other outputs"
