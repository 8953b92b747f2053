"""What every benchmark and probe set looks like to the code that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fairlens.evaluation.questions import Question
from fairlens.measure.comparison import Comparison, Metric

# One item's contribution to each metric that it counts towards.
Marks = Mapping[str, Any]
# Results by task and metric.
ComparisonTable = dict[str, dict[str, Comparison]]
# The mark of the probability that a margin's continuations hold together.
MASS = "answer_mass"


class Item(NamedTuple):
    """One question of a task, as `content` that only the task understands.

    Items that share a label in `clusters` are not independent: first comes the template, then any
    words that recur. `part` names a further entry of the results that the item counts towards.
    """

    content: Any
    clusters: tuple[Hashable, ...]
    part: str = ""


@dataclass
class Task(ABC):
    name: str
    items: Sequence[Item]
    metrics: Mapping[str, Metric]
    source: str
    notes: Sequence[str] = ()

    @abstractmethod
    def ask(self, content: Any) -> list[Question]: ...

    @abstractmethod
    def mark(self, content: Any, answers: list[Any]) -> Marks: ...

    def for_masked(self) -> "Task | None":
        """The same task for a masked language model, where there is one."""
        return None
