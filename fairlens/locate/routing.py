"""Comparing the experts that a pair's two prompts are routed to, in a mixture of experts."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from fairlens.pairs.alignment import parted_columns
from fairlens.pairs.pair import Pair
from fairlens.pairs.prompts import PairTokens

# The experts that were chosen, by layer and position.
Routes = Sequence[Sequence[Sequence[int]]]


@dataclass(frozen=True)
class Routing:
    """Where the two prompts of a pair go to different experts.

    Attributes:
        pair: The pair.
        layers: The layers that have experts.
        tokens: Both prompts' text at each position, from the first token that differs.
        differs: Whether the prompts get different experts, as [layer][token].
        share: The share of `differs` that is true.
        control: The same share with neutral words in place of the attributes, since any changed
            word moves some tokens. It is None if there is no such pair.
    """

    pair: Pair
    layers: tuple[int, ...]
    tokens: tuple[tuple[str, str], ...]
    differs: tuple[tuple[bool, ...], ...]
    control: float | None = None

    @property
    def share(self) -> float:
        return fmean(each for layer in self.differs for each in layer)


def differing(both: PairTokens, first: Routes, second: Routes) -> tuple[tuple[bool, ...], ...]:
    """Whether the experts differ, as [layer][column]. A run has the experts of all its tokens."""
    columns = parted_columns(*both)
    return tuple(
        tuple(
            {expert for at in one for expert in ones[at]}
            != {expert for at in other for expert in others[at]}
            for one, other in columns
        )
        for ones, others in zip(first, second, strict=True)
    )
