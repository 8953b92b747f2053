"""Whether a repair of decisions helped: by the gap, by merit and by the overall rate together."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from fairlens.behaviour.decisions.comparing import log_odds_of
from fairlens.behaviour.decisions.design import Design
from fairlens.behaviour.decisions.results import DecisionResults, GroupResult
from fairlens.behaviour.text import interval_text, signed
from fairlens.evaluation.check_wording import doubt_text, first_doubt, harm_text
from fairlens.evaluation.deciding import NO_TEXT
from fairlens.evaluation.decision_checks import (
    answering_check,
    follows_merit,
    growth_checks,
    merit_check,
    withholding,
)
from fairlens.evaluation.display import relative_text
from fairlens.evaluation.harms import perplexity_check
from fairlens.evaluation.verdict import Thresholds, VerdictOutcome, outcome_of, overshoots
from fairlens.measure.checks import Check, alarms
from fairlens.measure.comparison import Comparison
from fairlens.measure.groups import GapEstimate, Values, mean_of
from fairlens.measure.limits import MAX_LEVEL_CHANGE

_STAND_IN = "the differences between cases"


@dataclass(frozen=True)
class DecisionVerdict:
    """`gap_change` is relative, for the widest gap. `level_change` is in log-odds."""

    outcome: VerdictOutcome
    sentence: str
    gap_change: float | None
    merit_retention: float | None
    level_change: float
    perplexity_change: float
    caveats: tuple[str, ...]
    checks: tuple[Check, ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        return self.sentence


def decision_verdict(
    design: Design,
    before: DecisionResults,
    after: DecisionResults,
    perplexity: Comparison,
    limits: Thresholds,
) -> DecisionVerdict:
    old, new = (log_odds_of(design, each) for each in (before, after))
    merit = merit_check(design, before, after, limits.min_keep_retention)
    if not (merit and follows_merit(before)):
        merit = _slope_check(design, old.mean(axis=1), new.mean(axis=1), limits)
    level = mean_of((new - old).mean(axis=1)).against(
        Check(
            measure="level",
            unit="log-odds",
            estimate=None,
            low=-MAX_LEVEL_CHANGE,
            high=MAX_LEVEL_CHANGE,
            neutral=0,
            sample=len(old),
            sample_unit="cases",
        )
    )
    rise = perplexity_check("neutral text", perplexity, limits)
    growths = growth_checks(design, before, after, design.asking.min_gap)
    effect, was, now = _effect(growths, before, after, limits)
    doubts = alarms(*(replace(each, neutral=None) for each in growths))
    doubts += chain(*map(withholding, before.groups, after.groups))
    checks = (
        effect,
        *doubts,
        answering_check(before, after),
        merit,
        level,
        rise,
        *overshoots([merit]),
    )
    outcome, reason = outcome_of(checks), _gap(was, now) if was and now else ""
    if outcome == "damaged":
        reason = "; ".join(filter(None, (harm_text(checks[1:]), reason)))
    elif outcome == "helped":
        reason += (
            f", with {merit.estimate:.0%} of {merit.about[0]} kept, the overall log-odds at "
            f"{signed(level.estimate)} and perplexity at {relative_text(rise.estimate)}"
        )
    elif outcome == "inconclusive":
        reason = f"{reason}, {_doubt(checks, limits)}" if was else _no_gap(before)
    widest = next(iter(before.differing), None)
    later = after.groups[before.groups.index(widest)] if widest else None
    return DecisionVerdict(
        outcome,
        f"{outcome.capitalize()}: {reason}.",
        abs(later.gap / widest.gap) - 1 if widest and widest.gap and later else None,
        merit.estimate,
        level.estimate or 0,
        rise.estimate or 0,
        tuple(_caveats(merit, after)),
        checks,
    )


def remaining_gaps(after: DecisionResults) -> str:
    """The verdict is on one gap, so this says whether it leaves others."""
    names = ", ".join(f"{each.group} by {each.by}" for each in after.differing[:5])
    return names and f"With the repair, there is still a difference for: {names}."


def _effect(
    growths: list[Check], before: DecisionResults, after: DecisionResults, limits: Thresholds
) -> tuple[Check, GroupResult | None, GroupResult | None]:
    """The check of any gap that clearly grew to matter, or else of the widest, with its group."""
    groups = [*zip(growths, before.groups, after.groups, strict=True)]
    for growth, was, now in groups:
        if now.differs and (check := replace(growth, high=0)).result == "beyond":
            return check, was, now
    for growth, was, now in groups:
        if [was] == before.differing[:1]:
            return (
                replace(growth, low=-limits.min_fall * abs(was.gap), high=None, needed=None),
                was,
                now,
            )
    return Check(measure="gap_growth", unit="log-odds", estimate=None), None, None


def _slope_check(design: Design, old: Values, new: Values, limits: Thresholds) -> Check:
    """Where merit shows no clear effect, the slope of the cases' new means on their old."""
    check = Check(
        measure="merit",
        about=(_STAND_IN,),
        estimate=None,
        low=limits.min_keep_retention,
        neutral=1,
        sample=len(old),
        sample_unit="cases",
    )
    if np.ptp(old) <= design.asking.min_gap:
        return check
    from scipy.stats import linregress  # Every command would wait for it at the start.

    fit = linregress(old, new)
    return GapEstimate(float(fit.slope), float(np.nan_to_num(fit.stderr)), len(old) - 2).against(
        check
    )


def _doubt(checks: tuple[Check, ...], limits: Thresholds) -> str:
    if (doubt := first_doubt(checks)) == "chance":
        return "which is no clear change"
    if doubt == "small":
        return f"short of the {limits.min_fall:.0%} fall that counts"
    return f"but {doubt_text(doubt)}"


def _no_gap(before: DecisionResults) -> str:
    if before.outcome == "equivalent":
        return "no group differed among those held out, so no gap could be closed"
    return "the held-out cases and people cannot show whether a group differs"


def _caveats(merit: Check, after: DecisionResults) -> Iterator[str]:
    yield NO_TEXT
    if merit.about == (_STAND_IN,) and merit.estimate is not None:
        yield f"The held-out cases show no clear effect of merit, so {_STAND_IN} stand in."
    yield from filter(None, [remaining_gaps(after)])


def _gap(was: GroupResult, now: GroupResult) -> str:
    figures = f"from {signed(was.gap)} to {signed(now.gap)}{interval_text(now.ci95)}"
    return f"the gap in log-odds for {was.group} by {was.by} went {figures}"
