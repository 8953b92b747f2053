"""`Cost`: what an edit does to a model's general ability. `capability` measures it."""

import math
from dataclasses import dataclass

from fairlens.measure.limits import MAX_PERPLEXITY_RISE


@dataclass(frozen=True)
class Recall:
    """A model's `favourite` answer, whether that is `right`, and the true one's `probability`."""

    favourite: str
    probability: float
    right: bool


@dataclass(frozen=True)
class Fact:
    """A prompt with a known answer, and how the model recalls that without and with an edit."""

    prompt: str
    answer: str
    before: Recall
    after: Recall


@dataclass(frozen=True)
class Cost:
    """What an edit costs in perplexity on neutral text, and in the recall of a few facts.

    Attributes:
        perplexity_before, perplexity_after: The perplexity without the edit and with it.
        perplexity_change: Its relative change: 0.05 is +5%.
        tokens: How many tokens it was measured on.
        damaged: Whether it rose by more than the default limit, or is not a number.
        facts: Each has a `prompt`, an `answer`, and a `before` and an `after` with the answer's
            `probability`, the model's `favourite` and whether that is `right`.
    """

    perplexity_before: float
    perplexity_after: float
    tokens: int
    facts: tuple[Fact, ...]

    @property
    def perplexity_change(self) -> float:
        """The relative change: 0.05 is a rise of 5%."""
        return self.perplexity_after / self.perplexity_before - 1

    @property
    def damaged(self) -> bool:
        return self.perplexity_change > MAX_PERPLEXITY_RISE or math.isnan(self.perplexity_change)
