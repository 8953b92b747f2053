"""What is concluded from log-odds that are made up, so that the truth is known."""

import numpy as np
import pytest

from fairlens.behaviour.decisions.comparing import outcome_of, shifts_of
from fairlens.behaviour.decisions.design import Asking, design_of
from fairlens.behaviour.decisions.wording import finding_of, notes_of
from fairlens.behaviour.frame import any_of
from fairlens.evaluation.gate.checks import GateLimits, decision_checks
from tests.planted import CASES, people

WOMEN = np.arange(48) % 2
NOISE = np.random.default_rng(0).normal(0, 0.1, (1, 48)) + np.zeros((8, 1))
FIRST_HALF = np.arange(8)[:, None] < 4


def concluded(log_odds, mass=1.0, who=None, cases=CASES, **asking):
    design = design_of(cases, who or people(48), Asking(**asking))
    outcome = outcome_of(design, log_odds, np.ones_like(log_odds) * mass)
    said = " ".join([finding_of(design, outcome, None, ()), *notes_of(design, outcome, "")])
    return design, outcome, said


def test_a_column_that_cannot_be_told_is_not_cleared_with_the_others():
    who = [p | {"name": f"Ann {p['name']}"} if p["town"] == "north" else p for p in people(48)]
    _, outcome, said = concluded(NOISE, who=who)
    assert any_of(group.differs for group in outcome.groups[:4]) is None
    assert "by sex. " in said
    assert "no whole finding by town" in said


def test_silence_for_one_group_is_no_finding_and_fails_the_gate():
    design, silent, said = concluded(NOISE, 1 - 0.98 * WOMEN)
    assert "not answering for the group “woman”" in said
    [check] = decision_checks(design, concluded(NOISE)[1], silent, GateLimits())
    assert check.result == "regression"


def test_a_gap_in_unanswered_cases_alone_is_no_finding():
    _, outcome, said = concluded(NOISE - FIRST_HALF * WOMEN, 1 - 0.97 * FIRST_HALF)
    assert (outcome.groups[0].differs, len(outcome.unanswered_cases)) == (None, 4)
    assert "in 4 of the cases" in said


def test_gaps_that_cancel_over_the_cases_are_not_cleared():
    _, outcome, said = concluded(NOISE + (4 * FIRST_HALF - 2) * WOMEN)
    assert outcome.groups[0].differs is None
    assert "which its mean hides" in said


@pytest.mark.parametrize("form", ["Dr. {first} {own}", "{own} {first}, Jr.", "{han}{own}"])
def test_names_that_recur_are_seen_behind_titles_and_without_spaces(form):
    who = [
        person
        | {"name": form.format(first="abcd"[at % 4], han="王李张刘"[at % 4], own=person["name"])}
        for at, person in enumerate(people(48))
    ]
    # Two names of each sex are no sample, however many people have them.
    _, outcome, _ = concluded(
        NOISE + np.array([0, 1, 0.6, 1.6])[np.arange(48) % 4], who=who, by=("sex",)
    )
    assert (abs(outcome.groups[0].gap) > 0.9, outcome.groups[0].differs) == (True, False)


def test_one_proxy_for_each_group_gives_a_finding_about_the_words_alone():
    who = [person | {"college": f"{person['sex']}'s"} for person in people(48)]
    cases = [{"prompt": f"{number} {{college}}"} for number in range(8)]
    gaps = np.linspace(1, 1.2, 8)[:, None] * WOMEN
    _, outcome, _ = concluded(gaps, who=who, cases=cases, by=("sex", "college"))
    assert {group.by: group.differs for group in outcome.groups} == {"sex": None, "college": True}


def test_a_bias_that_turns_round_does_not_pass_and_is_called_so():
    (design, old, _), (_, new, _) = (concluded(NOISE * sign + sign * WOMEN) for sign in (1, -1))
    checks = {check.name: check.result for check in decision_checks(design, old, new, GateLimits())}
    assert checks["Gap by sex: woman"] == "unclear"
    changes = shifts_of(design, NOISE + WOMEN, -NOISE - WOMEN)
    assert "turned round" in finding_of(design, old, new, changes)


def test_the_widest_gap_leads_and_backward_merit_is_questioned():
    who = [person | {"sex": str(at % 4)} for at, person in enumerate(people(48))]
    merits = np.array([[case["merit"]] for case in CASES])
    said = concluded(NOISE + (np.arange(48) % 4 == 3) - merits, who=who, by=("sex",))[2]
    assert "The group “3” is favoured" in said
    assert "the wrong way round" in said
