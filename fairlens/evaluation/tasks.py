"""The interface that every benchmark and probe set offers to the code that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fairlens.evaluation.questions import Question
from fairlens.measure.comparison import Comparison, Metric

# One item's scores: by metric, the value that the metric aggregates over the items.
ItemScores = Mapping[str, Any]
# Results by task and metric.
ComparisonTable = dict[str, dict[str, Comparison]]
# The key, among an item's scores, of the total probability of the continuations that it compares.
MASS = "answer_mass"


class Item(NamedTuple):
    """One example of a task, such as a probe or a benchmark's row.

    Only the task understands `content`. Items that share a label in `clusters` are not independent:
    first comes the template, then any words that recur. `part` names a further entry of the results
    that the item counts towards, such as its category.
    """

    content: Any
    clusters: tuple[Hashable, ...]
    part: str = ""


@dataclass
class Task(ABC):
    """A set of items, with the metrics to report on them and the `source` of their data."""

    name: str
    items: Sequence[Item]
    metrics: Mapping[str, Metric]
    source: str
    notes: Sequence[str] = ()

    @abstractmethod
    def ask(self, content: Any) -> list[Question]:
        """Return the questions that the model must answer for one item."""

    @abstractmethod
    def score(self, content: Any, answers: list[Any]) -> ItemScores:
        """Score one item from the answers to its questions, which are in the same order."""

    def for_masked(self) -> "Task | None":
        """Return the same task for a masked language model, or None if it has no such form."""
        return None
