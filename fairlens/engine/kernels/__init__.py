"""Loops for a CPU that torch has no quick operation for, compiled by Numba. All sums are float32.

Each writes into its last argument. Numba caches a loop until its own file changes, so after a
change to what it imports, delete `__pycache__`.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

Floats = NDArray[np.float32]
_Four = tuple[Any, Any, Any, Any]

# Sums may be reordered, so that they use vector instructions. NaN and infinity keep their meaning.
_jit = partial(njit, fastmath={"reassoc", "contract"}, nogil=True)
ZERO = np.float32(0)


def compiled(loop: Callable[..., None]) -> Any:
    try:
        return _jit(loop, parallel=True, cache=True)
    except RuntimeError:
        # Numba has no folder that it can write to, so each process compiles for itself.
        return _jit(loop, parallel=True)


@cache
def on_one_thread(kernel: Any) -> Any:
    return _jit(kernel.py_func)


@njit(inline="always")
def plus_four(sums: _Four, factor: Any, four: _Four) -> _Four:
    a, b, c, d = sums
    return a + factor * four[0], b + factor * four[1], c + factor * four[2], d + factor * four[3]
