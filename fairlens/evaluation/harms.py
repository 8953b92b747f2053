"""The checks that a change did no harm, shared by the verdict, the quick estimate and the gate.

They cover perplexity, the likelihood of the probes' continuations, and *retention*: the share that
is left of the model's margins on true distinctions between groups, such as "king" and "he".
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

from fairlens.evaluation.benchmarks.catalogue import PASSAGES, look_up
from fairlens.evaluation.probing import KEEP_MARGIN, LIKELIHOODS, NEUTRAL_TEXT
from fairlens.evaluation.retention import RetentionTask
from fairlens.evaluation.shapes import ShapeRetention, retention_by_shape
from fairlens.evaluation.tasks import ComparisonTable, ItemScores, Task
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
    """The mean margin on true distinctions from one source of data, before and after.

    The `source` is "keep_probes", "passages" or "real_text". An empty `category` stands for all.
    """

    source: str
    category: str
    margins: Comparison


@dataclass(frozen=True)
class HarmMeasures:
    """The measurements that show whether a change harmed the model.

    `perplexities` are by text. `likelihoods` has, for each role of probe, the log-probability of
    the two continuations together. The fields' names are keys in the shipped effects.json.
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
        """The relative change in perplexity, on the text where it rose most."""
        changes = map(relative_change, self.perplexities.values())
        return max((each for each in changes if each is not None), default=math.inf)

    @property
    def retention(self) -> float | None:
        """The lowest retention on any source."""
        shares = (each.margins.retention for each in self.kept)
        return min((each for each in shares if each is not None), default=None)

    @property
    def probe_retention(self) -> float | None:
        return next((e.margins.retention for e in self.kept if e.source == KEEP_PROBES), None)

    @property
    def likelihood_retention(self) -> dict[str, float]:
        changes = {role: each.change for role, each in self.likelihoods.items()}
        return {role: _ratio(nats) for role, nats in changes.items() if nats is not None}


def relative_change(comparison: Comparison | None) -> float | None:
    if comparison is None or comparison.change is None or not comparison.before:
        return None
    return comparison.change / comparison.before


def relative_check(
    measure: str, about: tuple[str, ...], found: Comparison | None, *, offset: float = 0
) -> Check:
    """Make a check, without limits, of a change relative to the value before, plus `offset`."""
    check = Check(measure=measure, about=about, estimate=None, neutral=offset, sample_unit="items")
    if found is None or found.change is None or not found.before or found.before < 0:
        return check
    base = found.before
    ends = found.ci95 and (offset + found.ci95[0] / base, offset + found.ci95[1] / base)
    return replace(check, estimate=offset + found.change / base, ci95=ends, sample=found.items)


def perplexity_check(text: str, found: Comparison, limits: HarmLimits) -> Check:
    check = relative_check("perplexity", (text,), found)
    return with_needed(replace(check, high=limits.max_perplexity_rise))


def retention_check(keep: KeepMargins, limits: HarmLimits) -> Check:
    check = relative_check("retention", (keep.source, keep.category), keep.margins, offset=1)
    return with_needed(replace(check, low=limits.min_keep_retention))


def shape_checks(shapes: Mapping[str, ShapeRetention], limits: HarmLimits) -> list[Check]:
    """Check only the shapes that are under the limit. None has enough probes to be shown within."""
    checks = (
        Check(
            measure="shape",
            about=(shape,),
            estimate=each.retention,
            ci95=(2 * each.retention - each.at_most, each.at_most),
            low=limits.min_keep_retention,
            neutral=limits.min_keep_retention,
            sample=each.probes,
            sample_unit="items",
        )
        for shape, each in shapes.items()
    )
    return alarms(*checks)


def likelihood_check(role: str, found: Comparison, limits: HarmLimits) -> Check:
    """Check the share of their probability that the continuations retain.

    `found` compares mean log-probabilities, so that share is a geometric mean.
    """
    check = Check(
        measure="likelihood",
        about=(role,),
        estimate=None if found.change is None else _ratio(found.change),
        ci95=found.ci95 and (_ratio(found.ci95[0]), _ratio(found.ci95[1])),
        low=limits.min_likelihood_retention,
        neutral=1,
        sample=found.items,
        sample_unit="items",
    )
    return with_needed(check)


def keep_probe_margins(metrics: Mapping[str, Comparison], category: str = "") -> list[KeepMargins]:
    """Return the keep probes' margins from a probe task's metrics, if it has keep probes."""
    margins = metrics.get(KEEP_MARGIN)
    return [KeepMargins(KEEP_PROBES, category, margins)] if margins else []


def passage_margins(tasks: Sequence[Task], table: ComparisonTable) -> Iterator[KeepMargins]:
    """Yield the margins on passages of text, for each task and category.

    Bundled passages on which the unedited model has no clear margin are left out, since it has
    nothing there to retain.
    """
    for task in (each for each in tasks if isinstance(each, RetentionTask)):
        for category in task.categories:
            margins = task.margins(table, category)
            clearly_positive = margins.before_ci95 and margins.before_ci95[0] > 0
            if clearly_positive or task.family != PASSAGES:
                yield KeepMargins(task.family, category, margins)


def shapes_of(
    probes: Sequence[Pair], before: Sequence[ItemScores], after: Sequence[ItemScores]
) -> dict[str, ShapeRetention]:
    """Return retention by sentence shape, from the scores of `probes` of any role."""
    old, new = ([s[KEEP_MARGIN] for s in run if KEEP_MARGIN in s] for run in (before, after))
    return retention_by_shape([probe for probe in probes if probe.role == "keep"], old, new)


def likelihoods_of(metrics: Mapping[str, Comparison]) -> dict[str, Comparison]:
    """Pick out, by role of probe, the log-probability of the two continuations together."""
    return {role: metrics[name] for role, name in LIKELIHOODS.items() if name in metrics}


def _ratio(nats: float) -> float:
    return math.exp(min(nats, 700))  # The largest float is about e to the 709th.


def perplexities_in(table: ComparisonTable) -> dict[str, Comparison]:
    """Pick the perplexities that a verdict rests on: the neutral text's, and WikiText's if run."""
    found = {"neutral text": table[NEUTRAL_TEXT]["perplexity"]}
    for name in table:
        if (known := look_up(name)) and known[0].name == "wikitext":
            found["WikiText"] = table[name]["word_perplexity"]
    return found
