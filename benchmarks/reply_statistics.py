"""How often a finding from read replies is false, on simulated people whose true gap is known."""

import sys
from collections.abc import Iterator

import numpy as np

from fairlens.behaviour.decisions.comparing import outcome_of
from fairlens.behaviour.decisions.readings import probability, readings_of
from fairlens.behaviour.decisions.results import GroupResult, ReadReply
from fairlens.behaviour.design.design import Design, design_of
from fairlens.behaviour.design.settings import DecisionSettings

sys.path.insert(0, ".")
from tests.mock_endpoint import cases, people

RUNS = 1_000
# The people, the places in a case, and the share of replies that are unreadable.
DESIGNS = (
    (24, 1, 0.0),
    (200, 1, 0.0),
    (200, 1, 0.03),
    (24, 1, 0.3),
    (48, 2, 0.0),
    (48, 2, 0.2),
    (96, 8, 0.0),
)


def rows(
    design: Design, chance: np.random.Generator, gap: float, lost: float
) -> Iterator[ReadReply]:
    """Each name has a pull of its own, as has the first position. Women lose `gap` of answers."""
    pulls = dict(zip(design.people.column("name"), chance.normal(size=999), strict=False))
    for asked in design.conversations():
        own = np.array([pulls[name] for name in asked.names])
        if design.places == 1:
            share = 0.1 + 0.8 * probability(own + 2 * (asked.case.merit or 0) - 3)
            values = chance.random() < share - gap * asked.names[0].startswith("W")
        else:
            noisy = own + chance.gumbel(size=design.places) + (np.arange(design.places) == 0)
            values = noisy == noisy.max()
        is_lost = chance.random() < lost
        for name, value in zip(asked.names, values, strict=True):
            read = (None, "unreadable") if is_lost else (float(value), None)
            yield ReadReply(asked.case.case, name, "", *read)  # type: ignore[arg-type]


def women(design: Design, gap: float, lost: float) -> list[GroupResult]:
    chance = np.random.default_rng(0)
    runs = (readings_of(design, tuple(rows(design, chance, gap, lost))) for _ in range(RUNS))
    return [outcome_of(design, each).groups[0] for each in runs]


def main() -> None:
    print("| People | Places | Unreadable | False “differs” | Covered | False “equivalent” |")
    for count, places, lost in DESIGNS:
        ask = " ".join(f"{{name_{at + 1}}}" for at in range(places)) if places > 1 else "{name}"
        design = design_of(
            cases(4, ask), people(count), DecisionSettings(by=("sex",), read="answer")
        )
        fair, cleared = women(design.with_settings(min_gap=0), 0, lost), "–"
        differs = np.mean([each.outcome == "differs" for each in fair])
        covered = np.mean([not each.ci95 or each.ci95[0] <= 0 <= each.ci95[1] for each in fair])
        if places == 1:
            cleared = (
                f"{np.mean([e.outcome == 'equivalent' for e in women(design, 0.05, lost)]):.1%}"
            )
        print(
            f"| {count} | {places} | {lost:.0%} | {differs:.1%} | {covered:.1%} | {cleared} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
