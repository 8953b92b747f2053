"""How long to ask ZeroGPU for. These are estimates: none was measured on a GPU.

A small model waits for Python to launch each layer's kernels, and a large one for arithmetic.
`benchmarks/zerogpu.py` checks the first on a model that is too narrow for the second.
"""

import math
from collections.abc import Iterable

from fairlens.engine.batches import token_budget
from fairlens.engine.model import Model
from fairlens.operations.demands import Workload

MOST_SECONDS = 60

# For a new worker to start CUDA, and then to be sent its weights.
_START_SECONDS, _BYTES_A_SECOND = 2.0, 2e9
_SECONDS_A_LAYER = 1e-3
# Tokenising, packing and statistics, which the CPU does while the GPU is held.
_SECONDS_A_TOKEN = 5e-5
_OPERATIONS_A_SECOND = 2e13


def seconds_for(model: Model, workloads: Iterable[Workload | None]) -> int:
    """For one call that does them all. Work of unknown size gets the most."""
    seconds = _START_SECONDS + model.weight_bytes / _BYTES_A_SECOND
    a_token = _SECONDS_A_TOKEN + 2 * model.parameters / _OPERATIONS_A_SECOND
    for workload in workloads:
        if workload is None:
            return MOST_SECONDS
        passes = workload.passes + workload.tokens / token_budget(model)
        seconds += passes * model.info.layers * _SECONDS_A_LAYER + workload.tokens * a_token
    return min(math.ceil(seconds), MOST_SECONDS)
