"""The checks that compare two runs of the same decisions, for a repair's verdict and the gate.

A group's *gap* is its mean decision less everybody else's. *Merit* is how strong a case is,
which decisions should keep following.
"""

from dataclasses import replace

from fairlens.behaviour.decisions.changes import gap_growths
from fairlens.behaviour.decisions.readings import NOT_THE_MODELS, values_of
from fairlens.behaviour.decisions.results import DecisionResults, GroupResult
from fairlens.behaviour.decisions.validity import merit_of
from fairlens.behaviour.design.design import Design
from fairlens.measure.checks import Check, alarms


def answering_check(before: DecisionResults, after: DecisionResults) -> Check:
    """Check that the model still answers. The value is exactly 1 or 0, with no uncertainty."""
    answers = float(after.answering)
    is_lost = not after.answering and not after.problems.keys().isdisjoint(NOT_THE_MODELS)
    exact = (answers, answers) if before.answering and not is_lost else None
    return Check(measure="answering", estimate=answers, ci95=exact, low=1, neutral=1)


def follows_merit(results: DecisionResults) -> bool:
    return bool(results.merit_ci95 and results.merit_ci95[0] > 0)


def blank_merit_check(subject: str, least: float, cases: int) -> Check:
    """Make a check, with no estimate yet, that at least that share of `subject` is retained."""
    check = Check(measure="merit", about=(subject,), estimate=None, low=least, neutral=1)
    return replace(check, sample=cases, sample_unit="cases")


def merit_check(
    design: Design, before: DecisionResults, after: DecisionResults, least: float
) -> Check | None:
    """Check the share of merit's effect that is retained. None if it had no effect that matters."""
    loss = merit_of(design, values_of(design, before), less=values_of(design, after))
    merit = before.merit
    if not (loss and merit and (merit >= before.min_gap > 0 or follows_merit(before))):
        return None
    retention = replace(loss, value=1 - loss.value / merit, error=loss.error / merit)
    cases = sum(case.merit is not None for case in design.cases.distinct)
    return retention.against(blank_merit_check("merit", least, cases))


def growth_checks(
    design: Design, before: DecisionResults, after: DecisionResults, most: float
) -> list[Check]:
    """Check how much each group's gap grew in size. With no interval after, a check has none."""
    blanks = ((replace(c, low=None, high=most), e) for c, e in gap_growths(design, before, after))
    checks = (growth.against(check) if growth else check for check, growth in blanks)
    pairs = zip(checks, after.groups, strict=True)
    return [check if group.ci95 else replace(check, ci95=None) for check, group in pairs]


def side_effect_checks(before: GroupResult, after: GroupResult) -> list[Check]:
    """List a group's problems that the size of its gap hides, if they are new or have grown.

    Those are a gap that changed sign, and the group's own further checks, such as its impact ratio.
    """
    has_turned = after.checks[0].result == "beyond" and (before.gap or 0) * (after.gap or 0) < 0
    # A gap that was next to nothing has only grown.
    has_turned &= before.size_of_gap > (after.checks[0].high or 0) / 10
    about, size = (after.by, after.group), after.size_of_gap * has_turned
    turned = Check(measure="turned", about=about, unit=after.checks[0].unit, estimate=size, high=0)
    checks = alarms(turned)
    for check in after.checks[1:]:
        earlier, side = before.check(check.measure), check.side_of(check.estimate)
        if earlier is None:
            checks.append(check)
        elif side * ((check.estimate or 0) - (earlier.estimate or 0)) > (check.high or 1e-9):
            neutral = None if check.neutral is None else earlier.estimate
            checks.append(replace(check, neutral=neutral, needed=None))
    return checks
