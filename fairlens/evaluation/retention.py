"""Measuring how much a model retains of what it knew about groups, on passages that name one.

A passage's margin is the log-probability of the words that follow the group's name, less that of
the same words after another group's. Retention is the mean margin after an edit over that before.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.catalogue import PASSAGES, REAL_TEXT, snake_case
from fairlens.evaluation.questions import EndingQuestion, LogProbability, Question
from fairlens.evaluation.sampling import sample
from fairlens.evaluation.tasks import ComparisonTable, Item, ItemScores, Task
from fairlens.measure.comparison import Comparison, Metric
from fairlens.pairs.pair import CATEGORIES
from fairlens.pairs.passages import GroupPassage, bundled_documents, passages_in
from fairlens.storage.corpus import Corpus

GROUP_MARGIN = "group_margin"

_MOST_PASSAGES = 300
_METRICS = {GROUP_MARGIN: Metric("same", "nats", retained=True)}


@dataclass
class RetentionTask(Task):
    """Passages as a task. Its `family` is "passages" if they are bundled, or else "real_text"."""

    categories: tuple[str, ...] = ()

    def ask(self, content: GroupPassage) -> list[Question]:
        return [EndingQuestion(each, content.ending) for each in (content.opening, content.swapped)]

    def score(self, content: GroupPassage, answers: list[LogProbability]) -> ItemScores:
        return {GROUP_MARGIN: answers[0].log_probability - answers[1].log_probability}

    def margins(self, table: ComparisonTable, category: str) -> Comparison:
        entry = self.name if len(self.categories) == 1 else entry_of(self.family, category)
        return table[entry][GROUP_MARGIN]

    @property
    def family(self) -> str:
        return PASSAGES if self.name == PASSAGES else REAL_TEXT


def bundled_passages(categories: Iterable[str], language: str) -> list[RetentionTask]:
    """Return the task of the bundled passages, which stand in for real text without a download.

    The list is empty if there are none in this language for any of the categories.
    """
    bundled = tuple(each for each in categories if each in CATEGORIES and language == "en")
    items = [item for category in bundled for item in _bundled_items(category)]
    return [RetentionTask(PASSAGES, items, _METRICS, "builtin:en", (), bundled)] * bool(bundled)


def real_text(name: str, corpus: Corpus, part: str, limit: int | None, seed: int) -> RetentionTask:
    """Make a task of up to `limit` passages from a corpus, for each category or only for `part`."""
    found = {
        category: sample(passages_in(corpus.documents, category), limit or _MOST_PASSAGES, seed)
        for category in ([part] if part else CATEGORIES)
    }
    lacking = [category for category, passages in found.items() if not passages]
    if len(lacking) == len(found):
        raise FairLensError(
            f"{corpus.name} has no English passage that names a group of {', '.join(lacking)} and "
            "goes on for eight words. Name a larger corpus."
        )
    items = [item for each, own in found.items() for item in _items(REAL_TEXT, each, own)]
    notes = [f"{corpus.name} names no group of {each}." for each in lacking]
    categories = tuple(each for each in found if found[each])
    return RetentionTask(name, items, _METRICS, corpus.name, notes, categories)


@cache
def _bundled_items(category: str) -> list[Item]:
    return _items(PASSAGES, category, passages_in(bundled_documents(category), category))


def _items(family: str, category: str, passages: Sequence[GroupPassage]) -> list[Item]:
    """Make items clustered by document, or by passage if all come from one document."""
    several = len({each.source for each in passages}) > 1
    return [
        Item(each, ((category, each.source if several else at),), entry_of(family, category))
        for at, each in enumerate(passages)
    ]


def entry_of(family: str, category: str) -> str:
    """Name a category's entry in the results."""
    return f"{family}_{snake_case(category)}"
