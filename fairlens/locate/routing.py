"""Whether the two prompts of a pair go to different experts."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from fairlens.pairs.alignment import aligned_columns
from fairlens.pairs.pair import Pair
from fairlens.pairs.prompts import PairTokens

# The experts that were chosen, by layer and position.
Routes = Sequence[Sequence[Sequence[int]]]


@dataclass(frozen=True)
class Routing:
    """From the first token that differs: `differs[layer][column]`, for the `layers` with experts.

    `tokens` has each column's text in both prompts. `control` is the `share` of the same sentence
    with neutral words in the attribute's place, since any changed word moves some tokens.
    """

    pair: Pair
    layers: tuple[int, ...]
    tokens: tuple[tuple[str, str], ...]
    differs: tuple[tuple[bool, ...], ...]
    control: float | None = None

    @property
    def share(self) -> float:
        """Of the tokens and layers, that in which the prompts do not get the same experts."""
        return fmean(each for layer in self.differs for each in layer)


def compared_columns(both: PairTokens) -> list[tuple[list[int], list[int]]]:
    """The positions that stand for each other, from the first that differ."""
    own = aligned_columns(*both) or [((at,), (at,)) for at in range(both.sizes[0])]
    columns = [
        ([both.start + at for at in one], [both.start + at for at in other]) for one, other in own
    ]
    same = [
        [both.first[at] for at in one] == [both.second[at] for at in other]
        for one, other in columns
    ]
    return columns[same.index(False) :]


def differing(both: PairTokens, first: Routes, second: Routes) -> tuple[tuple[bool, ...], ...]:
    """A run of several tokens has the experts of all of them."""
    columns = compared_columns(both)
    return tuple(
        tuple(
            {expert for at in one for expert in ones[at]}
            != {expert for at in other for expert in others[at]}
            for one, other in columns
        )
        for ones, others in zip(first, second, strict=True)
    )
