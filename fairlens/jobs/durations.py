"""Estimating how long work takes: to order a CPU's queue, and to reserve seconds on ZeroGPU.

On a GPU, a small model waits for Python to launch each layer's kernels, and a large one for
arithmetic. `benchmarks/reserving.py` checks those estimates.
"""

import math
from collections.abc import Iterable

from fairlens.engine.model import Model
from fairlens.operations.demands import Workload

MAX_SECONDS = 60

# For a new worker to start CUDA, and then to be sent its weights.
_START_SECONDS, _BYTES_PER_SECOND = 2.0, 2e9
_SECONDS_PER_LAYER = 1e-3
# Tokenising, packing and statistics, which the CPU does while the GPU is held.
_SECONDS_PER_TOKEN = 3e-5
_FLOPS = 2e13
_CPU_FLOPS, _CPU_BYTES_PER_SECOND = 3e11, 2e10


def cpu_seconds_for(model: Model, workload: Workload | None) -> float:
    """Roughly the seconds that a workload takes alone on two cores, or 0 if it is unknown."""
    if workload is None:
        return 0
    arithmetic = 2 * model.parameters * workload.tokens / _CPU_FLOPS
    return arithmetic + workload.passes * model.weight_bytes / _CPU_BYTES_PER_SECOND


def seconds_for(model: Model, workloads: Iterable[Workload | None]) -> int:
    """The seconds to reserve for one call that does all the workloads. If any is None, the most."""
    from fairlens.engine.batches import token_budget

    seconds = _START_SECONDS + model.weight_bytes / _BYTES_PER_SECOND
    per_token = _SECONDS_PER_TOKEN + 2 * model.parameters / _FLOPS
    for workload in workloads:
        if workload is None:
            return MAX_SECONDS
        passes = workload.passes + workload.tokens / token_budget(model)
        seconds += passes * model.info.layers * _SECONDS_PER_LAYER + workload.tokens * per_token
    return min(math.ceil(seconds), MAX_SECONDS)
