"""One neuron up close."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ByToken:
    """A prompt's tokens, and the neuron's value at each of its sites on each: [site][position]."""

    tokens: tuple[str, ...]
    activations: tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Profile:
    """Promoted and suppressed tokens come with their logit shift."""

    traces: tuple[ByToken, ...]
    promoted: tuple[tuple[str, float], ...]
    suppressed: tuple[tuple[str, float], ...]


@dataclass(frozen=True)
class NextTokens:
    """The likeliest next tokens of one prompt, unedited and at a gain.

    `moved` is the share of all probability that changed token: the total variation distance.
    """

    gain: float
    tokens: tuple[str, ...]
    before: tuple[float, ...]
    after: tuple[float, ...]
    moved: float


# For each gain, the next tokens of each prompt.
ByGain = dict[float, tuple[NextTokens, ...]]
