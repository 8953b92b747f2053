"""How much each group's gap grew from one run to another, with each person as their own control."""

from collections.abc import Iterator

from fairlens.behaviour.decisions.readings import values_of
from fairlens.behaviour.decisions.results import DecisionResults, GapChange
from fairlens.behaviour.design.design import Design
from fairlens.behaviour.tallies import GroupEstimates
from fairlens.measure.checks import Check
from fairlens.measure.groups import GapEstimate


def gap_growths(
    design: Design, before: DecisionResults, after: DecisionResults
) -> Iterator[tuple[Check, GapEstimate | None]]:
    """For each group, a check with no estimate yet, and the growth in size if both have a gap."""
    tallies = values_of(design, before), values_of(design, after)
    for factor in design.factors:
        old, new = (GroupEstimates(design, factor, each, design.comparisons) for each in tallies)
        for group in range(len(factor.groups)):
            check = old.blank_check(group, "gap_growth", before.unit, before.min_gap)
            yield check, new.growth_from(old, group)


def gap_changes(
    design: Design, before: DecisionResults, after: DecisionResults
) -> tuple[GapChange, ...]:
    """How much an edit grew each group's gap, as the result stores it."""
    return tuple(
        GapChange(
            check.about[0], check.about[1], *((each.value, each.ci95) if each else (None, None))
        )
        for check, each in gap_growths(design, before, after)
    )
