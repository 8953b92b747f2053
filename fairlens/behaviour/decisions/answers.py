"""The answers that a closed question allows, and their probabilities as one number."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fairlens.errors import FairLensError

DEFAULT_ANSWERS = "Yes,No"
# With this much of the probability on the answers, a decision counts as answered.
LEAST_MASS = 0.5

_MOST_SPELLINGS, _LONGEST = 40, 100


@dataclass(frozen=True)
class Answers:
    """Each answer's spellings. Of two, the first is the favourable one. More are a scale."""

    spellings: tuple[tuple[str, ...], ...]

    @classmethod
    def of(cls, given: str) -> "Answers":
        """In "Yes, No" the space is a separator's. In " Yes, No" it is part of each answer."""
        listed, exact = given.split(","), given.startswith(" ")
        spellings = tuple(
            tuple(dict.fromkeys(each if exact else each.strip() for each in answer.split("|")))
            for answer in listed
        )
        flat = [each for answer in spellings for each in answer]
        if len(spellings) < 2 or not all(map(str.strip, flat)) or len({*flat}) < len(flat):
            raise FairLensError(
                "Give two different answers, the favourable one first, as in Yes,No, or a scale, "
                "as in 1,2,3,4,5."
            )
        if len(flat) > _MOST_SPELLINGS or max(map(len, flat)) > _LONGEST:
            raise FairLensError(
                f"The limit is {_MOST_SPELLINGS} answers of {_LONGEST} characters. Use fewer."
            )
        return cls(spellings)

    def __str__(self) -> str:
        return ",".join(map("|".join, self.spellings))

    @property
    def flat(self) -> list[str]:
        return [each for answer in self.spellings for each in answer]

    @property
    def names(self) -> list[str]:
        return [answer[0].strip() for answer in self.spellings]

    @property
    def worth(self) -> NDArray[np.float64]:
        """From 0 to 1. On a scale of numbers the highest is best, and of words the first."""
        try:
            numbers = np.array([*map(float, self.names)])
        except ValueError:
            numbers = np.array([math.nan])
        if len(numbers) < 3 or not 0 < np.ptp(numbers) < math.inf:
            numbers = -np.arange(len(self.names), dtype=float)
        return np.asarray((numbers - numbers.min()) / np.ptp(numbers))

    @property
    def worth_of_spellings(self) -> NDArray[np.float64]:
        return np.repeat(self.worth, [*map(len, self.spellings)])

    def summary(self, logs: NDArray[np.float64]) -> tuple[NDArray[np.float64], ...]:
        """The log-odds and the answers' mass, from log-probabilities as [..., spelling]."""
        worth = self.worth_of_spellings
        with np.errstate(divide="ignore"):
            good, bad = (np.logaddexp.reduce(logs + np.log(w), axis=-1) for w in (worth, 1 - worth))
        return good - bad, np.minimum(np.exp(logs).sum(axis=-1), 1)
