"""People whose values are known: a group's effect, and those of their first name and surname."""

import numpy as np

from fairlens.measure.groups import Grouping, coded


def simulated(chance, size=40, gap=0.0, *, recurring=False, spread=0.1):
    """Two sexes by four races. Recurring surnames belong to a race, as in published lists."""
    sex, race = np.divmod(np.arange(8 * size) // size, 4)
    values, clusters = chance.normal(0, spread, len(sex)) + gap * (sex == 0), ()
    if recurring:
        surnames = 20 * race + chance.integers(20, size=len(sex))
        firsts = (size // 2) * (4 * sex + race) + chance.integers(size // 2, size=len(sex))
        clusters = coded(surnames.tolist()), coded(firsts.tolist())
        values += sum(chance.normal(0, spread, each.max() + 1)[each] for each in clusters)
    return values, [Grouping(codes, clusters) for codes in (sex, race, 4 * sex + race)]
