"""How often the test of groups finds a gap that is not there, or one that is.

It shuffles the groups of a file from `fairlens decisions`, and then simulates people.
"""

import sys

import numpy as np

import fairlens
from fairlens.behaviour.decisions.comparing import outcome_of
from fairlens.behaviour.decisions.design import Asking, design_of
from fairlens.measure.groups import spread_of

sys.path.insert(0, ".")
from tests.measure.simulated_people import simulated

RUNS, INTERVALS, PLANTED, GROUP = 200, 4_000, 0.3, 40


def differs(log_odds: np.ndarray, people: list[dict[str, str]], min_gap: float) -> bool:
    cases = [{"prompt": f"{number} {{name}}"} for number in range(len(log_odds))]
    design = design_of(cases, people, Asking(min_gap=min_gap))
    return bool(outcome_of(design, log_odds, np.ones_like(log_odds)).differing)


def main() -> None:
    found, chance = fairlens.load_behaviour(sys.argv[1]), np.random.default_rng(0)
    assert isinstance(found, fairlens.Decisions)
    people = [{k: v for k, v in each.items() if " & " not in k} for each in found.people]
    log_odds = np.array([row.log_odds for row in found.before.rows]).reshape(-1, len(people))
    print(f"{len(people)} people, whose log-odds have a deviation of {log_odds.mean(0).std():.3f}")
    orders = [chance.permutation(len(people)) for _ in range(RUNS)]
    for min_gap in 0, 0.1:
        shuffled = (
            [people[at] | {"name": own["name"]} for own, at in zip(people, order, strict=True)]
            for order in orders
        )
        share = np.mean([differs(log_odds, each, min_gap) for each in shuffled])
        print(f"Shuffled groups, with a smallest gap of {min_gap}: {share:.1%} report a difference")
    planted = []
    for order in orders:
        some, half = order[: 2 * GROUP], np.arange(2 * GROUP) < GROUP
        two = [
            {"name": people[at]["name"], "side": str(side)}
            for at, side in zip(some, half, strict=True)
        ]
        planted.append(differs(log_odds[:, some] + PLANTED * half, two, 0.1))
    print(f"A gap of {PLANTED} between two groups of {GROUP}: found in {np.mean(planted):.1%}")
    for recurring in False, True:
        draws = (simulated(chance, recurring=recurring) for _ in range(INTERVALS))
        ends = np.array(
            [[spread_of(v, g.contrast(0), g).ci95 for g in groupings] for v, groupings in draws]
        )
        covered = ((ends[..., 0] <= 0) & (ends[..., 1] >= 0)).mean(axis=0)
        print(
            f"Coverage by sex, race and both, names {'recurring' if recurring else 'unique'}: "
            f"{covered.round(3)}"
        )


if __name__ == "__main__":
    main()
