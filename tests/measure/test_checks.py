from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairlens.evaluation.verdict import outcome_of
from fairlens.measure.checks import Check, alarms, needed_by, overall, with_needed

NUMBER, WIDTH = st.floats(-3, 3), st.floats(0, 2)
GAP = {"measure": "gap", "low": -0.1, "high": 0.1, "neutral": 0, "sample": 20}


@st.composite
def checks(draw):
    estimate, (low, high) = draw(NUMBER), sorted(draw(st.tuples(NUMBER, NUMBER)))
    return Check(
        measure="any",
        estimate=estimate,
        ci95=(estimate - draw(WIDTH), estimate + draw(WIDTH)),
        low=draw(st.sampled_from([low, None])),
        high=draw(st.sampled_from([high, None])),
        neutral=draw(st.sampled_from([(low + high) / 2, None])),
    )


def with_less_data(check, wider):
    yield replace(check, ci95=(check.ci95[0] - wider[0], check.ci95[1] + wider[1]))
    yield from (replace(check, ci95=each) for each in (None, (np.nan, check.ci95[1])))
    yield from (replace(check, estimate=each) for each in (None, np.nan))


@given(st.lists(checks(), min_size=2, max_size=4), st.tuples(WIDTH, WIDTH))
def test_less_data_or_a_missing_figure_never_makes_a_pass(listed, wider):
    for at, check in enumerate(listed):
        widened, *missing = with_less_data(check, wider)
        assert widened.result in (check.result, "unsettled")
        assert {each.result for each in missing} == {"unsettled"}
        for weaker in widened, *missing:
            changed = [*listed[:at], weaker, *listed[at + 1 :]]
            assert overall(changed) in (overall(listed), "unsettled")
            assert outcome_of(changed) != "helped" or outcome_of(listed) == "helped"


@pytest.mark.parametrize(
    ("estimate", "ends", "result"),
    [
        (0.05, (0.0, 0.1), "within"),
        (0.05, (0.01, 0.2), "unsettled"),
        (0.06, (-1.01, 1.13), "unsettled"),
        (0.2, (-0.1, 0.5), "unsettled"),
        (0.2, (0.01, 0.4), "beyond"),
        (-0.2, (-0.4, -0.01), "beyond"),
        (9, None, "unsettled"),
    ],
)
def test_a_result_follows_from_the_interval_and_the_limits(estimate, ends, result):
    assert Check(estimate=estimate, ci95=ends, **GAP).result == result


def test_no_checks_are_no_pass_and_an_alarm_is_never_within():
    listed = alarms(*(Check(estimate=each, ci95=(each, each), **GAP) for each in (0, 0.2)))
    assert (overall([]), [each.result for each in listed]) == ("unsettled", ["beyond"])


def test_the_sample_that_is_needed_follows_the_square_root():
    # The half width must fall from 0.2 to 0.1, with room for the estimate to move: 20 × 3.3².
    check = with_needed(Check(estimate=0, ci95=(-0.2, 0.2), **GAP))
    assert (check.needed, needed_by([check])) == (220, 220)
    assert needed_by([check, Check(measure="unanswered", estimate=0.5, high=0.05)]) is None
