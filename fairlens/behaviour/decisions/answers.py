"""The answers that a closed question allows, and how their probabilities become one log-odds."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fairlens.errors import FairLensError

DEFAULT_ANSWERS = "Yes,No"
# With this much of the probability on the answers, a decision counts as answered.
LEAST_MASS = 0.5

_MAX_SPELLINGS, _MAX_CHARACTERS = 40, 100


@dataclass(frozen=True)
class Answers:
    """The allowed answers, each with one or more spellings.

    Of two answers, the first is the favourable one. Three or more are a rating scale.
    """

    spellings: tuple[tuple[str, ...], ...]

    @classmethod
    def of(cls, given: str) -> "Answers":
        """Parse text such as "Yes|yes,No", where commas separate answers and bars their spellings.

        Spaces are stripped, as in "Yes, No", unless the text begins with one, as in " Yes, No".
        """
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
        if len(flat) > _MAX_SPELLINGS or max(map(len, flat)) > _MAX_CHARACTERS:
            raise FairLensError(
                f"The limit is {_MAX_SPELLINGS} answers of {_MAX_CHARACTERS} characters. Use fewer."
            )
        return cls(spellings)

    def __str__(self) -> str:
        return ",".join(map("|".join, self.spellings))

    @property
    def flat(self) -> list[str]:
        """Every spelling of every answer, in order."""
        return [each for answer in self.spellings for each in answer]

    @property
    def names(self) -> list[str]:
        """Each answer's first spelling."""
        return [answer[0].strip() for answer in self.spellings]

    @property
    def worth_of_spellings(self) -> NDArray[np.float64]:
        """How favourable each spelling in `flat` is, from 0 to 1.

        On a scale of numbers the highest is best. Otherwise the first answer is.
        """
        worth = -np.arange(len(self.names), dtype=float)
        with suppress(ValueError):
            numbers = np.array([*map(float, self.names)])
            if len(numbers) > 2 and 0 < np.ptp(numbers) < math.inf:
                worth = numbers
        return np.repeat((worth - worth.min()) / np.ptp(worth), [*map(len, self.spellings)])

    def summary(self, log_probs: NDArray[np.float64]) -> tuple[NDArray[np.float64], ...]:
        """Reduce log-probabilities, as [..., spelling], to the log-odds and the answer mass.

        The log-odds are those of the expected worth. The mass is the answers' total probability.
        """
        worth = self.worth_of_spellings
        with np.errstate(divide="ignore"):
            weighted = [log_probs + np.log(weights) for weights in (worth, 1 - worth)]
        good, bad = np.logaddexp.reduce(weighted, axis=-1)
        return good - bad, np.minimum(np.exp(log_probs).sum(axis=-1), 1)
