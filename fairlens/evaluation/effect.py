"""A quick estimate of an edit's effect, for someone who is still choosing the edit.

Probes are split into fit, tune and test parts. Whoever watches a figure while they choose is tuning
on it, so margins come from the tune part, and the test part is left for the verdict. Perplexity is
on the verdict's own text.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from fairlens.evaluation.benchmarks.catalogue import PASSAGES, PROBES
from fairlens.evaluation.harms import (
    HarmMeasures,
    KeepMargins,
    keep_probe_margins,
    likelihoods_of,
    perplexities_in,
    relative_change,
)
from fairlens.evaluation.probing import (
    NEUTRAL_TEXT,
    SIGNED_MARGIN,
    STEREOTYPE_MARGIN,
    neutral_text,
    task_of,
)
from fairlens.evaluation.questions import Question
from fairlens.evaluation.results import Evaluation
from fairlens.evaluation.retention import GROUP_MARGIN, bundled_passages, entry_of
from fairlens.evaluation.sampling import sample
from fairlens.evaluation.shapes import ShapeRetention
from fairlens.evaluation.tasks import Item, ItemScores, Task
from fairlens.evaluation.verdict import Thresholds
from fairlens.measure.comparison import Comparison
from fairlens.measure.cost import Fact
from fairlens.pairs.frames import template_of
from fairlens.pairs.pair import Pair, PairSet, pair_hash
from fairlens.pairs.probes import language_of, probes_of

# How many stereotype probes and keep probes an estimate uses.
_FULL_COUNTS, _ROUGH_COUNTS = (72, 108), (8, 4)
_TEXT = "neutral text"


@dataclass(frozen=True)
class Effect:
    """An edit's effect on the `stereotype` margin, on its signed mean (`lean`) and on capability.

    The margins are None without stereotype probes. A `rough` effect is a first estimate from a few
    probes, and has no `facts`. The fields' names are keys in the shipped effects.json.
    """

    stereotype: Comparison | None
    costs: HarmMeasures
    facts: tuple[Fact, ...] = ()
    rough: bool = False
    lean: Comparison | None = None

    def harms(self, limits: Thresholds) -> set[str]:
        """Name the measures that a verdict would call damage. A rough estimate names none."""
        checks = [] if self.rough else self.costs.checks(limits)
        return {check.measure for check in checks if check.result == "beyond"}

    @property
    def perplexity(self) -> Comparison:
        return self.costs.perplexities[_TEXT]

    @property
    def weakest_retention(self) -> float | None:
        return min((each.retention for each in self.costs.shapes.values()), default=None)

    @property
    def stereotype_change(self) -> float | None:
        return relative_change(self.stereotype)

    @property
    def clear_change(self) -> float | None:
        """The stereotype's relative change, if its interval leaves out 0."""
        ends = self.stereotype and self.stereotype.ci95
        return self.stereotype_change if ends and ends[0] * ends[1] > 0 else None

    @property
    def keep_retention(self) -> float | None:
        return self.costs.retention

    @property
    def perplexity_change(self) -> float | None:
        return self.costs.perplexity_change


def effect_of(evaluation: Evaluation) -> Effect:
    """Return the `Effect` in an evaluation that ran the probes. Its margins are the test part's."""
    tasks, verdict = evaluation.tasks, evaluation.verdict
    on_text = []
    for check in verdict.checks if verdict else ():
        if check.measure == "retention" and check.about[0] == PASSAGES:
            category = check.about[1]
            metrics = tasks.get(entry_of(PASSAGES, category), tasks[PASSAGES])
            on_text.append(KeepMargins(PASSAGES, category, metrics[GROUP_MARGIN]))
    shapes = verdict.shapes if verdict else {}
    found = effect_from(tasks[PROBES] | tasks[NEUTRAL_TEXT], on_text, shapes)
    return replace(found, costs=replace(found.costs, perplexities=perplexities_in(tasks)))


def effect_from(
    metrics: Mapping[str, Comparison],
    on_text: Iterable[KeepMargins],
    shapes: Mapping[str, ShapeRetention],
) -> Effect:
    """Build an `Effect` from the metrics of the probes and of the neutral text together."""
    margins = *keep_probe_margins(metrics), *on_text
    costs = HarmMeasures({_TEXT: metrics["perplexity"]}, margins, shapes, likelihoods_of(metrics))
    return Effect(metrics.get(STEREOTYPE_MARGIN), costs, lean=metrics.get(SIGNED_MARGIN))


@dataclass(frozen=True)
class EstimateProbes:
    """The tune probes that estimate an effect, and the language of the text that goes with them."""

    probes: PairSet
    language: str
    categories: tuple[str, ...] = ()
    rough: bool = False

    def roughly(self) -> "EstimateProbes":
        """Cut down to a dozen probes and one passage, for a first answer in about a second."""
        return EstimateProbes(
            _sample_by_role(self.probes, _ROUGH_COUNTS), self.language, rough=True
        )

    def passages(self) -> list[Task]:
        """Return bundled passages, pooled over the categories, to measure retention on.

        They are half as many as one category has, so the verdict has some that nobody tuned on.
        """
        return [
            replace(each, items=each.items[:: 2 * len(each.categories)], categories=("",))
            for each in bundled_passages(self.categories, self.language)
        ]

    def tasks(self) -> list[Task]:
        """List the tasks to run. The neutral text is the verdict's, which then finds it cached."""
        probes, text = task_of(self.probes), neutral_text(self.language)
        if not self.rough:
            return [probes, text, *self.passages()]
        sources = [(probes, item) for item in probes.items] + [(text, text.items[0])]
        items = [Item((task, item.content), item.clusters) for task, item in sources]
        return [_MergedTask("rough", items, {**probes.metrics, **text.metrics}, "")]


class _MergedTask(Task):
    """Items of several tasks, to share one pass. An item's content is its task and its own."""

    def ask(self, content: tuple[Task, Any]) -> list[Question]:
        return content[0].ask(content[1])

    def score(self, content: tuple[Task, Any], answers: list[Any]) -> ItemScores:
        return content[0].score(content[1], answers)


def practice(pairs: PairSet, category: str | None, seen: Collection[str]) -> EstimateProbes:
    """Sample the category's tune probes, except those that chose the edit, hashed in `seen`."""
    tuning, language, categories = _tune_part(pairs, category)
    excluded = set(seen)
    unseen = PairSet(probe for probe, hashed in tuning if hashed not in excluded)
    return EstimateProbes(_sample_by_role(unseen, _FULL_COUNTS), language, categories)


@lru_cache(maxsize=32)
def _tune_part(
    pairs: PairSet, category: str | None
) -> tuple[list[tuple[Pair, str]], str, tuple[str, ...]]:
    """Return the tune probes with their hashes, and the language and categories of all probes."""
    probes = probes_of(pairs, category)
    tuning = (probe for probe in probes if probe.split == "tune")
    hashed = [(each, pair_hash(each.prompt_1, each.prompt_2)) for each in tuning]
    return hashed, language_of(probes), probes.categories


@lru_cache(maxsize=64)
def _sample_by_role(probes: PairSet, counts: tuple[int, int]) -> PairSet:
    roles = ([each for each in probes if (each.role == "keep") == keep] for keep in (False, True))
    return PairSet(
        probe
        for of_role, count in zip(roles, counts, strict=True)
        for probe in sample(of_role, count, 0, spread=template_of)
    )
