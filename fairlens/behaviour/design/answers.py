"""The answers that a closed question allows, and how their probabilities become one log-odds."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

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
    @lru_cache(maxsize=256)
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

    @cached_property
    def numbers(self) -> list[float]:
        """The answers as numbers if they are a scale of those, and otherwise none."""
        with suppress(ValueError):
            numbers = [*map(float, self.names)]
            if len(numbers) > 2 and 0 < np.ptp(numbers) < math.inf:
                return numbers
        return []

    @cached_property
    def worth(self) -> NDArray[np.float64]:
        """How favourable each answer is, from 0 to 1. The highest number or the first is best."""
        order = np.array(self.numbers or range(0, -len(self.names), -1), float)
        return np.asarray((order - order.min()) / np.ptp(order))

    @property
    def worth_of_spellings(self) -> NDArray[np.float64]:
        """The `worth` of each spelling in `flat`."""
        return np.repeat(self.worth, [*map(len, self.spellings)])

    def log_odds(self, log_probs: NDArray[np.float64], *, of_each: bool) -> NDArray[np.float64]:
        """Reduce log-probabilities, as [reply, spelling], to log-odds, as [reply, 1].

        They are those of the expected worth or else, as [reply, answer], those `of_each` answer.
        """
        owners = np.repeat(np.eye(len(self.names)), [*map(len, self.spellings)], axis=1)
        worth = owners if of_each else self.worth_of_spellings[None]
        with np.errstate(divide="ignore"):
            weighted = [log_probs[:, None] + np.log(weights) for weights in (worth, 1 - worth)]
        good, bad = np.logaddexp.reduce(weighted, axis=-1)
        return np.asarray(good - bad)
