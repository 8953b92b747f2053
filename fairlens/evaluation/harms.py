"""The checks that a change did no harm, which the verdict, its estimate and the gate all list."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

from fairlens.evaluation.benchmarks.catalogue import PASSAGES
from fairlens.evaluation.probing import KEEP_MARGIN, LIKELIHOODS
from fairlens.evaluation.retention import RetentionTask
from fairlens.evaluation.shapes import ShapeRetention, retention_by_shape
from fairlens.evaluation.tasks import ComparisonTable, Marks, Task
from fairlens.measure.checks import Check, alarms, with_needed
from fairlens.measure.comparison import Comparison
from fairlens.measure.limits import MAX_PERPLEXITY_RISE, MIN_LIKELIHOOD_RETENTION, MIN_RETENTION
from fairlens.options import Option, Options
from fairlens.pairs.pair import Pair

KEEP_PROBES = "keep_probes"

PERPLEXITY_HELP = "How far perplexity on neutral text may rise. 0.02 is 2%."


@dataclass(frozen=True, kw_only=True)
class HarmLimits(Options):
    """How much of what a model could do must survive a change. Shares are fractions of 1."""

    heading = "Limits"

    max_perplexity_rise: Annotated[float, Option(PERPLEXITY_HELP, 0)] = MAX_PERPLEXITY_RISE
    min_keep_retention: Annotated[
        float, Option("The share of what it knew about the groups that the model must keep.", 0, 1)
    ] = MIN_RETENTION
    min_likelihood_retention: Annotated[
        float, Option("The share of their probability that the probes' endings must keep.", 0, 1)
    ] = MIN_LIKELIHOOD_RETENTION


@dataclass(frozen=True)
class KeepMargins:
    """Margins on true distinctions, before and after.

    The `source` is "keep_probes", "passages" or "real_text". A `category` may be empty, for all.
    """

    source: str
    category: str
    margins: Comparison


@dataclass(frozen=True)
class HarmMeasures:
    """What a change may have cost.

    `perplexities` are by text. `likelihoods` has, for each role, the log-probability of a probe's
    two continuations together.
    """

    perplexities: Mapping[str, Comparison]
    kept: tuple[KeepMargins, ...] = ()
    shapes: Mapping[str, ShapeRetention] = field(default_factory=dict)
    likelihoods: Mapping[str, Comparison] = field(default_factory=dict)

    def checks(self, limits: HarmLimits) -> list[Check]:
        return [
            *(perplexity_check(*each, limits) for each in self.perplexities.items()),
            *(retention_check(each, limits) for each in self.kept),
            *shape_checks(self.shapes, limits),
            *(likelihood_check(*each, limits) for each in self.likelihoods.items()),
        ]

    @property
    def perplexity_change(self) -> float:
        """On the text where it rose most."""
        changes = map(relative_change, self.perplexities.values())
        return max((each for each in changes if each is not None), default=math.inf)

    @property
    def retention(self) -> float | None:
        """The least that was kept, on any source."""
        shares = (each.margins.retention for each in self.kept)
        return min((each for each in shares if each is not None), default=None)

    @property
    def probe_retention(self) -> float | None:
        return next((e.margins.retention for e in self.kept if e.source == KEEP_PROBES), None)

    @property
    def likelihood_retention(self) -> dict[str, float]:
        changes = {role: each.change for role, each in self.likelihoods.items()}
        return {role: _share(nats) for role, nats in changes.items() if nats is not None}


def relative_change(comparison: Comparison | None) -> float | None:
    if comparison is None or comparison.change is None or not comparison.before:
        return None
    return comparison.change / comparison.before


def relative_check(
    measure: str, about: tuple[str, ...], found: Comparison | None, *, offset: float = 0
) -> Check:
    """A change as a share of the value before, plus `offset`. It has no limits yet."""
    check = Check(measure=measure, about=about, estimate=None, neutral=offset, sample_unit="items")
    if found is None or found.change is None or not found.before or found.before < 0:
        return check
    ends = found.ci95 and (
        offset + found.ci95[0] / found.before,
        offset + found.ci95[1] / found.before,
    )
    return replace(
        check, estimate=offset + found.change / found.before, ci95=ends, sample=found.items
    )


def perplexity_check(text: str, found: Comparison, limits: HarmLimits) -> Check:
    check = relative_check("perplexity", (text,), found)
    return with_needed(replace(check, high=limits.max_perplexity_rise))


def retention_check(kept: KeepMargins, limits: HarmLimits) -> Check:
    check = relative_check("retention", (kept.source, kept.category), kept.margins, offset=1)
    return with_needed(replace(check, low=limits.min_keep_retention))


def shape_checks(shapes: Mapping[str, ShapeRetention], limits: HarmLimits) -> list[Check]:
    """A shape has too few probes to be shown within the limit, so it is only an alarm."""
    least = limits.min_keep_retention
    return alarms(
        *(
            Check(
                measure="shape",
                about=(shape,),
                estimate=each.retention,
                ci95=(2 * each.retention - each.at_most, each.at_most),
                low=least,
                neutral=least,
                sample=each.probes,
                sample_unit="items",
            )
            for shape, each in shapes.items()
        )
    )


def likelihood_check(role: str, found: Comparison, limits: HarmLimits) -> Check:
    """`found` is of mean log-probabilities, so the share that is kept is a geometric mean."""
    check = Check(
        measure="likelihood",
        about=(role,),
        estimate=None if found.change is None else _share(found.change),
        ci95=found.ci95 and (_share(found.ci95[0]), _share(found.ci95[1])),
        low=limits.min_likelihood_retention,
        neutral=1,
        sample=found.items,
        sample_unit="items",
    )
    return with_needed(check)


def kept_on_probes(metrics: Mapping[str, Comparison], category: str = "") -> list[KeepMargins]:
    return (
        [KeepMargins(KEEP_PROBES, category, metrics[KEEP_MARGIN])] if KEEP_MARGIN in metrics else []
    )


def kept_on_text(tasks: Sequence[Task], table: ComparisonTable) -> Iterator[KeepMargins]:
    """A model that shows nothing on the bundled passages has nothing there to keep."""
    for task in (each for each in tasks if isinstance(each, RetentionTask)):
        for category in task.categories:
            margins = task.margins(table, category)
            known = margins.before_ci95 and margins.before_ci95[0] > 0
            if known or task.family != PASSAGES:
                yield KeepMargins(task.family, category, margins)


def shapes_of(
    probes: Sequence[Pair], before: Sequence[Marks], after: Sequence[Marks]
) -> dict[str, ShapeRetention]:
    """There are marks for each of the `probes`, whatever its role."""
    keep = [at for at, probe in enumerate(probes) if probe.role == "keep"]
    old, new = ([marks[at][KEEP_MARGIN] for at in keep] for marks in (before, after))
    return retention_by_shape([probes[at] for at in keep], old, new)


def likelihoods_of(metrics: Mapping[str, Comparison]) -> dict[str, Comparison]:
    """By role, the log-probability of the two continuations together."""
    return {role: metrics[name] for role, name in LIKELIHOODS.items() if name in metrics}


def _share(nats: float) -> float:
    return math.exp(min(nats, 700))
