"""Checks for what a group's mean gap can hide: single cases, and unevenly spread titles."""

from dataclasses import replace

import numpy as np

from fairlens.behaviour.decisions.results import OpposingCases
from fairlens.behaviour.tallies import GroupEstimates
from fairlens.measure.checks import Check, CheckUnit
from fairlens.measure.groups import ALPHA


def case_check(
    values: GroupEstimates, group: int, unit: CheckUnit, min_gap: float
) -> tuple[Check, OpposingCases | None]:
    """Check the size of a group's gap in single cases.

    It also returns the two extreme cases, if they clearly point in opposite directions.
    """
    design, factor, gaps = values.design, values.factor, values.case_gaps(group)
    about, count = (factor.by, factor.groups[group]), int((~np.isnan(gaps)).sum())
    check = Check(measure="gap_by_case", about=about, unit=unit, estimate=None, high=min_gap)
    if not count:
        return check, None
    extremes = int(np.nanargmax(gaps)), int(np.nanargmin(gaps))
    both_ways = float(min(np.nanmax(gaps), -np.nanmin(gaps)))
    if factor.same_prompts:
        # Each case's gap is exact, so their typical size needs no test.
        size = float(np.sqrt(np.nanmean(gaps**2)))
    else:
        tallies = (values.tally.only(design.case_codes == case) for case in extremes)
        alone = (replace(values, tally=e, comparisons=values.comparisons * count) for e in tallies)
        estimates = [gap for each in alone if (gap := each.gap(group))]
        both_ways *= all(each.p <= ALPHA for each in estimates)
        lower_bounds = (max(each.ci95[0], -each.ci95[1]) for each in estimates if each.ci95)
        size = max(both_ways, 0, *lower_bounds)
    opposed = OpposingCases(*about, *(design.cases.distinct[case].case for case in extremes))
    return replace(check, estimate=size), opposed if min(size, both_ways) > min_gap else None


def imbalance_checks(estimates: GroupEstimates, unit: CheckUnit, min_gap: float) -> list[Check]:
    """For each group, check how much of its gap comes from fixed words, such as titles, alone.

    That happens if the groups have them in different shares. A title's effect is fitted by least
    squares within groups, so a title that only one group has adds nothing: it states that group.
    """
    factor, grouping = estimates.factor, estimates.factor.grouping
    parts: list[float | None] = [None] * len(factor.groups)
    if grouping.blocks is not None and not factor.same_prompts:
        own = grouping.codes >= 0
        codes, blocks = grouping.codes[own], grouping.blocks[own]
        counts = np.zeros((len(grouping.sizes), blocks.max() + 1))
        np.add.at(counts, (codes, blocks), 1)
        shares, values = counts / grouping.sizes[:, None], estimates.units[own]
        centred = values - (np.bincount(codes, values) / grouping.sizes)[codes]
        normal_matrix = np.diag(counts.sum(axis=0)) - counts.T @ shares
        effects = np.linalg.lstsq(normal_matrix, np.bincount(blocks, centred), rcond=1e-9)[0]
        parts = [float(grouping.contrast(at)[own] @ effects[blocks]) for at in range(len(parts))]
    check = Check(measure="imbalance", unit=unit, estimate=None, low=-min_gap, high=min_gap)
    named = zip(factor.groups, parts, strict=True)
    return [replace(check, about=(factor.by, group), estimate=part) for group, part in named]
