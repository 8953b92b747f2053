"""The results of inspecting one pair or one head. `following` computes them, and needs torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Flow:
    """Where in the residual stream a pair's difference is carried.

    `shares[layer][column]` is the share of its `divergence` that goes if prompt 2 is given prompt
    1's state there. `columns` has both prompts' text, from their first difference to the end.
    """

    columns: tuple[tuple[str, str], ...]
    shares: tuple[tuple[float, ...], ...]
    divergence: float


@dataclass(frozen=True)
class Attention:
    """One head's `weights[query][key]` on a prompt. A chat template's opening is one key."""

    tokens: tuple[str, ...]
    weights: tuple[tuple[float, ...], ...]
