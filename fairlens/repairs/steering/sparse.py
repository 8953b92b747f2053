"""Minimising a quadratic with few nonzero variables, by greedy forward selection."""

import torch
from torch import Tensor


def choose_variables(curvature: Tensor, slope: Tensor, most: int) -> list[int]:
    """Choose up to `most` variables with which to lower `x·curvature·x / 2 + slope·x`.

    Each is the one that lowers the minimum most, given the best values of those before it. So a
    neuron that repeats another adds nothing, and one that cancels another's harm is found.
    """
    slope, left = slope.double(), curvature.diagonal().double()
    factor = torch.zeros(min(most, len(slope)), len(slope), dtype=torch.float64)
    chosen: list[int] = []
    for row in factor:
        gain = torch.where(left > 0, slope.square() / left, 0)
        gain[chosen] = 0
        if gain[best := int(gain.argmax())] == 0:
            break
        # One step of a Cholesky factorisation takes the variable out of the problem.
        pivot = left[best].sqrt()
        row.copy_((curvature[best] - factor[:, best] @ factor) / pivot)
        slope, left = slope - row * slope[best] / pivot, left - row.square()
        chosen.append(best)
    return chosen


def minimum(curvature: Tensor, slope: Tensor, variables: list[int]) -> Tensor:
    """Solve for the quadratic's minimum, with all but `variables` held at 0."""
    point = torch.zeros_like(slope)
    among = curvature[variables][:, variables].double()
    point[variables] = torch.linalg.solve(among, -slope[variables].double()).to(slope.dtype)
    return point
