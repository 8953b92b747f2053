"""Copies of the weights in float16, which halve what a CPU reads in a pass.

With few rows, a pass's time goes on reading the weights. Most checkpoints are stored in 16 bits, so
the copies lose nothing, and the arithmetic stays in float32.
"""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from fairlens.engine.devices import Placement
from fairlens.engine.hooks import standing_in
from fairlens.engine.model import Model

Product = Callable[[Tensor], Tensor]

# Of a typical output. Rounding float32 weights to float16 would give ten times as much.
_TOLERANCE = 2e-5
_TRIAL_ROWS = 4
_INSTALMENTS = 4


def with_half_weights(model: Model) -> ExitStack:
    """Until the result is closed, each projection that has a copy uses it. Hold the model first."""
    with ExitStack() as stack:
        for module, product in model.memory.halves.items():
            stack.enter_context(standing_in(module, product))
        return stack.pop_all()


def copy_some(model: Model) -> bool:
    """Make one instalment of the copies, so that nothing waits for all. Whether more are left."""
    memory = model.memory
    with model.held():
        if memory.uncopied is None:
            memory.uncopied = _instalments(model)
        if memory.uncopied:
            some = memory.uncopied.pop()
            with (
                ThreadPoolExecutor(torch.get_num_threads()) as pool,
                warnings.catch_warnings(action="ignore"),
            ):
                products = zip(some, pool.map(_checked_product, some), strict=True)
                memory.halves |= {module: each for module, each in products if each}
        return bool(memory.uncopied)


def half_weights_obstacle() -> str | None:
    """Why this build of torch cannot use the copies, if it cannot."""
    trial = nn.utils.skip_init(nn.Linear, 8, 8, bias=False).requires_grad_(False)
    trial.weight.fill_(1)
    with warnings.catch_warnings(action="ignore"):
        works = _checked_product(trial)
    return None if works else "This build of torch has no float16 kernels; only x86 builds do."


def memory_obstacle(weight_bytes: float, free_bytes: float) -> str | None:
    """Why the copies are not made of so many bytes of float32 weights, if they are not."""
    fit = weight_bytes / 2 <= free_bytes / 4
    return None if fit else "They would take over a quarter of the free memory."


def _instalments(model: Model) -> list[list[nn.Linear]]:
    if (model.info.device, model.info.dtype) != ("cpu", "float32"):
        return []
    if memory_obstacle(model.weight_bytes, Placement((model.device,), model.device).free_bytes):
        return []
    linear = [each for each in model.network.modules() if type(each) is nn.Linear]
    # The largest first, so that the threads end together.
    linear.sort(key=lambda each: -each.weight.numel())
    return [linear[start::_INSTALMENTS] for start in range(_INSTALMENTS)]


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
