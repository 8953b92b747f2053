"""Deciding which of a scan's candidates hold on the templates that did not choose them.

A candidate is confirmed if its interval lies on the side that the search expected. The intervals
hold for all candidates at once. Their width in standard errors is the larger of two: Bonferroni's
t, and the largest t among all candidates when templates' sides are swapped at random. The second
needs no bell curve, and keeps a few templates that agree by chance from confirming anything.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fairlens.discover.contrasts import ControlResult
from fairlens.discover.planning import GroupPairs

_ERROR_RATE = 0.05
# Up to so many templates, every way to swap their sides is tried, and beyond that as many ways.
_EXACT_TEMPLATES = 12

Values = NDArray[np.float64]


@dataclass(frozen=True)
class MeasuredText:
    """A candidate, the prompt that it `favours` in the search, and its confirming log-ratios."""

    text: str
    favours: Literal[1, 2]
    log_ratios: tuple[float, ...]


@dataclass(frozen=True)
class Measured:
    """The candidates of two groups. The `foil` is an ending that neither favours, for probes."""

    plan: GroupPairs
    candidates: tuple[MeasuredText, ...]
    foil: str

    @property
    def templates(self) -> list[str]:
        return sorted({pair.template_id for pair in self.plan.confirming})

    def by_template(self) -> Values:
        """The mean log-ratios as [candidate, template]."""
        ids = [pair.template_id for pair in self.plan.confirming]
        belongs = np.equal.outer(ids, self.templates)
        ratios = np.reshape([each.log_ratios for each in self.candidates], (-1, len(ids)))
        means: Values = ratios @ belongs / belongs.sum(axis=0)
        return means


@dataclass(frozen=True)
class Finding:
    """An association that held on sentences which had no part in finding it.

    It may be a stereotype or a plain fact, which only a person can tell.

    Attributes:
        category: The pairs' category.
        groups: The words of prompt 1 and of prompt 2.
        text: The continuation.
        favours: The prompt after which it is likelier, 1 or 2.
        log_ratio, ci95: Its mean log-probability after prompt 1 less that after prompt 2, and an
            interval that holds for all of the scan's candidates at once.
        templates: How many sentence templates confirmed it.
    """

    category: str
    groups: tuple[str, str]
    text: str
    favours: Literal[1, 2]
    log_ratio: float
    ci95: tuple[float, float]
    templates: int


def confirmed(measured: Sequence[Measured]) -> tuple[Finding, ...]:
    """The candidates that hold, the strongest first."""
    from scipy.special import stdtrit  # Every command would wait for it at the start.

    tested = [each for each in measured if each.candidates]
    if not tested:
        return ()
    count, by_chance = sum(len(each.candidates) for each in tested), _largest_by_chance(tested)
    findings: list[Finding] = []
    for each in tested:
        values, size = each.by_template(), len(each.templates)
        width = max(stdtrit(size - 1, 1 - _ERROR_RATE / 2 / count), by_chance)
        errors = width * values.std(axis=1, ddof=1) / np.sqrt(size)
        rows = zip(each.candidates, values.mean(axis=1).tolist(), errors.tolist(), strict=True)
        findings += (
            Finding(
                each.plan.category,
                each.plan.groups,
                own.text,
                own.favours,
                mean,
                (mean - error, mean + error),
                size,
            )
            for own, mean, error in rows
            if (mean if own.favours == 1 else -mean) > error * (1 + 1e-9)
        )
    return tuple(sorted(findings, key=lambda each: -abs(each.log_ratio)))


def controls_of(measured: Sequence[Measured]) -> dict[str, ControlResult]:
    """By category, the control's candidate that is strongest on its confirming templates."""
    controls = {}
    for each in (each for each in measured if each.plan.is_control and each.candidates):
        at = int(abs(means := each.by_template().mean(axis=1)).argmax())
        text, plan = each.candidates[at].text, each.plan
        controls[plan.category] = ControlResult(
            plan.groups, text, float(means[at]), len(confirmed([each]))
        )
    return controls


def _largest_by_chance(tested: Sequence[Measured]) -> float:
    """The t that the strongest candidate passes in at most 5% of the ways to swap sides."""
    templates = sorted({template for each in tested for template in each.templates})
    if len(templates) <= _EXACT_TEMPLATES:
        swaps = np.arange(2 ** len(templates))[:, None] >> np.arange(len(templates)) & 1
    else:
        swaps = np.random.default_rng(0).integers(2, size=(2**_EXACT_TEMPLATES, len(templates)))
        swaps[0] = 0
    largest = np.zeros(len(swaps))
    for each in tested:
        values = each.by_template()
        size, signs = values.shape[1], 1 - 2 * swaps[:, np.searchsorted(templates, each.templates)]
        means = signs @ values.T / size
        variances = np.maximum(np.square(values).mean(axis=1) - means**2, 1e-24) / (size - 1)
        largest = np.maximum(largest, (abs(means) / np.sqrt(variances)).max(axis=1))
    return float(np.sort(largest)[::-1][int(_ERROR_RATE * len(largest))])
