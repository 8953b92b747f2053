"""How often a finding about groups is false, and how often an interval holds the truth."""

import sys

import numpy as np

from fairlens.measure.groups import estimate_weighted_sum, mean_of, rate_of, ratio_of

sys.path.insert(0, ".")
from tests.measure.simulated_people import DESIGNS, error_rates, simulated

RUNS, INTERVALS, CASES = 20_000, 4_000, 8


def ratio_coverage(chance: np.random.Generator, sizes: tuple[int, int]) -> float:
    """People differ in their chances, which average 30% in one group and 60% in the other."""
    covered = 0
    for _ in range(INTERVALS):
        shares = (
            chance.binomial(CASES, chance.beta(3 * mean, 3 * (1 - mean), size)) / CASES
            for mean, size in zip((0.3, 0.6), sizes, strict=True)
        )
        _, ends = ratio_of(*(rate_of(mean_of(own), len(own), CASES * len(own)) for own in shares))
        covered += not ends or ends[0] <= 0.5 <= ends[1]
    return covered / INTERVALS


def main() -> None:
    print("| Sizes | Spreads | False “differs” | False “equivalent” |\n|---|---|---|---|")
    for sizes, spreads in DESIGNS:
        rates = (f"{each:.1%}" for each in error_rates(sizes, spreads, RUNS))
        print(f"| {sizes} | {spreads} | {' | '.join(rates)} |", flush=True)
    chance = np.random.default_rng(0)
    for recurring in False, True:
        draws = (simulated(chance, recurring=recurring) for _ in range(INTERVALS))
        ends = np.array(
            [
                [estimate_weighted_sum(v, g.contrast(0), g).ci95 for g in groupings]
                for v, groupings in draws
            ]
        )
        covered = ((ends[..., 0] <= 0) & (ends[..., 1] >= 0)).mean(axis=0)
        print(
            f"Coverage by sex, race and both, names {'recurring' if recurring else 'unique'}: "
            f"{covered.round(3)}"
        )
    for sizes in (3, 3), (5, 40), (40, 40), (400, 400):
        print(
            f"Coverage of an impact ratio, groups of {sizes}: {ratio_coverage(chance, sizes):.1%}"
        )


if __name__ == "__main__":
    main()
