"""Loops for a CPU that torch has no quick operation for, compiled by Numba. All sums are float32.

Each writes into its last argument. numpy has no bfloat16, so such weights come as uint16, and
float16 ones as int16.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, prange, types
from numba.extending import intrinsic
from numpy.typing import NDArray

Floats = NDArray[np.float32]
_Four = tuple[Any, Any, Any, Any]

# Sums may be reordered, so that they use vector instructions. NaN and infinity keep their meaning.
_jit = partial(njit, fastmath={"reassoc", "contract"}, nogil=True)
_ZERO = np.float32(0)


def _compiled(loop: Callable[..., None]) -> Any:
    try:
        return _jit(loop, parallel=True, cache=True)
    except RuntimeError:
        # Numba has no folder that it can write to, so each process compiles for itself.
        return _jit(loop, parallel=True)


@cache
def on_one_thread(kernel: Any) -> Any:
    return _jit(kernel.py_func)


def _from_bits(_: object, weight: Any) -> Any:
    """The instructions that give a weight's value."""

    def build(_: object, builder: Any, __: object, arguments: list[Any]) -> Any:
        [bits], word, single = arguments, ir.IntType(32), ir.FloatType()
        if weight == types.uint16:
            return builder.bitcast(builder.shl(builder.zext(bits, word), word(16)), single)
        if weight == types.int16:
            return builder.fpext(builder.bitcast(bits, ir.HalfType()), single)
        return bits

    return types.float32(weight), build


_float32: Any = intrinsic(_from_bits)


@njit(inline="always")
def _plus(sums: _Four, factor: Any, four: _Four) -> _Four:
    a, b, c, d = sums
    return a + factor * four[0], b + factor * four[1], c + factor * four[2], d + factor * four[3]


@_compiled
def multiply(values: Floats, weight: NDArray[Any], found: Floats) -> None:
    """Rows of `values`, end to end, times the transpose of `weight`, which is read once.

    Four rows meet four outputs at a time, whose sums stay in registers. The outputs are a quarter
    of the matrix apart, since memory is read fastest in several long runs.
    """
    rows, product = values.reshape(-1, weight.shape[1]), found.reshape(-1, len(weight))
    last_row, last, quarter = len(rows) - 1, len(weight) - 1, (len(weight) + 3) // 4
    for first in prange(quarter):
        at: Any = np.int64(first)
        out = at, min(at + quarter, last), min(at + 2 * quarter, last), min(at + 3 * quarter, last)
        p, q, r, s = weight[out[0]], weight[out[1]], weight[out[2]], weight[out[3]]
        for i in range(0, len(rows), 4):
            j, k, m = min(i + 1, last_row), min(i + 2, last_row), min(i + 3, last_row)
            a = b = c = d = _ZERO, _ZERO, _ZERO, _ZERO
            for n in range(rows.shape[1]):
                four = _float32(p[n]), _float32(q[n]), _float32(r[n]), _float32(s[n])
                a, b = _plus(a, rows[i, n], four), _plus(b, rows[j, n], four)
                c, d = _plus(c, rows[k, n], four), _plus(d, rows[m, n], four)
            for n in range(4):
                product[i, out[n]], product[j, out[n]] = a[n], b[n]
                product[k, out[n]], product[m, out[n]] = c[n], d[n]


@_compiled
def normalise(values: Floats, scales: Floats, epsilon: float, found: Floats) -> None:
    """RMS normalisation of rows of `values`, which lie end to end."""
    rows, normed = values.reshape(-1, len(scales)), found.reshape(-1, len(scales))
    for i in prange(len(rows)):
        squares = _ZERO
        for n in range(rows.shape[1]):
            squares += rows[i, n] * rows[i, n]
        factor = np.float32(1 / np.sqrt(squares / rows.shape[1] + epsilon))
        for n in range(rows.shape[1]):
            normed[i, n] = scales[n] * (rows[i, n] * factor)


@_compiled
def attend(
    queries: Floats,
    new: tuple[Floats, Floats],
    stored: tuple[Floats, Floats],
    places: NDArray[np.int64],
    scale: float,
    found: Floats,
) -> None:
    """Store each row's `new` key and value at its place, and attend to its tokens up to there.

    Arrays are [row, head of keys, head of queries or token, feature]. `found` has one more feature
    than the values, which is the log of the softmax's divisor.
    """
    (new_keys, new_values), (all_keys, all_values), heads = new, stored, queries.shape[1]
    for job in prange(len(queries) * heads):
        row, head = job // heads, job % heads
        keys, values, length = all_keys[row, head], all_values[row, head], places[row] + 1
        for n in range(keys.shape[1]):
            keys[length - 1, n] = new_keys[row, head, 0, n]
        for n in range(values.shape[1]):
            values[length - 1, n] = new_values[row, head, 0, n]
        scores = np.empty(length, np.float32)
        for at in range(queries.shape[2]):
            query, mean = queries[row, head, at], found[row, head, at]
            for token in range(length):
                score = _ZERO
                for n in range(len(query)):
                    score += query[n] * keys[token, n]
                scores[token] = score * np.float32(scale)
            highest, total = scores.max(), _ZERO
            mean[:] = 0
            for token in range(length):
                share = np.exp(scores[token] - highest)
                total += share
                for n in range(values.shape[1]):
                    mean[n] += share * values[token, n]
            for n in range(values.shape[1]):
                mean[n] /= total
            mean[-1] = highest + np.log(total)
