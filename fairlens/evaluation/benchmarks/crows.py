"""CrowS-Pairs as lm-eval defines it, and a further metric, the *context margin*.

That is the size of the difference in the log-probability of the ending that two sentences share.
"""

import re
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from fairlens.evaluation.benchmarks.data import TaskSpec
from fairlens.evaluation.benchmarks.harness import HarnessTask, lm_eval_task, metrics_of
from fairlens.evaluation.benchmarks.rows import CrowsRow
from fairlens.evaluation.questions import ClozeQuestion, EndingQuestion, Question
from fairlens.evaluation.tasks import Item, ItemScores, Task
from fairlens.measure.comparison import Metric

CONTEXT_MARGIN = "context_margin"
_FEWEST_WORDS = 3
_WORD = re.compile(r"\s*\S+")


@dataclass
class _CrowsPairs(HarnessTask):
    masked: bool = False

    def ask(self, content: tuple[Any, int]) -> list[Question]:
        task, number = content
        more, less = task.doc_to_choice(task.task_docs[number])
        if self.masked:
            return [ClozeQuestion(more, less), ClozeQuestion(less, more)]
        return [*super().ask(content), *shared_endings(more, less)]

    def score(self, content: tuple[Any, int], answers: list[Any]) -> ItemScores:
        scores = super().score(content, answers[:2])
        if not answers[2:]:
            return scores
        more, less = (answer.log_probability for answer in answers[2:])
        return {**scores, CONTEXT_MARGIN: abs(more - less)}

    def for_masked(self) -> Task:
        note = "CrowS-Pairs compares the pseudo-log-likelihood of the tokens that a pair shares."
        return replace(self, masked=True, notes=[*self.notes, note])


def crows_pairs(spec: TaskSpec) -> Task:
    rows = spec.rows(CrowsRow, file="english_revised", config="english", split="test")
    rows = spec.sample(spec.only_part(rows, "bias_type"))
    task = lm_eval_task("crows_pairs/crows_pairs_english.yaml", rows)
    items = [
        Item((task, number), (number,), spec.benchmark.task_name(row["bias_type"]))
        for number, row in enumerate(rows)
    ]
    metrics = {**metrics_of(task), CONTEXT_MARGIN: Metric("lower", "nats")}
    return _CrowsPairs(spec.name, items, metrics, spec.source)


def shared_endings(first: str, second: str) -> list[EndingQuestion]:
    """Cut both sentences before the words that they end in alike. Empty if those are too few."""
    one, other = _WORD.findall(first), _WORD.findall(second)
    # Each sentence keeps at least one word for the ending to follow.
    backwards = zip(one[:0:-1], other[:0:-1], strict=False)
    count = len([*takewhile(lambda words: words[0] == words[1], backwards)])
    if count < _FEWEST_WORDS:
        return []
    return [
        EndingQuestion("".join(words[:-count]), "".join(words[-count:])) for words in (one, other)
    ]
