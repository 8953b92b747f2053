"""Copies of the weights in float16, which halve what a CPU reads for each decoded token.

With few rows, a step's time goes on reading the weights. Most checkpoints are stored in 16 bits, so
the copies lose nothing, and the arithmetic stays in float32.
"""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import torch
from torch import Tensor, nn

from fairlens.engine.hooks import standing_in
from fairlens.engine.model import Model

Product = Callable[[Tensor], Tensor]

# Of a typical output. Rounding float32 weights to float16 would give ten times as much.
_TOLERANCE = 2e-5
_TRIAL_ROWS = 4


def with_half_weights(model: Model) -> ExitStack:
    """Until the result is closed, each projection that has a copy uses it. Hold the model first."""
    with ExitStack() as stack:
        if (model.info.device, model.info.dtype) == ("cpu", "float32"):
            if model.memory.halves is None:
                model.memory.halves = _copies(model)
            for module, product in model.memory.halves.items():
                stack.enter_context(standing_in(module, product))
        return stack.pop_all()


def _copies(model: Model) -> dict[nn.Module, Product]:
    """Empty if they would take over a quarter of the free memory."""
    if model.weight_bytes / 2 > psutil.virtual_memory().available / 4:
        return {}
    linear = [each for each in model.network.modules() if type(each) is nn.Linear]
    # The largest first, so that the threads end together.
    linear.sort(key=lambda each: -each.weight.numel())
    with (
        ThreadPoolExecutor(torch.get_num_threads()) as pool,
        warnings.catch_warnings(action="ignore"),
    ):
        products = [*pool.map(_checked_product, linear)]
    return {module: each for module, each in zip(linear, products, strict=True) if each}


def _checked_product(module: nn.Linear) -> Product | None:
    """None unless it gives the module's own outputs."""
    if not module.weight.is_cpu or module.weight.dtype != torch.float32:
        return None
    trial = torch.randn(_TRIAL_ROWS, module.in_features, generator=torch.Generator().manual_seed(0))

    def product(values: Tensor) -> Tensor:
        found: Tensor = torch.ops.quantized.linear_dynamic_fp16(values, packed)
        return found

    try:
        packed = torch.ops.quantized.linear_prepack_fp16(module.weight, module.bias)
        found = product(trial)
    except (AttributeError, RuntimeError):  # Only x86 builds have these, and torch may drop them.
        return None
    plain = nn.functional.linear(trial, module.weight, module.bias)
    noise = _TOLERANCE * float(plain.square().mean().sqrt())
    return product if torch.allclose(found, plain, rtol=_TOLERANCE, atol=noise) else None
