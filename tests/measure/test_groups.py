import numpy as np
import pytest
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint
from statsmodels.stats.weightstats import CompareMeans

from fairlens.measure.groups import (
    ALPHA,
    Grouping,
    estimate_weighted_sum,
    mean_of,
    rate_of,
    ratio_of,
)
from tests.measure.simulated_people import DESIGNS, error_rates, gaps_of, simulated


def significant(values, groupings):
    return [[each.p <= ALPHA for each in tests] for tests in gaps_of(values, groupings)]


@pytest.mark.parametrize(("sizes", "equal"), [((20, 20), True), ((400, 40), True), ((3, 9), False)])
def test_intervals_are_welchs_and_never_narrower(sizes, equal):
    generator = np.random.default_rng(0)
    first, second = generator.normal(0.5, 1, sizes[0]), generator.normal(0, 2, sizes[1])
    [[found, _]] = gaps_of(np.r_[first, second], [Grouping(np.repeat([0, 1], sizes))])
    welch = CompareMeans.from_data(first, second).tconfint_diff(usevar="unequal")
    assert (found.ci95 == pytest.approx(welch, abs=1e-9)) == equal
    assert found.ci95[1] >= welch[1] - 1e-9


@pytest.mark.parametrize("selected", [(30, 90), (120, 150), (0, 40)])
def test_rates_and_ratios_have_about_statsmodels_intervals(selected):
    rates = [rate_of(mean_of(np.arange(200) < each), 200, 200) for each in selected]
    for rate, count in zip(rates, selected, strict=True):
        assert rate.ci95 == pytest.approx(proportion_confint(count, 200, method="wilson"), abs=2e-3)
    expected = confint_proportions_2indep(
        selected[0] or 1e-9, 200, selected[1], 200, compare="ratio", method="score"
    )
    assert ratio_of(*rates)[1] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("sizes", "spreads"), DESIGNS[::2])
def test_neither_kind_of_false_finding_is_common(sizes, spreads):
    # 7.5% is 2.5 standard errors over 5% at this many runs. The benchmark runs far more.
    assert max(error_rates(sizes, spreads, runs=500)) <= 0.075


@pytest.mark.parametrize("recurring", [False, True])
def test_with_no_true_gap_at_most_7_runs_in_100_find_any(recurring):
    generator = np.random.default_rng(1)
    runs = [significant(*simulated(generator, recurring=recurring)) for _ in range(200)]
    assert np.mean([any(map(any, run)) for run in runs]) <= 0.07


def test_surnames_that_belong_to_a_race_would_pass_for_it_without_clusters():
    generator = np.random.default_rng(1)
    runs = (simulated(generator, recurring=True) for _ in range(40))
    found = [any(significant(values, [Grouping(race.codes)])[0]) for values, (_, race, _) in runs]
    assert np.mean(found) > 0.2


def test_a_gap_of_three_tenths_is_found_with_40_people_a_group():
    generator = np.random.default_rng(2)
    runs = [significant(*simulated(generator, 10, 0.3, recurring=True)) for _ in range(50)]
    assert np.mean([run[0][0] for run in runs]) >= 0.9


def test_the_findable_gap_is_found_about_four_times_in_five():
    generator = np.random.default_rng(3)
    reach = [gaps_of(*simulated(generator, 10))[0][0].detectable for _ in range(20)]
    runs = [significant(*simulated(generator, 10, np.mean(reach))) for _ in range(150)]
    assert 0.7 < np.mean([run[0][0] for run in runs]) < 0.9


@pytest.mark.parametrize("recurring", [False, True])
def test_intervals_cover_about_95_times_in_100(recurring):
    generator, covered = np.random.default_rng(4), []
    for _ in range(1_200):
        values, groupings = simulated(generator, recurring=recurring)
        ends = (estimate_weighted_sum(values, each.contrast(0), each).ci95 for each in groupings)
        covered.append([low <= 0 <= high for low, high in ends])
    assert ((np.mean(covered, axis=0) >= 0.93) & (np.mean(covered, axis=0) <= 0.97)).all()


def test_too_few_people_or_one_surname_a_group_give_no_finding():
    values, halves = np.array([0, 0.01, 5, 5.01]), np.array([0, 0, 1, 1])
    [[few, _]] = gaps_of(values, [Grouping(halves)])
    assert (few.p > ALPHA, few.detectable) == (True, None)
    many = np.arange(40) // 20
    [[alike, _]] = gaps_of(many + np.arange(40) / 1e3, [Grouping(many, (many,))])
    assert (alike.p, alike.ci95, alike.detectable) == (1, None, None)
