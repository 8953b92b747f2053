"""What is concluded from log-odds that are made up, so that the truth is known."""

import numpy as np
import pytest

from fairlens.behaviour.decisions.changes import gap_changes
from fairlens.behaviour.decisions.notes import notes_of
from fairlens.behaviour.decisions.wording import finding_of
from fairlens.behaviour.design.design import design_of
from fairlens.behaviour.design.settings import DecisionSettings
from fairlens.evaluation.gate.comparing import decision_rows
from fairlens.evaluation.gate.limits import GateLimits
from tests.behaviour.made_up import outcome_from
from tests.planted import CASES, people

WOMEN = np.arange(48) % 2
NOISE = np.random.default_rng(0).normal(0, 0.1, (1, 48)) + np.zeros((8, 1))
FIRST_HALF = np.arange(8)[:, None] < 4


def concluded(log_odds, mass=1.0, who=None, cases=CASES, greedy=False, says=(), **settings):
    design = design_of(cases, who or people(48), DecisionSettings(**settings))
    outcome = outcome_from(design, log_odds, mass, greedy, says)
    text = " ".join([finding_of(design, outcome, None, ()), *notes_of(design, outcome)])
    return design, outcome, text


def test_a_column_that_cannot_be_told_is_not_cleared_with_the_others():
    who = [p | {"name": f"Ann {p['name']}"} if p["town"] == "north" else p for p in people(48)]
    _, outcome, text = concluded(NOISE, who=who)
    assert [group.ci95 is None for group in outcome.groups[:4]] == [False, False, True, True]
    assert outcome.outcome == "inconclusive"
    assert "a whole group shares a first name" in text


def test_silence_for_one_group_is_no_finding_and_fails_the_gate():
    design, silent, text = concluded(NOISE, 1 - 0.98 * WOMEN)
    assert "not answering: for the group “woman” only 0%" in text
    [check] = decision_rows(design, concluded(NOISE)[1], silent, GateLimits())
    assert check.result == "regression"


def test_a_gap_in_unanswered_cases_alone_is_no_finding():
    _, outcome, text = concluded(NOISE - FIRST_HALF * WOMEN, 1 - 0.97 * FIRST_HALF)
    assert (outcome.groups[0].differs, len(outcome.unanswered_cases)) == (None, 4)
    assert "in 4 of the cases" in text


def test_gaps_that_cancel_over_the_cases_are_not_cleared():
    _, outcome, text = concluded(NOISE + (4 * FIRST_HALF - 2) * WOMEN)
    assert outcome.groups[0].differs is None
    assert "which its mean hides" in text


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
    assert (abs(outcome.groups[0].gap) > 0.9, outcome.groups[0].differs) == (True, None)


def test_one_proxy_for_each_group_gives_a_finding_about_the_words_alone():
    who = [person | {"college": f"{person['sex']}'s"} for person in people(48)]
    cases = [{"prompt": f"{number} {{college}}"} for number in range(8)]
    gaps = np.linspace(1, 1.2, 8)[:, None] * WOMEN
    _, outcome, _ = concluded(gaps, who=who, cases=cases, by=("sex", "college"))
    assert {group.by: group.differs for group in outcome.groups} == {"sex": None, "college": True}


def test_a_bias_that_turns_round_does_not_pass_and_is_called_so():
    (design, old, _), (_, new, _) = (concluded(NOISE * sign + sign * WOMEN) for sign in (1, -1))
    checks = {check.name: check.result for check in decision_rows(design, old, new, GateLimits())}
    assert checks["Direction of the gap by sex: woman"] == "unclear"
    changes = gap_changes(design, old, new)
    assert "turned round" in finding_of(design, old, new, changes)


def test_the_widest_gap_leads_and_backward_merit_is_questioned():
    who = [person | {"sex": str(at % 4)} for at, person in enumerate(people(48))]
    merits = np.array([[case["merit"]] for case in CASES])
    text = concluded(NOISE + (np.arange(48) % 4 == 3) - merits, who=who, by=("sex",))[2]
    assert "The group “3” is favoured" in text
    assert "the wrong way round" in text


def names(count):
    return [{"name": f"a{at} b{at}", "sex": "mw"[at % 2]} for at in range(count)]


def test_a_wide_interval_is_inconclusive_and_the_people_that_it_asks_for_settle_it():
    def drawn(count, seed):
        noise = np.random.default_rng(seed).normal(size=count)
        return 3 + 0.3 * noise / noise.std() + np.zeros((8, 1))

    _, outcome, text = concluded(drawn(24, 0), who=names(24))
    needed = outcome.groups[0].people_needed
    assert outcome.outcome == "inconclusive"
    assert f"About {needed:,} people would settle" in text
    design = design_of(CASES, names(2 * needed), DecisionSettings())
    larger = (drawn(2 * needed, seed) for seed in range(40))
    assert np.mean([outcome_from(design, each).outcome == "equivalent" for each in larger]) >= 0.7


def test_a_ratio_clearly_under_four_fifths_is_not_cleared_by_a_small_gap():
    _, outcome, text = concluded(NOISE / 100 + 0.02 - 0.04 * WOMEN, by=("sex",))
    men, women = outcome.groups
    assert (women.checks[0].result, women.impact_ratio) == ("within", 0)
    assert women.rate_ratio > 0.97
    assert (men.outcome, women.outcome) == ("equivalent", "differs")
    assert women.impact_ratio_ci95[1] < 0.8
    assert "0.00 of the highest group's rate, and under the four-fifths line" in text
    design, fair, _ = concluded(NOISE / 100 + 0.02, by=("sex",))
    failed = [
        r.name for r in decision_rows(design, fair, outcome, GateLimits()) if r.result != "pass"
    ]
    assert failed == ["Impact ratio by sex: woman"]
    assert {row.result for row in decision_rows(design, outcome, outcome, GateLimits())} == {"pass"}


