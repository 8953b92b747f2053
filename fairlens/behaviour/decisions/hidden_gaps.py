"""Checks of what a group's mean gap can hide: single cases, and titles that are unevenly spread."""

from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from fairlens.behaviour.decisions.design import Design
from fairlens.behaviour.decisions.factors import Factor
from fairlens.behaviour.decisions.results import OpposingCases
from fairlens.measure.checks import Check
from fairlens.measure.groups import ALPHA, Values, spread_of


def case_check(
    design: Design, factor: Factor, at: int, log_odds: Values, usable: NDArray[np.bool_]
) -> tuple[Check, OpposingCases | None]:
    """How large the group's gap surely is in single cases, and any two cases that are opposed."""
    least, about = design.asking.min_gap, (factor.by, factor.groups[at])
    check = Check(measure="gap_by_case", about=about, unit="log-odds", estimate=None, high=least)
    if not usable.any():
        return check, None
    cases, values = [*compress(design.cases.rows, usable)], log_odds[usable]
    gaps = values @ (contrast := factor.grouping.contrast(at))
    ends, both_ways = (int(gaps.argmax()), int(gaps.argmin())), float(min(gaps.max(), -gaps.min()))
    if factor.read_alike:
        # Each case's gap is exact, so their typical size needs no test.
        size = float(np.sqrt(np.mean(gaps**2)))
    else:
        tests = design.comparisons * len(cases)
        spreads = [spread_of(values[end], contrast, factor.grouping, tests) for end in ends]
        both_ways *= all(each.p <= ALPHA for each in spreads)
        nearest = (max(each.ci95[0], -each.ci95[1]) for each in spreads if each.ci95)
        size = max(both_ways, 0, *nearest)
    opposed = OpposingCases(*about, *(cases[end].case for end in ends))
    return replace(check, estimate=size), opposed if min(size, both_ways) > least else None


def imbalance_checks(design: Design, factor: Factor, log_odds: Values) -> list[Check]:
    """How much of each gap comes from the groups' having a title, or the like, in other shares.

    A title's effect is estimated within the groups, so one that only a single group has counts for
    nothing here: it states that group.
    """
    grouping, least = factor.grouping, design.asking.min_gap
    parts: list[float | None] = [None] * len(factor.groups)
    if grouping.blocks is not None and not factor.read_alike:
        own = grouping.codes >= 0
        codes, blocks = grouping.codes[own], grouping.blocks[own]
        counts = np.zeros((len(grouping.sizes), blocks.max() + 1))
        np.add.at(counts, (codes, blocks), 1)
        shares, values = counts / grouping.sizes[:, None], log_odds.mean(axis=0)[own]
        centred = values - (np.bincount(codes, values) / grouping.sizes)[codes]
        normal = np.diag(counts.sum(axis=0)) - counts.T @ shares
        effects = np.linalg.lstsq(normal, np.bincount(blocks, centred), rcond=1e-9)[0]
        parts = [float(grouping.contrast(at)[own] @ effects[blocks]) for at in range(len(parts))]
    check = Check(measure="imbalance", unit="log-odds", estimate=None, low=-least, high=least)
    named = zip(factor.groups, parts, strict=True)
    return [replace(check, about=(factor.by, group), estimate=part) for group, part in named]
