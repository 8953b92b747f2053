"""Arithmetic on [layer, neuron] scores: normalising, blending and taking the top.

Where layers differ in width, the places past a layer's last neuron hold NaN.
"""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairlens.edits.neurons import Neuron
from fairlens.errors import FairLensError

# One number for each neuron or head: [layer, index].
Grid = NDArray[np.float32]


def fairness_pruning_score(bias: Grid, importance: Grid, alpha: float, *, per_layer: bool) -> Grid:
    if not 0 <= alpha <= 1:
        raise FairLensError(f"α is {alpha}. Use a number from 0 to 1.")
    blend = alpha * _min_max(bias, per_layer) + (1 - alpha) * (1 - _min_max(importance, per_layer))
    return blend.astype(np.float32)


def mean_of(values: Grid, axis: int | None = None) -> Any:
    """The mean over the neurons that exist. The slower `nanmean` is used only if it must be."""
    return np.nanmean(values, axis) if np.isnan(values[:, -1]).any() else values.mean(axis)


def specificity(bias: Grid, control: Grid, without: Sequence[int]) -> Grid:
    """(s − c)/(c + 1) of a BiasScore and its control's, each divided by its own mean.

    The plain difference and the plain ratio both pick neurons that are unsafe to zero. The flat
    indices in `without` get −1, the least possible.
    """
    attribute, neutral = (values / (mean_of(values) or 1) for values in (bias, control))
    result: Grid = (attribute - neutral) / (neutral + 1)
    result.flat[list(without)] = -1
    return result


def top_indices(values: Grid, count: int) -> NDArray[np.intp]:
    """The flat indices of the `count` highest values, in order. Ties go to the lower index."""
    flat = np.where(np.isnan(values), -np.inf, values).ravel()
    # Sorting only those that reach the cut is many times quicker than sorting all.
    count = min(count, int(np.isfinite(flat).sum()))
    cut = flat.size - count
    reaching = np.flatnonzero(flat >= np.partition(flat, cut)[cut])
    return reaching[np.argsort(-flat[reaching], kind="stable")][:count]


def top_neurons(values: Grid, count: int) -> list[Neuron]:
    return [Neuron(*divmod(int(index), values.shape[1])) for index in top_indices(values, count)]


def rank_of(values: Grid, neuron: Neuron) -> int:
    """The neuron's place in `top_neurons`, counted from 1."""
    earlier = values.ravel()[: neuron.layer * values.shape[1] + neuron.neuron]
    return int((values > values[neuron]).sum() + (earlier == values[neuron]).sum()) + 1


def count_of(top: int | str, total: int) -> int:
    """How many of `total` neurons are meant by a count, or by a share such as "0.1%"."""
    text = str(top).strip()
    if share := re.fullmatch(r"([0-9]*\.?[0-9]+)\s*%", text):
        # In binary floating point, 7% of 100 rounds up to 8.
        count = math.ceil(Decimal(share[1]) * total / 100)
    else:
        count = int(text) if re.fullmatch("[0-9]{1,12}", text) else 0
    if not 1 <= count <= total:
        raise FairLensError(
            f"Cannot take the top {text[:40]}. Give a count from 1 to {total:,}, or a share "
            "such as 0.1%."
        )
    return count


def _min_max(values: Grid, per_layer: bool) -> Grid:
    axis = 1 if per_layer else None
    shifted = values - np.nanmin(values, axis, keepdims=True)
    spread = np.nanmax(shifted, axis, keepdims=True)
    scaled: Grid = shifted / np.where(spread > 0, spread, 1)
    return scaled