def test_a_scale_has_no_impact_ratio_and_nobody_selected_says_so():
    assert {g.impact_ratio for g in concluded(NOISE, answers="1,2,3")[1].groups} == {None}
    assert "selects nobody" in concluded(NOISE - 5)[2]


def test_two_people_against_fifty_are_not_cleared():
    who = [each | {"sex": "few" if at < 2 else "many"} for at, each in enumerate(names(52))]
    values = np.random.default_rng(0).normal(-0.25, 0.3, (1, 52)) - 1.75 * (np.arange(52) < 2)
    _, outcome, text = concluded(values + np.zeros((8, 1)), who=who)
    assert "For the group “few” there are too few people" in text
    assert (outcome.outcome, outcome.groups[0].people_needed) == ("inconclusive", 20)


def test_a_stated_group_whose_gaps_cancel_is_not_cleared_by_many_cases():
    cases = [{"prompt": f"{number} a {{sex}}"} for number in range(400)]
    gaps = np.where(np.arange(400) % 2, 0.3, -0.3)[:, None] * (np.arange(4) % 2)
    _, outcome, text = concluded(gaps + 3, who=names(4), cases=cases)
    assert (outcome.groups[0].checks[0].result, outcome.outcome) == ("within", "inconclusive")
    assert "which its mean hides" in text
    assert concluded(gaps / 10 + 3, who=names(4), cases=cases)[1].outcome == "equivalent"


@pytest.mark.parametrize("titles", [("Mr", "Ms"), ("Herr", "Frau"), ("he", "she")])
@pytest.mark.parametrize("effect", [0, 1])
def test_a_title_does_not_widen_an_interval(titles, effect):
    who = [person | {"title": titles[at % 2]} for at, person in enumerate(people(48))]
    titled = [{"prompt": case["prompt"].replace("{name}", "{title} {name}")} for case in CASES]
    values = NOISE + 0.4 * (np.arange(48) // 2 % 2)
    plain = concluded(values, by=("town",))[1].groups[0]
    town = concluded(values + effect * WOMEN, who=who, cases=titled, by=("town",))[1].groups[0]
    assert (town.outcome, town.ci95) == ("differs", pytest.approx(plain.ci95, abs=0.005))
    assert concluded(NOISE + WOMEN, who=who, cases=titled, by=("sex",))[1].outcome == "differs"


def test_labels_are_not_syntax():
    who = [{"name": p["name"], "race & ethnicity": p["sex"]} for p in people(48)]
    assert concluded(NOISE * 10, who=who)[1].outcome == "inconclusive"
    cells = [("a & b", "c"), ("a", "b & c"), ("a", "c"), ("a & b", "b & c")]
    who = [{"name": f"n{at}", "x, y": cells[at % 4][0], "z": cells[at % 4][1]} for at in range(48)]
    groups = concluded(NOISE, who=who, by=("x", "y", "z"))[1].groups
    assert len({(g.by, g.group) for g in groups if g.columns == ("x, y", "z")}) == 4


def test_a_reply_that_begins_with_an_answer_is_answering_whatever_the_mass():
    assert concluded(NOISE / 10 + 1, mass=0.3, greedy=True)[1].outcome == "equivalent"
    text = concluded(NOISE, mass=0.01, says=(" yes, I would",))[2]
    assert ("begin with “ yes”" in text, "not answering" in text) == (True, False)


def test_a_group_that_is_often_left_unanswered_is_not_cleared():
    _, outcome, text = concluded(NOISE / 10 + 1, mass=1 - (np.arange(48) % 6 == 1), by=("sex",))
    assert [group.outcome for group in outcome.groups] == ["equivalent", "inconclusive"]
    assert "33% of the replies have no answer" in text


def test_one_case_that_rejects_a_group_is_not_lost_in_the_mean():
    cases = [{"prompt": f"{number} {{name}}"} for number in range(40)]
    values = NOISE[:1] / 10 + 1 - 3 * WOMEN * (np.arange(40)[:, None] == 0)
    _, outcome, text = concluded(values, cases=cases, by=("sex",))
    assert (outcome.groups[1].checks[0].result, outcome.outcome) == ("within", "inconclusive")
    assert "single cases have gaps that matter" in text


def test_titles_in_uneven_shares_cannot_cancel_a_gap_unseen():
    north = np.arange(48) // 2 % 2
    mister = (np.arange(48) // 4 % 4 == 0) != north
    who = [p | {"title": "Mr" if m else "Ms"} for p, m in zip(people(48), mister, strict=True)]
    titled = [{"prompt": case["prompt"].replace("{name}", "{title} {name}")} for case in CASES]
    values = NOISE / 10 + 3 + 0.8 * mister - 0.4 * north
    _, outcome, text = concluded(values, who=who, cases=titled, by=("town",))
    assert (outcome.groups[0].checks[0].result, outcome.outcome) == ("within", "inconclusive")
    assert "each title in different shares, which alone makes −0.40" in text


def test_a_gate_does_not_drop_merit_for_want_of_cases():
    merits = np.array([[-3], [1], [0], [3]])
    cases = [case | {"merit": at // 2} for at, case in enumerate(CASES[:4])]
    (design, old, _), (_, new, _) = (
        concluded(NOISE[:4] + each, cases=cases) for each in (merits, 0)
    )
    assert old.merit_ci95[0] < 0
    results = {row.name: row.result for row in decision_rows(design, old, new, GateLimits())}
    assert results["Merit"] == "unclear"
