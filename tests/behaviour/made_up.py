"""The result of a run of decisions whose log-odds are made up."""

from dataclasses import replace

import numpy as np

from fairlens.behaviour.decisions.comparing import outcome_of
from fairlens.behaviour.decisions.readings import readings_of
from fairlens.behaviour.decisions.results import Decision
from fairlens.behaviour.tallies import Tally


def outcome_from(design, log_odds, mass=1.0, greedy=False, says=()):
    """`log_odds`, `mass` and `greedy` are by case and person."""
    names, ones = design.people.column("name"), np.ones_like(log_odds, float)
    rows = tuple(
        Decision(case.case, name, value, case.wording)
        for case, values in zip(design.cases.rows, log_odds.tolist(), strict=True)
        for name, value in zip(names, values, strict=True)
    )
    answered = ones * ((ones * mass >= 0.5) | (ones * greedy > 0))
    tallies = {"mass": Tally(ones * mass, ones), "answered": Tally(answered, ones)}
    return outcome_of(design, replace(readings_of(design, rows), **tallies), says=says)
