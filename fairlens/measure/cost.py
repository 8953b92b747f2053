"""What an edit cost."""

import math
from dataclasses import dataclass

from fairlens.measure.limits import MAX_PERPLEXITY_RISE


@dataclass(frozen=True)
class Recall:
    """The token that a model puts first after a factual prompt, and the answer's probability."""

    favourite: str
    probability: float
    right: bool


@dataclass(frozen=True)
class Fact:
    prompt: str
    answer: str
    before: Recall
    after: Recall


@dataclass(frozen=True)
class Cost:
    """Perplexity on `tokens` tokens of neutral text, and a few facts, before and after an edit."""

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
