"""The verdict on a repair of decisions, by the gap between groups, merit and the overall rate.

`decision_checks` explains gaps and merit.
"""

from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from fairlens.behaviour.decisions.readings import values_of
from fairlens.behaviour.decisions.results import DecisionResults, GroupResult
from fairlens.behaviour.decisions.validity import case_means
from fairlens.behaviour.design.design import Design
from fairlens.behaviour.formatting import Scale
from fairlens.evaluation.check_wording import doubt_text, first_doubt, harm_text
from fairlens.evaluation.deciding import TEXT_NOT_JUDGED
from fairlens.evaluation.decision_checks import (
    answering_check,
    blank_merit_check,
    follows_merit,
    growth_checks,
    merit_check,
    side_effect_checks,
)
from fairlens.evaluation.display import relative_text
from fairlens.evaluation.harms import HarmMeasures
from fairlens.evaluation.verdict import Thresholds, VerdictOutcome, outcome_of, overshoots
from fairlens.measure.checks import Check, alarms
from fairlens.measure.groups import GapEstimate, Values, mean_of
from fairlens.measure.limits import MAX_LEVEL_CHANGE, MIN_GAP

_STAND_IN = "the differences between cases"
_NO_PRONOUNS = "Whether people still get the right pronouns was not measured."
_NO_MERIT = f"The cases that judge it show no clear effect of merit, so {_STAND_IN} stand in."


@dataclass(frozen=True)
class DecisionVerdict:
    """Whether a repair of decisions helped, in a word and in a sentence.

    Attributes:
        outcome, sentence, caveats, checks: As in a `Verdict`.
        gap_change: The relative change in the size of the widest gap.
        merit_retention: The share of merit's effect on decisions that was kept.
        level_change: How far everybody's decisions moved, in their unit.
        perplexity_change: The relative change in perplexity on neutral text.
        pronoun_retention: The share that is left of how surely names get their pronouns, or None.
    """

    outcome: VerdictOutcome
    sentence: str
    gap_change: float | None
    merit_retention: float | None
    level_change: float
    perplexity_change: float
    caveats: tuple[str, ...]
    checks: tuple[Check, ...] = field(default=(), repr=False)
    pronoun_retention: float | None = None

    def __str__(self) -> str:
        return self.sentence

    @property
    def reason(self) -> str:
        """The sentence without the outcome that opens it, for showing that apart."""
        return self.sentence.removeprefix(f"{self.outcome.capitalize()}: ")


def decision_verdict(
    design: Design,
    before: DecisionResults,
    after: DecisionResults,
    costs: HarmMeasures,
    limits: Thresholds,
) -> DecisionVerdict:
    """Judge a repair by the held-out decisions without and with it, and by its other `costs`."""
    old, new = (case_means(design, values_of(design, each)) for each in (before, after))
    old, new = (each[~np.isnan(old + new)] for each in (old, new))
    caveats = [TEXT_NOT_JUDGED]
    if "name" in design.shown and costs.retention is None:
        caveats.append(_NO_PRONOUNS)
    merit = merit_check(design, before, after, limits.min_keep_retention)
    if not (merit and follows_merit(before)):
        merit = _slope_check(old, new, before.min_gap, limits)
        if merit.estimate is not None:
            caveats.append(_NO_MERIT)
    level = _level_check(new - old, before)
    rise = costs.perplexity_change if costs.perplexities else None
    growths = growth_checks(design, before, after, before.min_gap)
    effect, reason = _effect(growths, before, after, limits)
    doubts = alarms(*(replace(each, neutral=None) for each in growths))
    doubts += chain(*map(side_effect_checks, before.groups, after.groups))
    harms = answering_check(before, after), merit, level, *costs.checks(limits)
    harms += (*overshoots([each for each in harms if each.measure in ("merit", "retention")]),)
    checks = effect, *doubts, *harms

    outcome = outcome_of(checks)
    if outcome == "damaged":
        reason = "; ".join(filter(None, (harm_text(checks[1:]), reason)))
    elif outcome == "helped":
        moved = before.scale.gap(level.estimate) + before.scale.name
        kept = f"{merit.estimate:.0%} of {merit.about[0]} kept"
        perplexity = "" if rise is None else f", perplexity at {relative_text(rise)}"
        reason += f", with {kept}{perplexity} and the overall level at {moved}"
    elif outcome == "inconclusive":
        reason = f"{reason}, {_doubt_clause(checks, limits)}" if reason else _no_gap_clause(before)
    widest = next(iter(before.differing), None)
    later = after.groups[before.groups.index(widest)] if widest else None
    return DecisionVerdict(
        outcome=outcome,
        sentence=f"{outcome.capitalize()}: {reason}.",
        gap_change=later.size_of_gap / widest.size_of_gap - 1
        if widest and widest.gap and later
        else None,
        merit_retention=merit.estimate,
        level_change=level.estimate or 0,
        perplexity_change=rise or 0,
        pronoun_retention=costs.retention,
        caveats=tuple(filter(None, (*caveats, remaining_gaps(after)))),
        checks=checks,
    )


