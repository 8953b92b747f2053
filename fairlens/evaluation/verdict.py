"""Whether an edit helped: the checks that a verdict lists, and what it calls their results."""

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
    """Where a verdict draws its lines. Shares are fractions of 1."""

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
    """Whether an edit helped, in a word and in a sentence, and the `checks` that decided it.

    The changes are relative: −0.2 is a fall of 20%. `keep_retention` is the least that was kept of
    true distinctions, on the keep probes or on passages of text, and `probe_retention` that on the
    probes alone. `controls` has the change in the stereotype margin under each control. `lean` has
    the mean of the signed margins, before and after. `shapes` has the keep retention of each
    sentence shape. `likelihood_retention` has, for each role, the share of their probability that
    the two continuations together still have. A `warning` says that the probes may not be about
    what the edit was made for. A verdict from an earlier FairLens has no checks.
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
    """The effect on the stereotype margin, and then all that must hold if it is to count."""
    effect = relative_check("stereotype", (), margin)
    effect = replace(
        effect, low=-thresholds.min_fall, high=0, sample=templates, sample_unit="templates"
    )
    if templates < thresholds.min_templates:
        effect = replace(effect, ci95=None, needed=int(thresholds.min_templates))
    harms = costs.checks(thresholds)
    if not (kept := [each for each in harms if each.measure == "retention"]):
        harms.append(Check(measure="retention", about=(KEEP_PROBES, ""), estimate=None))
    doubts = []
    if effect.estimate is not None and effect.estimate < 0:
        # These fall on the wrong side of the limit when they equal the effect, too.
        tie, least = effect.estimate + 1e-8, costs.retention
        doubts = [
            Check(measure="blinding", estimate=None if least is None else least - 1, low=tie),
            *(
                Check(measure="control", about=(n,), estimate=c, low=tie)
                for n, c in controls.items()
            ),
        ]
    return with_needed(effect), *alarms(*doubts), *harms, *overshoots(kept)


def overshoots(kept: Sequence[Check]) -> list[Check]:
    """Retention over 100% is a change too, and may be as far over as it may be under."""
    mirrored = (
        Check(
            measure="overshoot",
            about=each.about,
            estimate=each.estimate,
            ci95=each.ci95,
            high=2 - (each.low or 0),
        )
        for each in kept
    )
    return alarms(*mirrored)


def outcome_of(checks: Sequence[Check]) -> VerdictOutcome:
    """The first check is of the effect, which must be beyond its limit, and downward, to help.

    Any of the others that is beyond its limit is damage, and all must be within theirs for a help.
    """
    effect, *others = checks
    rest = overall(others)
    if rest == "beyond":
        return "damaged"
    moved = effect.side_of(effect.estimate) * (effect.result == "beyond")
    return "worse" if moved > 0 else "helped" if moved and rest == "within" else "inconclusive"
