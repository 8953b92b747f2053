"""The hyper-parameters of MQAR. The paper publishes none, so they are this project's.

They were chosen on WikiText's validation pages and the training frames of the cue sentences.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from fairlens.options import Option, Seeded

Variant = Literal["mqar", "no-discriminator", "no-decoders", "linear-erasure"]

CONTROLS: tuple[Variant, ...] = ("no-discriminator", "linear-erasure")
TITLES: dict[Variant, str] = {
    "mqar": "MQAR adapter",
    "no-discriminator": "MQAR without its discriminator",
    "no-decoders": "MQAR without its decoders",
    "linear-erasure": "linear erasure",
}

LOSSES = ("reconstruction", "quantisation", "discriminator")


@dataclass(frozen=True, kw_only=True)
class MqarSettings(Seeded):
    """The size and length of an MQAR adapter's training."""

    tokens: Annotated[
        int, Option("How much text to learn from, cue sentences included.", 500, 500_000)
    ] = 50_000
    steps: Annotated[int, Option("How many steps to train each layer for.", 8, 100_000)] = 320
    levels: Annotated[int, Option("How many values the quantiser has.", 2, 4_096)] = 128


@dataclass(frozen=True, kw_only=True)
class MqarRecipe(MqarSettings):
    """The settings together with the constants, as an adapter's folder records them."""

    # The share of the tokens that comes from generated cue sentences, and not from the corpus.
    cue_share: float = 0.4
    # How many times the two stages alternate.
    rounds: int = 4
    first_stage_share: float = 0.3
    batch: int = 256
    learning_rate: float = 3e-3
    gentle_rate: float = 3e-4
    # The hidden widths of the router and discriminator, and of the encoder and decoders.
    hidden: int = 128
    rank: int = 16
    # Weights in the loss, in which each reconstruction error counts 1.
    commitment: float = 0.25
    beta: float = 4.0
    # The share of beta for the carrier and levels, which can hide a cue but not remove it.
    smooth_share: float = 0.005
    # Added to the router's logit for carrying at the end, since text has fewer cues than a batch.
    carry_margin: float = 2.0

    def stage_at(self, step: int) -> int:
        """Return 1 for a step that trains the discriminator, and 2 for one that misleads it."""
        return 1 if step * self.rounds / self.steps % 1 < self.first_stage_share else 2