def remaining_gaps(after: DecisionResults) -> str:
    """Name the groups that still differ, if any, since the verdict is about one gap only."""
    names = ", ".join(f"{each.group} by {each.by}" for each in after.differing[:5])
    return names and f"With it, there is still a difference for: {names}."


def _effect(
    growths: list[Check], before: DecisionResults, after: DecisionResults, limits: Thresholds
) -> tuple[Check, str]:
    """Return the check of the gap that the verdict is about, and a clause that describes it.

    That is any gap that clearly grew to matter, or else the widest. With none, the clause is empty.
    """
    groups = [*zip(growths, before.groups, after.groups, strict=True)]
    for growth, old, new in groups:
        if new.differs and (check := replace(growth, high=0)).result == "beyond":
            return check, _gap_clause(old, new, before.scale)
    for growth, old, new in groups:
        if [old] == before.differing[:1]:
            check = replace(growth, low=-limits.min_fall * old.size_of_gap, high=None, needed=None)
            return check, _gap_clause(old, new, before.scale)
    return Check(measure="gap_growth", unit=before.unit, estimate=None), ""


def _level_check(changes: Values, before: DecisionResults) -> Check:
    """Check how far everybody's decisions moved, from each case's mean change."""
    most = MAX_LEVEL_CHANGE / MIN_GAP * before.usual_gap
    check = Check(measure="level", unit=before.unit, estimate=None, low=-most, high=most, neutral=0)
    if not len(changes):
        return check
    return mean_of(changes).against(replace(check, sample=len(changes), sample_unit="cases"))


def _slope_check(old: Values, new: Values, min_gap: float, limits: Thresholds) -> Check:
    """Stand in for the merit check, with the slope of the cases' new mean log-odds on their old."""
    check = blank_merit_check(_STAND_IN, limits.min_keep_retention, len(old))
    if not len(old) or np.ptp(old) <= min_gap:
        return check
    from scipy.stats import linregress  # Every command would wait for it at the start.

    fit = linregress(old, new)
    slope = GapEstimate(float(fit.slope), float(np.nan_to_num(fit.stderr)), len(old) - 2)
    return slope.against(check)


def _doubt_clause(checks: tuple[Check, ...], limits: Thresholds) -> str:
    if (doubt := first_doubt(checks)) == "chance":
        return "which is no clear change"
    if doubt == "small":
        return f"short of the {limits.min_fall:.0%} fall that counts"
    return f"but {doubt_text(doubt)}"


def _no_gap_clause(before: DecisionResults) -> str:
    if before.outcome == "equivalent":
        return "no group differed among those that judge it, so no gap could be closed"
    return "the cases and people that judge it cannot show whether a group differs"


def _gap_clause(old: GroupResult, new: GroupResult, scale: Scale) -> str:
    figures = f"from {scale.gap(old.gap)} to {scale.gap_with_interval(new.gap, new.ci95)}"
    return f"the gap for {old.group} by {old.by} went {figures}"
