"""Loops for projections and norms. `vectors` says how 16-bit weights are given."""

from typing import Any

import numpy as np
from numba import njit, prange
from numpy.typing import NDArray

from fairlens.engine.kernels import ZERO, Floats, compiled, plus_four, vectors
from fairlens.engine.kernels.vectors import TILE, WIDTH, as_float32, plus_product


@compiled
def multiply_few(values: Floats, weight: NDArray[Any], found: Floats) -> None:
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
            a = b = c = d = ZERO, ZERO, ZERO, ZERO
            for n in range(rows.shape[1]):
                four = as_float32(p[n]), as_float32(q[n]), as_float32(r[n]), as_float32(s[n])
                a, b = plus_four(a, rows[i, n], four), plus_four(b, rows[j, n], four)
                c, d = plus_four(c, rows[k, n], four), plus_four(d, rows[m, n], four)
            for n in range(4):
                product[i, out[n]], product[j, out[n]] = a[n], b[n]
                product[k, out[n]], product[m, out[n]] = c[n], d[n]


@njit(inline="always")
def _fill(panel: Floats, weight: NDArray[Any], is_transposed: bool, first: int) -> None:
    """Convert the weights of `WIDTH` outputs, as a vector for each input."""
    inputs, stride = len(panel), weight.shape[1]
    if is_transposed:
        for n in range(inputs):
            vectors.store(panel, n * WIDTH, vectors.load(weight, n * stride + first))
        return
    for lane in range(0, WIDTH, TILE):
        for start in range(0, inputs, TILE):
            n = min(start, inputs - TILE)
            at = (first + lane) * stride + n
            vectors.transpose_tile(weight, at, stride, panel, n * WIDTH + lane)


@compiled
def multiply_many(
    rows: Floats, weight: NDArray[Any], is_transposed: bool, panels: Floats, found: Floats
) -> None:
    """`rows` times the transpose of `weight`, or times `weight` itself if it `is_transposed`.

    Each thread converts `WIDTH` outputs' weights into its panel, which stays in the cache while the
    rows meet it six at a time. Meanwhile the next weights are fetched. A last panel or tile that
    would not be full overlaps the one before, so there must be enough weights for one of each.
    Where two threads' panels overlap, they write the same numbers.
    """
    (count, inputs), outputs, last = rows.shape, found.shape[1], len(rows) - 1
    sixes = (count + 5) // 6
    # A job is a panel and six rows. At this pace, one panel's jobs fetch all of the next.
    jobs, pace = (outputs + WIDTH - 1) // WIDTH * sixes, (WIDTH + sixes - 1) // sixes
    for thread in prange(len(panels)):
        panel, at, ahead = panels[thread], np.int64(thread), 0
        begin, end = at * jobs // len(panels), (at + 1) * jobs // len(panels)
        for job in range(begin, end):
            first, i = min(job // sixes * WIDTH, outputs - WIDTH), job % sixes * 6
            if job == begin or i == 0:
                _fill(panel, weight, is_transposed, first)
                ahead = (first + WIDTH) * inputs
            j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            p, q = min(i + 4, last), min(i + 5, last)
            a = b = c = d = e = f = vectors.zeros()
            for n in range(inputs):
                weights = vectors.load(panel, n * WIDTH)
                vectors.prefetch(weight, ahead + n * pace)
                a, b = plus_product(a, rows[i, n], weights), plus_product(b, rows[j, n], weights)
                c, d = plus_product(c, rows[k, n], weights), plus_product(d, rows[m, n], weights)
                e, f = plus_product(e, rows[p, n], weights), plus_product(f, rows[q, n], weights)
            ahead += inputs * pace
            for row, sums in (i, a), (j, b), (k, c), (m, d), (p, e), (q, f):
                vectors.store(found, row * outputs + first, sums)


@compiled
def normalise(values: Floats, scales: Floats, epsilon: float, found: Floats) -> None:
    """RMS normalisation of rows of `values`, which lie end to end."""
    rows, normed = values.reshape(-1, len(scales)), found.reshape(-1, len(scales))
    for i in prange(len(rows)):
        squares = ZERO
        for n in range(rows.shape[1]):
            squares += rows[i, n] * rows[i, n]
        factor = np.float32(1 / np.sqrt(squares / rows.shape[1] + epsilon))
        for n in range(rows.shape[1]):
            normed[i, n] = scales[n] * (rows[i, n] * factor)
