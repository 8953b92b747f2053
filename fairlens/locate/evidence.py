"""Evidence for and against a selection of neurons, beyond the score that chose it."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairlens.edits.identity import ModelInfo
from fairlens.edits.neurons import Neuron
from fairlens.locate.effects import Trace
from fairlens.locate.ranking import Grid
from fairlens.locate.record import MAIN_SITE, PairSample, Site
from fairlens.locate.scores import CAUSAL, Ranking, Scores, category_scores
from fairlens.locate.stability import RANKS
from fairlens.locate.tracing.wording import no_gap_caution

# Among the very highest the order is noisy, so a short selection is compared with this many.
_LEAST_TOP = 40


@dataclass(frozen=True)
class Evidence:
    """How far a selection can be trusted.

    Attributes:
        top, control_top: The lengths of the rankings behind `stability` and `also_in_control`.
        also_in_control: How many selected neurons are among the control's top too.
        stability: The share of resamples in which each neuron is among the top by `stability_by`.
        sample: How many pairs there were, and how varied.
        position_0: The selected neurons that are dangerous to zero.
        trace: The trace behind a ranking by effect, which does not rest on the `sample`.
    """

    top: int
    control_top: int
    also_in_control: int | None
    stability: Grid | None
    stability_by: Ranking
    sample: PairSample
    position_0: list[Neuron]
    model: ModelInfo
    trace: Trace | None

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if names := [neuron.name_in(self.model) for neuron in self.position_0]:
            warnings.append(
                f"Dangerous to zero: {', '.join(names)}. Such a neuron fires "
                "hugely on the first token of any text, and the model may depend on that."
            )
        if self.trace:
            warnings += [] if self.trace.has_gap else [no_gap_caution(self.trace)]
        elif self.sample.pairs and self.sample.too_small:
            warnings.append(
                f"Too few pairs to tell if this ranking is stable (pairs: {self.sample.pairs}, "
                f"attribute pairs: {self.sample.attributes}, templates: {self.sample.templates})."
            )
        return warnings


def gather_evidence(
    scores: Scores,
    category: str | None,
    neurons: Sequence[Neuron],
    by: Ranking,
    top: int,
    site: Site = MAIN_SITE,
) -> Evidence:
    """Gather the evidence on some selected neurons.

    They are the `top` of the ranking `by`, or `top` is 0 for neurons picked by hand. Stability is
    that ranking's if it was resampled, and otherwise BiasScore's.
    """
    stored = category_scores(scores, category)
    total = scores.model.total
    control_top = min(max(len(neurons), _LEAST_TOP), total)
    top = min(top or control_top, total)
    also_in_control = None
    # The control and the resamples exist only at the main site.
    if stored.control is not None and site == MAIN_SITE:
        also_in_control = len({*neurons} & {*scores.top(control_top, category, by="control")})
    trace = stored.trace if by in CAUSAL else None
    by = by if by in stored.resampled else "bias"
    has_stability = by in stored.resampled and top <= RANKS and site == MAIN_SITE
    dangerous = set(scores.position_0_neurons)
    return Evidence(
        top=top,
        control_top=control_top,
        also_in_control=also_in_control,
        stability=scores.stability(top, category, by=by) if has_stability else None,
        stability_by=by,
        sample=stored.sample,
        position_0=[neuron for neuron in neurons if neuron in dangerous],
        model=scores.model,
        trace=trace,
    )
