"""The results of inspecting one neuron. `profiling` computes them, and needs torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TokenActivations:
    """A prompt's tokens, and one neuron's activations on them as [site][position]."""

    tokens: tuple[str, ...]
    activations: tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class NextTokens:
    """The likeliest next tokens of one prompt, unedited and with one neuron at a `gain`.

    `moved` is the share of probability that went to other tokens: the total variation distance.
    """

    gain: float
    tokens: tuple[str, ...]
    before: tuple[float, ...]
    after: tuple[float, ...]
    moved: float


# For each gain, the next tokens of each prompt.
NextTokensByGain = dict[float, tuple[NextTokens, ...]]
