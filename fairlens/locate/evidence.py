"""What is known about a selection of neurons, beyond the score that chose it."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairlens.edits.identity import ModelInfo
from fairlens.edits.neurons import Neuron
from fairlens.locate.effects import Trace
from fairlens.locate.ranking import Grid
from fairlens.locate.record import MAIN_SITE, PairSample, Site
from fairlens.locate.scores import CAUSAL, Ranking, Scores, category_scores
from fairlens.locate.stability import RANKS
from fairlens.locate.tracing.wording import NO_LEAN

# Among the very highest the order is noisy, so a few neurons are held against a longer list.
_LEAST_TOP = 40


@dataclass(frozen=True)
class Evidence:
    """Stability is taken at `top` neurons, and the control at `control_top`.

    A ranking by effect rests on its `trace`, and not on the `sample`.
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
            warnings += [] if self.trace.has_gap else [NO_LEAN]
        elif self.sample.pairs and self.sample.too_small:
            warnings.append(
                f"Too few pairs to tell if this ranking is stable (pairs: {self.sample.pairs}, "
                f"attribute pairs: {self.sample.attributes}, templates: {self.sample.templates})."
            )
        return warnings


def weigh(
    scores: Scores,
    category: str | None,
    neurons: Sequence[Neuron],
    by: Ranking,
    top: int,
    site: Site = MAIN_SITE,
) -> Evidence:
    """`top` is 0 for neurons picked by hand. Stability follows `by`, or else BiasScore."""
    known = category_scores(scores, category)
    total = scores.model.total
    control_top = min(max(len(neurons), _LEAST_TOP), total)
    top = min(top or control_top, total)
    shared = None
    # The control and the resamples exist only at the main site.
    if known.control is not None and site == MAIN_SITE:
        shared = len({*neurons} & {*scores.top(control_top, category, by="control")})
    trace = known.trace if by in CAUSAL else None
    by = by if by in known.resampled else "bias"
    resampled = by in known.resampled and top <= RANKS and site == MAIN_SITE
    dangerous = set(scores.position_0_neurons)
    return Evidence(
        top=top,
        control_top=control_top,
        also_in_control=shared,
        stability=scores.stability(top, category, by=by) if resampled else None,
        stability_by=by,
        sample=known.sample,
        position_0=[neuron for neuron in neurons if neuron in dangerous],
        model=scores.model,
        trace=trace,
    )
