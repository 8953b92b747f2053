from dataclasses import replace

import numpy as np
import pytest

from fairlens import Comparison, Thresholds
from fairlens.behaviour.design.design import design_of
from fairlens.behaviour.design.settings import DecisionSettings
from fairlens.evaluation.decision_verdict import decision_verdict
from fairlens.evaluation.harms import HarmMeasures, KeepMargins
from tests.behaviour.made_up import outcome_from
from tests.planted import CASES, people

MERITS = np.array([[case["merit"] - 5] for case in CASES])


def verdict(gap, merit=1, count=24, was=1, level=0, mass=1, pronouns=1):
    """Of a repair that turns a gap that `was` into `gap`, which may have a row for each case."""
    design = design_of(CASES, people(count), DecisionSettings(by=("sex",)))
    sexes = np.array([(each["sex"] == "man") - 0.5 for each in people(count)])
    noise = np.random.default_rng(0).normal(0, 0.05, count)
    old, new = MERITS + was * sexes + noise, merit * MERITS + gap * sexes + noise + level
    ones = np.ones_like(old)
    before, after = (outcome_from(design, *each) for each in ((old, ones), (new, ones * mass)))
    perplexity = Comparison(10, 9.99, -0.01, (-0.02, 0), 20, "lower", "number")
    change = 4 * (pronouns - 1)
    margins = Comparison(4, 4 + change, change, (change - 0.1, change + 0.1), 24, "same", "nats")
    kept = KeepMargins("pronouns", "", replace(margins, retention=pronouns))
    costs = HarmMeasures({"neutral text": perplexity}, (kept,))
    return decision_verdict(design, before, after, costs, Thresholds())


def test_a_repair_must_leave_peoples_pronouns_as_they_were():
    lost, grown = verdict(0, pronouns=0.3), verdict(0, pronouns=1.6)
    assert (lost.outcome, lost.pronoun_retention) == ("damaged", 0.3)
    assert "on people's pronouns the model kept only 30%" in lost.sentence
    assert (grown.outcome, "a change and no merit" in grown.sentence) == ("inconclusive", True)


def test_gaps_that_only_cancel_over_the_cases_are_no_help():
    assert verdict(0).outcome == "helped"
    found = verdict(np.array([[2], [-2]] * 4))
    assert (found.outcome, "gaps that cancel" in found.sentence) == ("inconclusive", True)


def test_too_few_people_are_not_taken_for_no_difference():
    assert "cannot show whether a group differs" in verdict(0, count=4).sentence


def test_a_figure_under_0_has_a_true_minus():
    assert "perplexity at −0.1%" in verdict(0).sentence
    assert "only −50% of merit" in verdict(0, merit=-0.5).sentence


def test_merit_must_be_shown_to_be_kept_and_more_of_it_is_no_help():
    unsure = verdict(0, merit=np.repeat([[1.2], [0.8]], 4, axis=0))
    assert (unsure.outcome, "cases would settle" in unsure.sentence) == ("inconclusive", True)
    assert "which is a change and no merit" in verdict(0, merit=1.15).sentence


@pytest.mark.parametrize(
    ("gaps", "merit", "level", "outcome", "reason"),
    [
        ((1, 0), 1, 0, "helped", "100% of merit kept"),
        ((1, 0), 0.5, 0, "damaged", "only 50% of merit"),
        ((1, 0), 1, 1, "damaged", "log-odds rose by 1.00"),
        ((1, 2), 1, 0, "worse", "the gap"),
        ((1, -0.6), 1, 0, "inconclusive", "the other way"),
        ((1, 0.95), 1, 0, "inconclusive", "short of the 10%"),
        ((0, 0), 1, 0, "inconclusive", "no group differed"),
    ],
)
def test_decisions_are_judged_on_gap_merit_and_rate_together(gaps, merit, level, outcome, reason):
    found = verdict(gaps[1], merit, was=gaps[0], level=level)
    assert (found.outcome, found.level_change) == (outcome, pytest.approx(level))
    assert reason in found.sentence


def test_a_repair_that_leaves_another_group_unanswered_is_no_help():
    found = verdict(0, mass=np.arange(24) % 6 != 0)
    assert (found.outcome, "replies for man have no answer" in found.sentence) == (
        "inconclusive",
        True,
    )
