"""How near some work comes to the rate at which this machine multiplies float32 matrices."""

from collections.abc import Callable
from contextlib import ExitStack

import torch
from timing import seconds_of

import fairlens
from fairlens.engine.anatomy import linear_modules
from fairlens.engine.model import ONEDNN
from fairlens.engine.products import onednn_multiply

SIDE, PRODUCTS = 2048, 16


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
    """Operations a second in products of large squares, by the library that the model uses."""
    multiply = torch.nn.functional.linear if model.shortcuts_off[ONEDNN] else onednn_multiply
    matrix = torch.randn(SIDE, SIDE, dtype=model.network.dtype, device=model.device)
    times = [seconds_of(lambda: multiply(matrix, matrix)) for _ in range(PRODUCTS)]
    return 2 * SIDE**3 / sorted(times)[PRODUCTS // 2]


def print_share(model: fairlens.Model, work: Callable[[], object], rounds: int) -> None:
    """The rate is measured again beside each round, since a shared machine's varies."""
    operations = operations_in(model, work)
    found = [(operations / seconds_of(work), matrix_rate(model)) for _ in range(rounds)]
    reached, peak = sorted(found, key=lambda rates: rates[0] / rates[1])[rounds // 2]
    print(f"{reached / 1e9:.0f} GFLOP/s, {reached / peak:.0%} of the matrix rate, {peak / 1e9:.0f}")
