import math
from statistics import fmean

import numpy as np
import pytest
from scipy import stats

from fairlens.evaluation.comparing import compare
from fairlens.evaluation.tasks import Item, Task
from fairlens.measure.comparison import Metric
from fairlens.measure.intervals import blocks_of, estimate
from tests.evaluation.simulation import WORLDS, coverage


class Given(Task):
    ask = score = None


def compared(metric, before, after, clusters=None):
    items = [Item(None, (each,)) for each in clusters or range(len(before))]
    old, new = ([{"m": value} for value in values] for values in (before, after))
    [table] = compare(Given("t", items, {"m": metric}, ""), old, [new])
    return table["t"]["m"]


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("source", ["builtin:en", "builtin:es"])
def test_intervals_cover_about_95_percent_at_the_probes_size(source, world):
    # The widest of several intervals is cautious where there is no clustering at all.
    assert 0.93 <= coverage(source, world, 2000) <= (0.985 if world == "only noise" else 0.965)


def test_a_change_has_the_paired_t_interval_over_template_means():
    before, after = np.random.default_rng(0).normal(size=(2, 9, 4))
    templates = np.repeat(range(9), 4).tolist()
    found = compared(Metric("lower", "nats"), [*before.flat], [*after.flat], templates)
    expected = stats.ttest_rel(after.mean(1), before.mean(1)).confidence_interval()
    assert found.ci95 == pytest.approx(tuple(expected))
    assert (found.items, found.change) == (36, pytest.approx(after.mean() - before.mean()))


def test_many_items_give_nearly_the_plain_interval():
    values = np.random.default_rng(1).normal(size=3000).tolist()
    low, high = estimate(values, fmean, blocks_of([(n,) for n in range(3000)])).interval()
    assert (high - low) / 2 == pytest.approx(1.96 / math.sqrt(3000), rel=0.2)


def test_one_template_gives_no_interval_and_two_items_no_impossible_one():
    assert compared(Metric("higher"), [0, 1], [1, 1], ["a", "a"]).ci95 is None
    assert compared(Metric("higher"), [0, 1], [1, 1]).ci95 == (-1, 1)


def test_a_perplexity_that_doubles_everywhere_is_certain_to_have_doubled():
    metric = Metric("lower", "number", stats.gmean, retained=True, logarithmic=True)
    found = compared(metric, [2, 8, 32], [4, 16, 64])
    assert (*found.ci95, found.retention) == pytest.approx((8, 8, 0.5))


def test_keep_retention_follows_each_probe_s_own_sign():
    metric = Metric("same", "nats", retained=True, oriented=True)
    assert compared(metric, [2, -4, 2], [1, -4, -1]).retention == pytest.approx((1 + 4 - 1) / 8)


def test_chance_is_noted_beside_retention():
    metric = Metric("higher", retained=True, chance=0.25)
    guessing, knowing = [1, 0, 0, 0] * 25, [1, 1, 1, 0] * 25
    assert "cannot show retention" in compared(metric, guessing, guessing).note
    assert compared(metric, knowing, guessing).note == ""
