"""Where one pair's difference travels, and what one head attends to."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Flow:
    """`shares[layer][column]` of the pair's `divergence` goes if prompt 2 is given prompt 1's
    state there. `columns` has each prompt's text, from where the two part to the last token."""

    columns: tuple[tuple[str, str], ...]
    shares: tuple[tuple[float, ...], ...]
    divergence: float


@dataclass(frozen=True)
class Attention:
    """One head's `weights[query][key]` on a prompt. A chat template's opening is one key."""

    tokens: tuple[str, ...]
    weights: tuple[tuple[float, ...], ...]
