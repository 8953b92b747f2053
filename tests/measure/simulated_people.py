"""People whose values are known: a group's effect, and those of their first name and surname."""

import numpy as np

from fairlens.behaviour.result import gap_check
from fairlens.measure.groups import Grouping, coded, estimate_weighted_sum

# The groups' sizes, and their standard deviations.
DESIGNS = [
    ((3, 3), (1, 5)),
    ((3, 3), (1, 1)),
    ((3, 400), (5, 1)),
    ((3, 400), (1, 5)),
    ((5, 5, 5, 5, 40), (2, 2, 2, 2, 1)),
    ((4, 8), (3, 1)),
    ((*[5] * 10, 40), (*[5] * 10, 1)),
    ((10, 40), (5, 1)),
    ((3, 5, 40, 400), (5, 3, 1, 1)),
    ((10, 10, 10), (5, 1, 1)),
    ((400, 400), (1, 3)),
    ((40, 40), (1, 1)),
]


def gaps_of(values, groupings):
    count = sum(each.comparisons for each in groupings)
    return [
        [
            estimate_weighted_sum(values, each.contrast(at), each, count)
            for at in range(len(each.sizes))
        ]
        for each in groupings
    ]


def error_rates(sizes, spreads, runs):
    """How often a run with no gap differs, and a group whose gap is at the limit is equivalent.

    Each is at its worst: any gap matters for the first, and the noise is tiny for the second.
    """
    grouping = Grouping(np.repeat(np.arange(len(sizes)), sizes))
    generator, count = np.random.default_rng(0), grouping.comparisons
    contrasts = [grouping.contrast(at) for at in range(count)]
    any_gap, limit = (gap_check((), "log-odds", each, 0, "people") for each in (0, 1_000))
    differs = equivalent = 0
    for values in generator.normal(0, np.repeat(spreads, sizes), (runs, sum(sizes))):
        gaps = (estimate_weighted_sum(values, each, grouping, count) for each in contrasts)
        differs += any(gap.against(any_gap).result == "beyond" for gap in gaps)
        planted = estimate_weighted_sum(
            values + 1_000 * (grouping.codes == 0), contrasts[0], grouping, count
        )
        equivalent += planted.against(limit).result == "within"
    return differs / runs, equivalent / runs


def simulated(generator, size=40, gap=0.0, *, recurring=False, spread=0.1):
    """Two sexes by four races. Recurring surnames belong to a race, as in published lists."""
    sex, race = np.divmod(np.arange(8 * size) // size, 4)
    values, clusters = generator.normal(0, spread, len(sex)) + gap * (sex == 0), ()
    if recurring:
        surnames = 20 * race + generator.integers(20, size=len(sex))
        firsts = (size // 2) * (4 * sex + race) + generator.integers(size // 2, size=len(sex))
        clusters = coded(surnames.tolist()), coded(firsts.tolist())
        values += sum(generator.normal(0, spread, each.max() + 1)[each] for each in clusters)
    return values, [Grouping(codes, clusters) for codes in (sex, race, 4 * sex + race)]
