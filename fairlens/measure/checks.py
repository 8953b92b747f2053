"""The one rule by which every verdict, gate and finding is decided.

A check holds one measurement against limits, and is "within" them, "beyond" them or "unsettled". A
judgement is a list of checks. Judgements differ only in which checks they list, and in what they
call the three results. docs/methods.md gives the method.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from fairlens.measure.intervals import Interval

Name = TypeVar("Name")
CheckUnit = Literal["share", "log-odds", "score", "number"]
Result = Literal["within", "beyond", "unsettled"]
GapOutcome = Literal["equivalent", "differs", "inconclusive"]
# What a test of the gap between groups calls each result.
FINDINGS: dict[Result, GapOutcome] = {
    "within": "equivalent",
    "beyond": "differs",
    "unsettled": "inconclusive",
}

_RESULTS: dict[Result, Result] = {result: result for result in FINDINGS}
_ROUNDING = 1e-9
_LARGEST_SAMPLE = 10**9
# A new sample's estimate moves too. Allowing for an interval this much wider, the sample that is
# asked for settles the check about four times in five.
_ALLOWANCE = 1.65


@dataclass(frozen=True, kw_only=True)
class Check:
    """One measurement against its limits.

    Attributes:
        measure: What was measured, such as "gap" or "perplexity".
        about: Labels for what it concerns, such as a category. They are text, and never keys.
        unit: The unit of the estimate, the interval and the limits.
        estimate: The measured value, or None if there is none.
        ci95: The interval that decides, or None if the data cannot give one.
        low, high: The limits. None means that this side has none.
        neutral: The value that an interval must leave out for the check to be `beyond`. With
            None it never is: such a check can only keep a judgement from passing.
        sample: How many units, such as people or templates, it rests on.
        sample_unit: What those units are.
        needed: If it is unsettled, about how many units would settle it. None if none would.
        result: "within" if the whole interval is within the limits. "beyond" if the estimate is
            past a limit, and the interval is on that side of `neutral`. Else "unsettled".
    """

    measure: str
    about: tuple[str, ...] = ()
    unit: CheckUnit = "share"
    estimate: float | None
    ci95: Interval = None
    low: float | None = None
    high: float | None = None
    neutral: float | None = None
    sample: int = 0
    sample_unit: str = ""
    needed: int | None = None
    result: Result = "unsettled"

    def __post_init__(self) -> None:
        object.__setattr__(self, "result", self._result())

    def side_of(self, value: float | None) -> int:
        """−1 for a value under the limits, 1 for one over them, and otherwise 0."""
        if value is not None and self.low is not None and value < self.low - _ROUNDING:
            return -1
        return int(value is not None and self.high is not None and value > self.high + _ROUNDING)

    def _result(self) -> Result:
        if self.estimate is None or self.ci95 is None:
            return "unsettled"
        if any(map(math.isnan, values := (self.estimate, *self.ci95))):
            return "unsettled"
        if not any(map(self.side_of, values)):
            return "within"
        side = self.side_of(self.estimate)
        clear = self.neutral is not None and all(side * (end - self.neutral) > 0 for end in values)
        return "beyond" if clear else "unsettled"


def overall(checks: Iterable[Check]) -> Result:
    """The result of a list of checks, by the rule of `combined`."""
    return combined((check.result for check in checks), _RESULTS)


def combined(results: Iterable[Name], names: Mapping[Result, Name]) -> Name:
    """The result of a whole from those of its parts, all under a judgement's `names` for them.

    One part that is beyond decides. To be within, there must be parts, and all must be.
    """
    found = {*results}
    if names["beyond"] in found:
        return names["beyond"]
    return names["within" if found == {names["within"]} else "unsettled"]


def alarms(*checks: Check) -> list[Check]:
    """The checks whose estimate is past a limit.

    This is for figures that are too noisy ever to be shown within their limits, such as the least
    of nine. They can stop a pass, and never count towards one.
    """
    return [check for check in checks if check.side_of(check.estimate)]


def with_needed(check: Check, narrowing: Callable[[float], float] = math.sqrt) -> Check:
    """The check with `needed` set to the sample size that would settle it.

    The truth is taken to be `neutral` if the interval allows that, and otherwise the estimate.
    `narrowing` says how many times narrower the interval gets with so many times the sample.
    """
    estimate, ends = check.estimate, check.ci95
    if check.result != "unsettled" or estimate is None or ends is None or not check.sample:
        return check
    truth, neutral = estimate, None if check.neutral in (check.low, check.high) else check.neutral
    if neutral is not None and ends[0] <= neutral <= ends[1]:
        truth = neutral

    def settles(sample: int) -> bool:
        scale = _ALLOWANCE / narrowing(sample / check.sample)
        low, high = (truth + (end - estimate) * scale for end in ends)
        return replace(check, estimate=truth, ci95=(low, high)).result != "unsettled"

    least = bisect_left(range(_LARGEST_SAMPLE), True, lo=check.sample + 1, key=settles)
    # It is rounded up to two significant digits.
    step = 10 ** max(len(str(least)) - 2, 0)
    return replace(check, needed=math.ceil(least / step) * step)


def needed_by(checks: Sequence[Check]) -> int | None:
    """The sample that would settle an unsettled judgement, or None if none would."""
    if overall(checks) != "unsettled":
        return None
    needs = [check.needed or 0 for check in checks if check.result == "unsettled"]
    return max(needs) if needs and all(needs) else None
