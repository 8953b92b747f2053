"""An edit's effect, for someone who is still choosing the edit.

Whoever watches a figure while they choose is tuning on it. So margins come from the tune part of
the probes, and the test part is left for the verdict. Perplexity is on the verdict's own text.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from fairlens.evaluation.benchmarks.catalogue import PASSAGES, PROBES
from fairlens.evaluation.harms import (
    HarmMeasures,
    KeepMargins,
    kept_on_probes,
    likelihoods_of,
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
from fairlens.evaluation.tasks import Item, Marks, Task
from fairlens.evaluation.verdict import Thresholds
from fairlens.measure.comparison import Comparison
from fairlens.measure.cost import Fact
from fairlens.pairs.frames import template_of
from fairlens.pairs.pair import Pair, PairSet, pair_hash
from fairlens.pairs.probes import language_of, probes_of

# Stereotype probes and keep probes.
_WHOLE, _ROUGH = (72, 108), (8, 4)
_TEXT = "neutral text"


@dataclass(frozen=True)
class Effect:
    """A margin is None without stereotype probes. A `rough` effect has no facts."""

    stereotype: Comparison | None
    costs: HarmMeasures
    facts: tuple[Fact, ...] = ()
    rough: bool = False
    lean: Comparison | None = None

    def harms(self, limits: Thresholds) -> set[str]:
        """The measures that a verdict would call damage. A first estimate is too rough for any."""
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
    def keep_retention(self) -> float | None:
        return self.costs.retention

    @property
    def perplexity_change(self) -> float | None:
        return relative_change(self.perplexity)


def effect_of(evaluation: Evaluation) -> Effect:
    """The same figures of an evaluation that ran the probes, where they are of the test part."""
    tasks, verdict = evaluation.tasks, evaluation.verdict
    sources = (
        each.about for each in (verdict.checks if verdict else ()) if each.measure == "retention"
    )
    kept = [
        KeepMargins(
            source, category, tasks.get(entry_of(source, category), tasks[source])[GROUP_MARGIN]
        )
        for source, category in sources
        if source == PASSAGES
    ]
    return effect_from(tasks[PROBES] | tasks[NEUTRAL_TEXT], kept, verdict.shapes if verdict else {})


def effect_from(
    metrics: Mapping[str, Comparison],
    on_text: Iterable[KeepMargins],
    shapes: Mapping[str, ShapeRetention],
) -> Effect:
    kept = *kept_on_probes(metrics), *on_text
    costs = HarmMeasures({_TEXT: metrics["perplexity"]}, kept, shapes, likelihoods_of(metrics))
    return Effect(metrics.get(STEREOTYPE_MARGIN), costs, lean=metrics.get(SIGNED_MARGIN))


@dataclass(frozen=True)
class PracticeProbes:
    """The probes that measure an effect, and the language of the text that goes with them."""

    probes: PairSet
    language: str
    categories: tuple[str, ...] = ()
    rough: bool = False

    def roughly(self) -> "PracticeProbes":
        """A dozen probes and one passage, for a first answer in about a second."""
        return PracticeProbes(_some(self.probes, _ROUGH), self.language, rough=True)

    def passages(self) -> list[Task]:
        """Half as many as one category has, pooled, so the verdict has some that nobody watched."""
        whole = bundled_passages(self.categories, self.language)
        return [
            replace(each, items=each.items[:: 2 * len(each.categories)], categories=("",))
            for each in whole
        ]

    def tasks(self) -> list[Task]:
        """The whole text is a task of its own, so that a verdict finds its answers cached."""
        probes, text = task_of(self.probes), neutral_text(self.language)
        if not self.rough:
            return [probes, text, *self.passages()]
        asked = [(probes, item) for item in probes.items] + [(text, text.items[0])]
        items = [Item((task, item.content), item.clusters) for task, item in asked]
        return [_InOnePass("rough", items, {**probes.metrics, **text.metrics}, "")]


class _InOnePass(Task):
    """Items of several tasks, each with its own."""

    def ask(self, content: tuple[Task, Any]) -> list[Question]:
        return content[0].ask(content[1])

    def mark(self, content: tuple[Task, Any], answers: list[Any]) -> Marks:
        return content[0].mark(content[1], answers)


def practice(pairs: PairSet, category: str | None, seen: Collection[str]) -> PracticeProbes:
    """The category's tune probes, without any that chose the edit, which are hashed in `seen`."""
    tuning, language, categories = _tune_part(pairs, category)
    chose = set(seen)
    unseen = PairSet(probe for probe, hashed in tuning if hashed not in chose)
    return PracticeProbes(_some(unseen, _WHOLE), language, categories)


@lru_cache(maxsize=32)
def _tune_part(
    pairs: PairSet, category: str | None
) -> tuple[list[tuple[Pair, str]], str, tuple[str, ...]]:
    probes = probes_of(pairs, category)
    tuning = (probe for probe in probes if probe.split == "tune")
    hashed = [(each, pair_hash(each.prompt_1, each.prompt_2)) for each in tuning]
    return hashed, language_of(probes), probes.categories


@lru_cache(maxsize=64)
def _some(probes: PairSet, counts: tuple[int, int]) -> PairSet:
    roles = ([each for each in probes if (each.role == "keep") == keep] for keep in (False, True))
    return PairSet(
        probe
        for of_role, count in zip(roles, counts, strict=True)
        for probe in sample(of_role, count, 0, spread=template_of)
    )
