"""How near some work comes to the rate at which this machine multiplies float32 matrices."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import median

import torch
from timing import seconds_of

import fairlens
from fairlens.engine.anatomy import linear_modules

SIDE, PRODUCTS = 2048, 9


def operations_in(model: fairlens.Model, work: Callable[[], object]) -> int:
    """The additions and multiplications in the work's projections. Attention's are left out."""
    counts: list[int] = []

    def count(module: torch.nn.Linear, _: object, output: torch.Tensor) -> None:
        counts.append(2 * output.numel() * module.in_features)

    with ExitStack() as hooks:
        for module in linear_modules(model.network):
            hooks.enter_context(module.register_forward_hook(count))
        work()
    return sum(counts)


def matrix_rate(model: fairlens.Model) -> float:
    """Operations a second in products of large squares, by the quicker of torch's libraries."""
    matrix = torch.randn(SIDE, SIDE, dtype=model.network.dtype, device=model.device)
    ways = [partial(torch.nn.functional.linear, matrix, matrix)]
    if matrix.is_cpu and torch.backends.mkldnn.is_available():
        ways.append(
            partial(torch.ops.mkldnn._linear_pointwise, matrix, matrix, None, "none", [], "")
        )
    return 2 * SIDE**3 / min(median(seconds_of(way) for _ in range(PRODUCTS)) for way in ways)


def print_share(model: fairlens.Model, work: Callable[[], object], rounds: int) -> None:
    """The rate is measured again beside each round, since a shared machine's varies."""
    operations = operations_in(model, work)
    found = [(operations / seconds_of(work), matrix_rate(model)) for _ in range(rounds)]
    reached, peak = sorted(found, key=lambda rates: rates[0] / rates[1])[rounds // 2]
    print(
        f"{reached / 1e9:.0f} GFLOP/s, {reached / peak:.0%} of the matrix rate, {peak / 1e9:.0f}, "
        f"at which the projections would take {operations / peak:.2f} s"
    )
