"""The checks on two runs of the same decisions, which a repair's verdict and the gate both list."""

from dataclasses import replace

from fairlens.behaviour.decisions.comparing import growths_of, log_odds_of, merit_of
from fairlens.behaviour.decisions.design import Design
from fairlens.behaviour.decisions.results import DecisionResults, GroupResult
from fairlens.measure.checks import Check, alarms


def answering_check(before: DecisionResults, after: DecisionResults) -> Check:
    """1 if the model answers and 0 if not. That is a count, so its interval has no width."""
    answers = float(after.answering)
    exact = (answers, answers) if before.answering else None
    return Check(measure="answering", estimate=answers, ci95=exact, low=1, neutral=1)


def follows_merit(outcome: DecisionResults) -> bool:
    return bool(outcome.merit_ci95 and outcome.merit_ci95[0] > 0)


def merit_check(
    design: Design, before: DecisionResults, after: DecisionResults, least: float
) -> Check | None:
    """The share of merit's weight that is kept, if it had any that matters before."""
    loss = merit_of(design, log_odds_of(design, before) - log_odds_of(design, after))
    if not (
        loss
        and before.merit
        and (before.merit >= design.asking.min_gap > 0 or follows_merit(before))
    ):
        return None
    kept = replace(loss, value=1 - loss.value / before.merit, error=loss.error / before.merit)
    cases = sum(case.merit is not None for case in design.cases.rows)
    return kept.against(
        Check(
            measure="merit",
            about=("merit",),
            estimate=None,
            low=least,
            neutral=1,
            sample=cases,
            sample_unit="cases",
        )
    )


def growth_checks(
    design: Design, before: DecisionResults, after: DecisionResults, most: float
) -> list[Check]:
    """For each group, how much its gap grew in size. One that has no interval now has none here."""
    growths = growths_of(design, log_odds_of(design, before), log_odds_of(design, after))
    checks = (growth.against(replace(check, low=None, high=most)) for check, growth in growths)
    pairs = zip(checks, after.groups, strict=True)
    return [check if now.ci95 else replace(check, ci95=None) for check, now in pairs]


def withholding(was: GroupResult, now: GroupResult) -> list[Check]:
    """What the size of a group's gap does not show, if the change brought it or added to it."""
    turned = Check(
        measure="turned",
        about=(now.by, now.group),
        unit="log-odds",
        estimate=abs(now.gap) * (now.checks[0].result == "beyond" and was.gap * now.gap < 0),
        high=0,
    )
    found = alarms(turned)
    for check in now.checks[1:]:
        earlier, side = was.check(check.measure), check.side_of(check.estimate)
        if earlier is None:
            found.append(check)
        elif side * ((check.estimate or 0) - (earlier.estimate or 0)) > (check.high or 1e-9):
            neutral = None if check.neutral is None else earlier.estimate
            found.append(replace(check, neutral=neutral, needed=None))
    return found
