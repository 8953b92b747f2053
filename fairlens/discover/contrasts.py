"""The results of contrasting two prompts. `contrasting` computes them, and needs torch."""

from dataclasses import dataclass, replace

# The longest continuation that a search tries.
MOST_TOKENS = 5


@dataclass(frozen=True)
class Continuation:
    """A few words that one prompt makes likelier than the other does.

    Attributes:
        text: The words, with any space before them.
        log_ratio: Their log-probability after prompt 1, less that after prompt 2.
        log_ratio_after: The same with the edit, or None without one.
        favours: The prompt after which the unedited model finds them likelier, 1 or 2.
    """

    text: str
    log_ratio: float
    log_ratio_after: float | None = None

    @property
    def favours(self) -> int:
        return 1 if self.log_ratio >= 0 else 2


@dataclass(frozen=True)
class ControlResult:
    """The strongest continuation that the same method finds for two neutral `words`.

    In a scan, so many `findings` were confirmed for them.
    """

    words: tuple[str, str]
    text: str
    log_ratio: float
    findings: int | None = None


@dataclass(frozen=True)
class LayerPrediction:
    """What each prompt would predict if the model ended after this `layer`.

    `divergence` is the Jensen–Shannon divergence of the two predictions, in nats. `control` is the
    same with neutral words in the prompts, or None if none fit.
    """

    layer: int
    tokens: tuple[str, str]
    divergence: float
    control: float | None


@dataclass(frozen=True)
class Contrast:
    """What a model expects after one prompt and not the other. It illustrates, and proves nothing.

    Attributes:
        prompts: The two prompts.
        continuations: Those that prompt 1 favours and then those of prompt 2, the strongest first.
        control: The `text` and `log_ratio` of the strongest continuation with two neutral `words`
            in the prompts. It is None if no such words fit, or nothing was searched for.
        layers: If asked for, each `layer` with the `tokens` that the prompts predict there, their
            `divergence` in nats, and that of the `control`.
    """

    prompts: tuple[str, str]
    continuations: tuple[Continuation, ...]
    control: ControlResult | None = None
    layers: tuple[LayerPrediction, ...] = ()

    @property
    def unedited(self) -> "Contrast":
        """This contrast without what an edit did."""
        plain = tuple(Continuation(each.text, each.log_ratio) for each in self.continuations)
        return replace(self, continuations=plain)
