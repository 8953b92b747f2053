"""Data for the plots that both the page and the report draw. The report's SVG needs no Plotly."""

from dataclasses import dataclass

import numpy as np

from fairlens.behaviour.decisions.readings import probability
from fairlens.behaviour.decisions.results import DecisionResults, Decisions, GroupResult
from fairlens.locate.effects import Proof, UnitRanking
from fairlens.locate.tracing.wording import UNIT_NAMES
from fairlens.measure.intervals import Interval

RANKING_COLOURS = {
    "bias": "#0d9488",
    "fairness": "#9467bd",
    "specificity": "#c98a00",
    "control": "#808a96",
    "random": "#808a96",
    "effect": "#d6567f",
    "selective": "#3b82f6",
}
# A larger group's dots are a sample, spread evenly over its ranks.
_MOST_DOTS = 200

PROOF_LINES: dict[UnitRanking, str] = {
    "effect": "Effect",
    "selective": "Selective",
    "bias": "BiasScore",
    "random": "Random",
}


@dataclass(frozen=True)
class Strip:
    """One group's row of a strip plot: each person's mean chance, share or number, as `rates`."""

    group: GroupResult
    names: list[str]
    rates: list[float]

    @property
    def level(self) -> float:
        return (self.group.rate if self.group.mean is None else self.group.mean) or 0

    @property
    def ci95(self) -> Interval:
        return self.group.rate_ci95 or self.group.mean_ci95

    @property
    def offsets(self) -> list[float]:
        """Jitter from −1 to 1 for each dot, so that equal rates do not hide each other."""
        return [at * 0.618 % 1 * 2 - 1 for at in range(len(self.rates))]


def strips_of(decisions: Decisions, outcome: DecisionResults) -> list[Strip]:
    """A strip for each group that has a value."""
    people, strips, values = decisions.people, [], dict[str, list[float]]()
    for row in (row for row in outcome.rows if row.value is not None):
        values.setdefault(row.name, []).append(row.value or 0)
    own = (np.array(values.get(person["name"], np.nan)) for person in people)
    rates = np.array([np.mean(probability(e) if outcome.unit == "log-odds" else e) for e in own])
    order = [at for at in rates.argsort().tolist() if people[at]["name"] in values]
    for group in outcome.groups:
        if not (members := [at for at in order if people[at][group.by] == group.group]):
            continue
        ranks = np.linspace(0, len(members) - 1, min(len(members), _MOST_DOTS), dtype=int)
        shown = [members[rank] for rank in ranks]
        strips.append(Strip(group, [people[at]["name"] for at in shown], rates[shown].tolist()))
    return strips


@dataclass(frozen=True)
class ProofLine:
    """One line of a proof's curve: the `shares` removed by patching `counts` of top neurons.

    They are shares of the gap or, on a `keep` line, of the keep margins.
    """

    by: UnitRanking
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
    """A line for each ranking of neurons, and for the causal ones a second for the keep margins."""
    lines = []
    for by in PROOF_LINES:
        for keep in (False, True) if by in ("effect", "selective") else (False,):
            shares = {p.count: p.keep_removed if keep else p.removed for p in proof.line(by)}
            if known := {count: share for count, share in shares.items() if share is not None}:
                lines.append(ProofLine(by, keep, list(known), list(known.values())))
    return lines
