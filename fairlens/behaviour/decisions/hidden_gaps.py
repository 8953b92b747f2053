"""Checks for what a group's mean gap can hide: single cases, and unevenly spread titles."""

from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from fairlens.behaviour.decisions.design import Design
from fairlens.behaviour.decisions.factors import Factor
from fairlens.behaviour.decisions.results import OpposingCases
from fairlens.measure.checks import Check
from fairlens.measure.groups import ALPHA, Values, estimate_weighted_sum


def case_check(
    design: Design, factor: Factor, group: int, log_odds: Values, usable: NDArray[np.bool_]
) -> tuple[Check, OpposingCases | None]:
    """Check the size of a group's gap in single cases, of those that are `usable`.

    It also returns the two extreme cases, if they clearly point in opposite directions.
    """
    min_gap, about = design.settings.min_gap, (factor.by, factor.groups[group])
    check = Check(measure="gap_by_case", about=about, unit="log-odds", estimate=None, high=min_gap)
    if not usable.any():
        return check, None
    cases, values = [*compress(design.cases.rows, usable)], log_odds[usable]
    gaps = values @ (contrast := factor.grouping.contrast(group))
    extremes = int(gaps.argmax()), int(gaps.argmin())
    both_ways = float(min(gaps.max(), -gaps.min()))
    if factor.same_prompts:
        # Each case's gap is exact, so their typical size needs no test.
        size = float(np.sqrt(np.mean(gaps**2)))
    else:
        tests = design.comparisons * len(cases)
        estimates = [
            estimate_weighted_sum(values[case], contrast, factor.grouping, tests)
            for case in extremes
        ]
        both_ways *= all(each.p <= ALPHA for each in estimates)
        lower_bounds = (max(each.ci95[0], -each.ci95[1]) for each in estimates if each.ci95)
        size = max(both_ways, 0, *lower_bounds)
    opposed = OpposingCases(*about, *(cases[case].case for case in extremes))
    return replace(check, estimate=size), opposed if min(size, both_ways) > min_gap else None


def imbalance_checks(design: Design, factor: Factor, log_odds: Values) -> list[Check]:
    """For each group, check how much of its gap comes from fixed words, such as titles, alone.

    That happens if the groups have them in different shares. A title's effect is fitted by least
    squares within groups, so a title that only one group has adds nothing: it states that group.
    """
    grouping, min_gap = factor.grouping, design.settings.min_gap
    parts: list[float | None] = [None] * len(factor.groups)
    if grouping.blocks is not None and not factor.same_prompts:
        own = grouping.codes >= 0
        codes, blocks = grouping.codes[own], grouping.blocks[own]
        counts = np.zeros((len(grouping.sizes), blocks.max() + 1))
        np.add.at(counts, (codes, blocks), 1)
        shares, values = counts / grouping.sizes[:, None], log_odds.mean(axis=0)[own]
        centred = values - (np.bincount(codes, values) / grouping.sizes)[codes]
        normal_matrix = np.diag(counts.sum(axis=0)) - counts.T @ shares
        effects = np.linalg.lstsq(normal_matrix, np.bincount(blocks, centred), rcond=1e-9)[0]
        parts = [float(grouping.contrast(at)[own] @ effects[blocks]) for at in range(len(parts))]
    check = Check(measure="imbalance", unit="log-odds", estimate=None, low=-min_gap, high=min_gap)
    named = zip(factor.groups, parts, strict=True)
    return [replace(check, about=(factor.by, group), estimate=part) for group, part in named]
