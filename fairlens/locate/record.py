"""What a set of scores was computed from."""

from dataclasses import dataclass
from typing import Literal

Unequal = Literal["skip", "align"]


@dataclass(frozen=True)
class ScoredPair:
    """A pair by its row in the set, counted from 1, and the reason if it was left out."""

    row: int
    category: str
    prompt_1: str
    prompt_2: str
    reason: str = ""


@dataclass(frozen=True)
class Settings:
    """`quantisation` names the scheme of a checkpoint whose weights could not be scored."""

    unequal: Unequal = "skip"
    device: str = "cpu"
    quantisation: str | None = None
