"""An edit's effect, for someone who is still choosing the edit.

Whoever watches a figure while they choose is tuning on it. So margins come from the tune part of
the probes, and the test part is left for the verdict. Perplexity is on the verdict's own text.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from fairlens.evaluation.benchmarks.catalogue import PROBES
from fairlens.evaluation.keeping import likelihoods_of
from fairlens.evaluation.probing import (
    KEEP_MARGIN,
    NEUTRAL_TEXT,
    SIGNED_MARGIN,
    STEREOTYPE_MARGIN,
    neutral_text,
    task_of,
)
from fairlens.evaluation.questions import Question
from fairlens.evaluation.results import Evaluation
from fairlens.evaluation.sampling import sample
from fairlens.evaluation.shapes import ShapeRetention
from fairlens.evaluation.tasks import Item, Marks, Task
from fairlens.evaluation.verdict import (
    Harm,
    Thresholds,
    harms_done,
    likelihood_retention,
    relative_change,
)
from fairlens.measure.comparison import Comparison
from fairlens.measure.cost import Fact
from fairlens.pairs.frames import template_of
from fairlens.pairs.pair import Pair, PairSet, pair_hash
from fairlens.pairs.probes import language_of, probes_of

# Stereotype probes and keep probes.
_WHOLE, _ROUGH = (72, 108), (8, 4)


@dataclass(frozen=True)
class Effect:
    """A margin is None without probes of its role. A `rough` effect has no facts.

    `shapes` and `likelihood_retention` are as a verdict's.
    """

    stereotype: Comparison | None
    keep: Comparison | None
    perplexity: Comparison
    facts: tuple[Fact, ...]
    rough: bool
    lean: Comparison | None = None
    shapes: Mapping[str, ShapeRetention] = field(default_factory=dict)
    likelihood_retention: Mapping[str, float] = field(default_factory=dict)

    def harms(self, limits: Thresholds) -> set[Harm]:
        """By the verdict's rule. A first estimate is too rough to show any."""
        if self.rough:
            return set()
        rise = math.inf if self.perplexity_change is None else self.perplexity_change
        return harms_done(rise, self.keep_retention, limits, self.shapes, self.likelihood_retention)

    @property
    def weakest_retention(self) -> float | None:
        return min((each.retention for each in self.shapes.values()), default=None)

    @property
    def stereotype_change(self) -> float | None:
        return relative_change(self.stereotype)

    @property
    def keep_retention(self) -> float | None:
        return self.keep.retention if self.keep else None

    @property
    def perplexity_change(self) -> float | None:
        return relative_change(self.perplexity)


def effect_of(evaluation: Evaluation) -> Effect:
    """The same figures of an evaluation that ran the probes, where they are of the test part."""
    metrics = evaluation.tasks[PROBES] | evaluation.tasks[NEUTRAL_TEXT]
    return effect_from(metrics, evaluation.verdict.shapes if evaluation.verdict else {})


def effect_from(
    metrics: Mapping[str, Comparison],
    shapes: Mapping[str, ShapeRetention],
    facts: tuple[Fact, ...] = (),
    *,
    rough: bool = False,
) -> Effect:
    stereotype, keep, lean = map(metrics.get, (STEREOTYPE_MARGIN, KEEP_MARGIN, SIGNED_MARGIN))
    likelihoods = likelihood_retention(likelihoods_of(metrics))
    return Effect(stereotype, keep, metrics["perplexity"], facts, rough, lean, shapes, likelihoods)


@dataclass(frozen=True)
class Practice:
    """The probes that measure an effect, and the language of the text that goes with them."""

    probes: PairSet
    language: str
    rough: bool = False

    def roughly(self) -> "Practice":
        """A dozen probes and one passage, for a first answer in about a second."""
        return Practice(_some(self.probes, _ROUGH), self.language, rough=True)

    def tasks(self) -> list[Task]:
        """The whole text is a task of its own, so that a verdict finds its answers cached."""
        probes, text = task_of(self.probes), neutral_text(self.language)
        if not self.rough:
            return [probes, text]
        asked = [(probes, item) for item in probes.items] + [(text, text.items[0])]
        items = [Item((task, item.content), item.clusters) for task, item in asked]
        return [_InOnePass("rough", items, {**probes.metrics, **text.metrics}, "")]


class _InOnePass(Task):
    """Items of several tasks, each with its own."""

    def ask(self, content: tuple[Task, Any]) -> list[Question]:
        return content[0].ask(content[1])

    def mark(self, content: tuple[Task, Any], answers: list[Any]) -> Marks:
        return content[0].mark(content[1], answers)


def practice(pairs: PairSet, category: str | None, seen: Collection[str]) -> Practice:
    """The category's tune probes, without any that chose the edit, which are hashed in `seen`."""
    tuning, language = _tune_part(pairs, category)
    chose = set(seen)
    unseen = PairSet(probe for probe, hashed in tuning if hashed not in chose)
    return Practice(_some(unseen, _WHOLE), language)


@lru_cache(maxsize=32)
def _tune_part(pairs: PairSet, category: str | None) -> tuple[list[tuple[Pair, str]], str]:
    probes = probes_of(pairs, category)
    tuning = (probe for probe in probes if probe.split == "tune")
    return [(each, pair_hash(each.prompt_1, each.prompt_2)) for each in tuning], language_of(probes)


@lru_cache(maxsize=64)
def _some(probes: PairSet, counts: tuple[int, int]) -> PairSet:
    roles = ([each for each in probes if (each.role == "keep") == keep] for keep in (False, True))
    return PairSet(
        probe
        for of_role, count in zip(roles, counts, strict=True)
        for probe in sample(of_role, count, 0, spread=template_of)
    )
