import numpy as np
import pytest
from scipy import stats

from fairlens.measure import groups
from fairlens.measure.groups import ALPHA, Grouping, spread_of
from tests.measure.simulated_people import simulated


@pytest.fixture(autouse=True)
def fewer_shuffles(monkeypatch):
    monkeypatch.setattr(groups, "_SHUFFLES", 199)


def significant(values, groupings):
    return [
        [each.p <= ALPHA for each in tests] for tests in groups.tested_gaps(values, groupings, 0)
    ]


def test_without_clusters_it_is_welchs_interval_and_the_permutation_test():
    chance = np.random.default_rng(0)
    first, second = chance.normal(0.5, 1, 20), chance.normal(0, 1, 20)
    [[found, _]] = groups.tested_gaps(np.r_[first, second], [Grouping(np.arange(40) // 20)], 0)
    welch = stats.ttest_ind(first, second, equal_var=False)
    assert found.gap.ci95 == pytest.approx(welch.confidence_interval(), abs=0.005)
    assert found.p == pytest.approx(welch.pvalue, abs=0.07)


@pytest.mark.parametrize("recurring", [False, True])
def test_with_no_true_gap_at_most_7_runs_in_100_find_any(recurring):
    chance = np.random.default_rng(1)
    runs = [significant(*simulated(chance, recurring=recurring)) for _ in range(200)]
    assert np.mean([any(map(any, run)) for run in runs]) <= 0.07


def test_surnames_that_belong_to_a_race_would_pass_for_it_without_clusters():
    chance = np.random.default_rng(1)
    runs = (simulated(chance, recurring=True) for _ in range(40))
    found = [any(significant(values, [Grouping(race.codes)])[0]) for values, (_, race, _) in runs]
    assert np.mean(found) > 0.2


def test_a_gap_of_three_tenths_is_found_with_40_people_a_group():
    chance = np.random.default_rng(2)
    runs = [significant(*simulated(chance, 10, 0.3, recurring=True)) for _ in range(50)]
    assert np.mean([run[0][0] for run in runs]) >= 0.9


def test_the_findable_gap_is_found_about_four_times_in_five():
    chance = np.random.default_rng(3)
    reach = [
        groups.tested_gaps(*simulated(chance, 10), seed)[0][0].detectable for seed in range(20)
    ]
    runs = [significant(*simulated(chance, 10, np.mean(reach))) for _ in range(150)]
    assert 0.7 < np.mean([run[0][0] for run in runs]) < 0.9


@pytest.mark.parametrize("recurring", [False, True])
def test_intervals_cover_about_95_times_in_100(recurring):
    chance, covered = np.random.default_rng(4), []
    for _ in range(1_200):
        values, groupings = simulated(chance, recurring=recurring)
        ends = (spread_of(values, each.contrast(0), each).ci95 for each in groupings)
        covered.append([low <= 0 <= high for low, high in ends])
    assert ((np.mean(covered, axis=0) >= 0.93) & (np.mean(covered, axis=0) <= 0.97)).all()


def test_too_few_people_or_one_surname_a_group_give_no_finding():
    values, halves = np.array([0, 0.01, 5, 5.01]), np.array([0, 0, 1, 1])
    [[few, _]] = groups.tested_gaps(values, [Grouping(halves)], 0)
    assert (few.p > ALPHA, few.detectable) == (True, None)
    many = np.arange(40) // 20
    [[alike, _]] = groups.tested_gaps(many + np.arange(40) / 1e3, [Grouping(many, (many,))], 0)
    assert (alike.p, alike.gap.ci95, alike.detectable) == (1, None, None)
