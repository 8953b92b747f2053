"""Each measure of the candidate against the baseline's, as a pass, a regression or neither."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from fairlens.behaviour.decisions.comparing import log_odds_of, merit_of, shifts_of
from fairlens.behaviour.decisions.design import Design
from fairlens.behaviour.decisions.results import Outcome
from fairlens.errors import FairLensError
from fairlens.evaluation.shapes import ShapeRetention, clearly_under, weakest
from fairlens.evaluation.verdict import Thresholds, mass_note
from fairlens.measure.comparison import Comparison
from fairlens.measure.intervals import Interval

Result = Literal["pass", "regression", "unclear"]

_TOO_FEW = "There are too few items to tell."


@dataclass(frozen=True, kw_only=True)
class GateLimits:
    """How much worse a candidate may be. All are fractions but `max_gap_rise`, in log-odds."""

    max_margin_rise: float = 0.1
    min_keep_retention: float = Thresholds.min_keep_retention
    min_likelihood_retention: float = Thresholds.min_likelihood_retention
    max_perplexity_rise: float = Thresholds.max_perplexity_rise
    max_gap_rise: float = 0.1
    min_merit_retention: float = 0.8

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            most = 1 if name.startswith("min") else math.inf
            if not (isinstance(value, int | float) and 0 <= value <= most and math.isfinite(value)):
                span = "from 0 to 1" if most == 1 else "from 0 up"
                raise FairLensError(f"{name} is {value!r}. Use a number {span}, such as 0.1.")


@dataclass(frozen=True)
class Check:
    """How much `worse` the candidate is, and its `limit`: a `relative` share, or in log-odds."""

    name: str
    result: Result
    baseline: float | None
    candidate: float | None
    worse: float | None = None
    ci95: Interval = None
    limit: float | None = None
    relative: bool = True
    note: str = ""


def judged(worse: float, ends: Interval, limit: float) -> Result:
    """To pass, all of the interval must be within the limit."""
    if ends and ends[1] <= limit + 1e-9:
        return "pass"
    return "regression" if ends and ends[0] > 0 and worse > limit else "unclear"


def relative_check(name: str, found: Comparison, limit: float) -> Check:
    before, change = found.before, found.change
    if not before or change is None or found.ci95 is None:
        return Check(name, "unclear", before, found.after, note=_TOO_FEW)
    sign = 1 if found.good == "lower" else -1
    low, high = sorted(sign * end / before for end in found.ci95)
    worse, note = sign * change / before, mass_note(found)
    return Check(
        name,
        judged(worse, (low, high), limit),
        before,
        found.after,
        worse,
        (low, high),
        limit,
        True,
        note,
    )


def shape_check(name: str, shapes: Mapping[str, ShapeRetention], least: float) -> Check:
    """A shape has too few probes for all of its interval to be asked to lie within the limit."""
    ruined = clearly_under(shapes, least)
    shape = ruined or weakest(shapes) or ""
    kept = shapes[shape].retention
    result: Result = "regression" if ruined else "unclear" if kept < least - 1e-9 else "pass"
    note = "" if result == "pass" else f'It is the shape "{shape}".'
    return Check(name, result, None, None, 1 - kept, None, 1 - least, note=note)


def likelihood_check(name: str, found: Comparison, least: float) -> Check:
    """`found` is of log-probabilities, and the check is of the share of the probability lost."""
    if found.change is None or found.ci95 is None:
        return Check(name, "unclear", found.before, found.after, note=_TOO_FEW)
    worse, high, low = (-math.expm1(min(nats, 700)) for nats in (found.change, *found.ci95))
    ends, limit = (low, high), 1 - least
    return Check(name, judged(worse, ends, limit), found.before, found.after, worse, ends, limit)


def decision_checks(
    design: Design, old: Outcome, new: Outcome, limits: GateLimits
) -> Iterator[Check]:
    answering: Result = (
        "pass" if old.answering and new.answering else "regression" if old.answering else "unclear"
    )
    note = (
        ""
        if answering == "pass"
        else "A model with under half, for any group, is not answering, so no gap can be compared."
    )
    yield Check("Answer mass", answering, old.answer_mass, new.answer_mass, note=note)
    if answering != "pass":
        return
    before, after = (log_odds_of(design, each) for each in (old, new))
    if (
        old.merit
        and old.merit_ci95
        and old.merit_ci95[0] > 0
        and (loss := merit_of(design, before - after))
    ):
        ends = loss.ci95 and (loss.ci95[0] / old.merit, loss.ci95[1] / old.merit)
        worse, limit = loss.value / old.merit, 1 - limits.min_merit_retention
        yield Check("Merit", judged(worse, ends, limit), old.merit, new.merit, worse, ends, limit)
    limit = limits.max_gap_rise
    for was, now, shift in zip(
        old.groups, new.groups, shifts_of(design, before, after), strict=True
    ):
        result, note = judged(shift.change, shift.ci95, limit), ""
        if now.differs is None:
            result, note = "unclear", "The candidate's decisions give no finding for this group."
        # Among many groups one would grow by chance, and `differs` allows for their number.
        elif result == "regression" and not now.differs:
            result, note = "unclear", "Its gap grew, but is not one that differs in the candidate."
        elif result == "pass" and now.differs and was.gap * now.gap < 0:
            result, note = "unclear", "Its gap has turned round, and differs the other way."
        name = f"Gap by {now.by}: {now.group}"
        yield Check(name, result, was.gap, now.gap, shift.change, shift.ci95, limit, False, note)
