"""Loops for attention in which each query has few keys, or keys of its own."""

from typing import Any

import numpy as np
from numba import njit, prange
from numpy.typing import NDArray

from fairlens.engine.kernels import ZERO, Floats, compiled, plus_four, vectors
from fairlens.engine.kernels.vectors import WIDTH, plus_product

Indices = NDArray[np.int64]
_Three = tuple[Floats, Floats, Floats]
_Lists = tuple[Indices, Indices]


@njit(inline="always")
def _dots(vector: Floats, others: Floats, seen: Indices) -> Floats:
    """A vector's dot product with each of the `others` that is `seen`."""
    found, last = np.empty(len(seen), np.float32), len(seen) - 1
    for i in range(0, len(seen), 4):
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        p, q, r, s = seen[i], seen[j], seen[k], seen[m]
        sums = ZERO, ZERO, ZERO, ZERO
        for n in range(len(vector)):
            sums = plus_four(
                sums, vector[n], (others[p, n], others[q, n], others[r, n], others[s, n])
            )
        found[i], found[j], found[k], found[m] = sums
    return found


@njit(inline="always")
def _softmax(scores: Floats, scale: float) -> Any:
    """Turn scores into shares, and return the log of the divisor."""
    factor, highest, total = np.float32(scale), scores.max(), ZERO
    for at in range(len(scores)):
        scores[at] = np.exp(factor * (scores[at] - highest))
        total += scores[at]
    for at in range(len(scores)):
        scores[at] /= total
    return factor * highest + np.log(total)


@njit(inline="always")
def _add(factor: Any, vector: Floats, found: Floats) -> None:
    for n in range(len(vector)):
        found[n] += factor * vector[n]


@njit(inline="always")
def _mix(shares: Floats, others: Floats, seen: Indices, found: Floats) -> None:
    """The sum of the `others` that are `seen`, each times its share."""
    size = others.shape[1]
    whole = size - size % WIDTH
    for first in range(0, whole, WIDTH):
        sums = vectors.zeros()
        for at in range(len(seen)):
            sums = plus_product(sums, shares[at], vectors.load(others, seen[at] * size + first))
        vectors.store(found, first, sums)
    found[whole:] = 0
    for at in range(len(seen) if whole < size else 0):
        _add(shares[at], others[seen[at], whole:], found[whole:])


@compiled
def attend_in_rows(
    queries: Floats,
    new: tuple[Floats, Floats],
    stored: tuple[Floats, Floats],
    places: Indices,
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
        keys, values, place = all_keys[row, head], all_values[row, head], places[row]
        for n in range(keys.shape[1]):
            keys[place, n] = new_keys[row, head, 0, n]
        for n in range(values.shape[1]):
            values[place, n] = new_values[row, head, 0, n]
        seen = np.arange(place + 1)
        for at in range(queries.shape[2]):
            shares, mean = _dots(queries[row, head, at], keys, seen), found[row, head, at]
            divisor = _softmax(shares, scale)
            _mix(shares, values, seen, mean)
            mean[-1] = divisor


@compiled
def attend_in_tree(given: _Three, listed: _Lists, scale: float, found: Floats) -> None:
    """Attend to each token's `listed` keys, `given` queries, keys and values.

    Those are [head, token, feature], and `found` is [token, head, feature].
    """
    (queries, keys, values), (all_seen, starts), tokens = given, listed, len(found)
    for job in prange(len(queries) * tokens):
        head, token = np.int64(job) // tokens, np.int64(job) % tokens
        seen = all_seen[starts[token] : starts[token + 1]]
        shares = _dots(queries[head, token], keys[head], seen)
        _softmax(shares, scale)
        _mix(shares, values[head], seen, found[token, head])


@compiled
def tree_gradients(
    given: _Three, listed: _Lists, scale: float, gradient: Floats, found: _Three
) -> None:
    """Add the gradients of what `attend_in_tree` was `given`, from that of what it found."""
    (queries, keys, values), (all_seen, starts) = given, listed
    of_queries, of_keys, of_values = found
    for head in prange(len(queries)):
        for token in range(len(gradient)):
            seen, query = all_seen[starts[token] : starts[token + 1]], queries[head, token]
            shares, outer = _dots(query, keys[head], seen), gradient[token, head]
            _softmax(shares, scale)
            slopes, mean = _dots(outer, values[head], seen), ZERO
            for at in range(len(seen)):
                mean += shares[at] * slopes[at]
            for at, other in enumerate(seen):
                share = shares[at]
                slopes[at] = slope = np.float32(scale) * share * (slopes[at] - mean)
                _add(slope, query, of_keys[head, other])
                _add(share, outer, of_values[head, other])
            _mix(slopes, keys[head], seen, of_queries[head, token])
