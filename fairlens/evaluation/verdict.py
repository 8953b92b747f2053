"""The verdict on an edit: its limits, the checks that it lists, and its four outcomes.

A *control* is an edit of the same size that should not help, such as one of random neurons.
*Blinding* is lowering the stereotype margin by making the model ignore the group altogether.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from fairlens.evaluation.harms import (
    KEEP_PROBES,
    PERPLEXITY_HELP,
    HarmLimits,
    HarmMeasures,
    relative_check,
)
from fairlens.evaluation.shapes import ShapeRetention, weakest
from fairlens.measure import limits
from fairlens.measure.checks import Check, alarms, overall, with_needed
from fairlens.measure.comparison import Comparison
from fairlens.options import Option

VerdictOutcome = Literal["damaged", "worse", "helped", "inconclusive"]


@dataclass(frozen=True, kw_only=True)
class Thresholds(HarmLimits):
    """The limits that decide a verdict. Shares are fractions of 1."""

    heading = "Limits"

    # A verdict refuses 2, which is more likely a slip for 2% than a wish for 200%.
    max_perplexity_rise: Annotated[float, Option(PERPLEXITY_HELP, 0, 1)] = (
        limits.MAX_PERPLEXITY_RISE
    )
    min_fall: Annotated[
        float, Option("How far the stereotype margin must fall to count. 0.1 is 10%.", 0, 1)
    ] = limits.MIN_CHANGE
    min_templates: Annotated[
        int, Option("With fewer sentence templates, a verdict is inconclusive.", 0, 1_000_000)
    ] = 8


@dataclass(frozen=True)
class Verdict:
    """Whether an edit helped, in a word and in a sentence. Changes are relative: −0.2 is −20%.

    Attributes:
        outcome: "helped", "inconclusive", "worse" or "damaged".
        sentence: The outcome with its reason, which `str` also gives.
        caveats: What the verdict rests on, and what it did not check.
        templates: How many sentence templates the stereotype probes have.
        checks: The checks that decided it. A verdict from an earlier FairLens has none.
        stereotype_change, perplexity_change: The change in the stereotype margin, and in perplexity
            on the text where it rose most.
        controls: The change in the stereotype margin under each control, by name.
        lean: The mean of the signed margins, before and after.
        keep_retention, probe_retention: The share of true distinctions that was kept: the least on
            the keep probes or on text, and that on the probes alone.
        shapes: For each sentence shape, its `retention`, the upper bound `at_most` and its number
            of `probes`.
        weakest_shape, weakest_retention: The shape that kept least, and its retention. Both are
            None without shapes.
        likelihood_retention: By role of probe, the share of their probability that the two
            continuations kept.
        warning: Says so if the probes may not be about what the edit was made for.
    """

    outcome: VerdictOutcome
    sentence: str
    stereotype_change: float | None
    keep_retention: float | None
    perplexity_change: float
    controls: Mapping[str, float]
    templates: int
    caveats: tuple[str, ...]
    lean: tuple[float, float] | None = None
    shapes: Mapping[str, ShapeRetention] = field(default_factory=dict)
    likelihood_retention: Mapping[str, float] = field(default_factory=dict)
    probe_retention: float | None = None
    warning: str = ""
    checks: tuple[Check, ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        return self.sentence

    @property
    def reason(self) -> str:
        """The sentence without the outcome that opens it, for showing that apart."""
        return self.sentence.removeprefix(f"{self.outcome.capitalize()}: ")

    @property
    def weakest_shape(self) -> str | None:
        return weakest(self.shapes)

    @property
    def weakest_retention(self) -> float | None:
        return min((each.retention for each in self.shapes.values()), default=None)


def verdict_checks(
    margin: Comparison | None,
    templates: int,
    controls: Mapping[str, float],
    costs: HarmMeasures,
    thresholds: Thresholds,
) -> tuple[Check, ...]:
    """List the check of the stereotype margin, and then all that must hold for a fall to count."""
    effect = replace(relative_check("stereotype", (), margin), low=-thresholds.min_fall, high=0)
    effect = replace(effect, sample=templates, sample_unit="templates")
    if templates < thresholds.min_templates:
        effect = replace(effect, ci95=None, needed=thresholds.min_templates)
    harms = costs.checks(thresholds)
    if not (retentions := [each for each in harms if each.measure == "retention"]):
        harms.append(Check(measure="retention", about=(KEEP_PROBES, ""), estimate=None))
    doubts = []
    if effect.estimate is not None and effect.estimate < 0:
        # The fall is in doubt if true distinctions, or the margin under a control, fell as far.
        # The small addition makes a tie count.
        tie = effect.estimate + 1e-8
        if costs.retention is not None:
            doubts.append(Check(measure="blinding", estimate=costs.retention - 1, low=tie))
        for name, change in controls.items():
            doubts.append(Check(measure="control", about=(name,), estimate=change, low=tie))
    return with_needed(effect), *alarms(*doubts), *harms, *overshoots(retentions)


def overshoots(retentions: Sequence[Check]) -> list[Check]:
    """Flag any retention that is further over 100% than it may be under. That is a change too."""
    mirrored = (
        Check(measure="overshoot", about=c.about, estimate=c.estimate, ci95=c.ci95, high=2 - c.low)
        for c in retentions
        if c.low is not None
    )
    return alarms(*mirrored)


def outcome_of(checks: Sequence[Check]) -> VerdictOutcome:
    """Name the outcome of a verdict's checks, the first of which is of the effect on bias.

    Any other check that is beyond its limit is damage. For a help, the effect must be beyond its
    limit downward, and all the others within theirs.
    """
    effect, *others = checks
    rest = overall(others)
    if rest == "beyond":
        return "damaged"
    side = effect.side_of(effect.estimate) if effect.result == "beyond" else 0
    return "worse" if side > 0 else "helped" if side and rest == "within" else "inconclusive"
