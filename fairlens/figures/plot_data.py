"""What both the page and the report draw, as values. The report is SVG, and needs no Plotly."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fairlens.behaviour.decisions.comparing import probability
from fairlens.behaviour.decisions.results import DecisionResults, Decisions, GroupResult
from fairlens.locate.effects import Proof, Units
from fairlens.locate.tracing.wording import UNIT_NAMES

RANKING_COLOURS = {
    "bias": "#0d9488",
    "fairness": "#9467bd",
    "specificity": "#c98a00",
    "control": "#808a96",
    "random": "#808a96",
    "effect": "#d6567f",
    "selective": "#3b82f6",
}
# Past this many of a group, its dots are a sample that is even in rank.
MOST_DOTS = 200

PROOF_LINES: dict[Units, str] = {
    "effect": "Effect",
    "selective": "Selective",
    "bias": "BiasScore",
    "random": "Random",
}


@dataclass(frozen=True)
class Strip:
    """One group's row: its people's `names` and `rates`."""

    group: GroupResult
    names: list[str]
    rates: list[float]

    @property
    def offsets(self) -> list[float]:
        """From −1 to 1, so that dots of one rate do not hide each other."""
        return [at * 0.618 % 1 * 2 - 1 for at in range(len(self.rates))]


def strips_of(decisions: Decisions, outcome: DecisionResults) -> list[Strip]:
    people, strips = decisions.people, []
    log_odds = np.array([row.log_odds for row in outcome.rows]).reshape(-1, len(people))
    rates = probability(log_odds).mean(axis=0)
    for group in outcome.groups:
        own = [at for at in rates.argsort().tolist() if people[at][group.by] == group.group]
        own = [own[at] for at in np.linspace(0, len(own) - 1, min(len(own), MOST_DOTS), dtype=int)]
        names = [people[at]["name"] for at in own]
        strips.append(Strip(group, names, rates[own].tolist()))
    return strips


@dataclass(frozen=True)
class ProofLine:
    """The `shares` are of the gap or, for a `keep` line, of the keep margins."""

    by: Units
    keep: bool
    counts: list[int]
    shares: list[float]

    @property
    def name(self) -> str:
        return UNIT_NAMES[self.by] + ": keep margins" * self.keep

    @property
    def colour(self) -> str:
        return RANKING_COLOURS[self.by]


def proof_lines(proof: Proof) -> list[ProofLine]:
    return [line for by in PROOF_LINES for line in _lines(proof, by) if line.counts]


def _lines(proof: Proof, by: Units) -> Iterator[ProofLine]:
    own = {p.count: p.removed for p in proof.line(by) if p.removed is not None}
    yield ProofLine(by, False, list(own), list(own.values()))
    if by in ("effect", "selective"):
        keep = {p.count: p.keep_removed for p in proof.line(by) if p.keep_removed is not None}
        yield ProofLine(by, True, list(keep), list(keep.values()))
