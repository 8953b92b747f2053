"""BBQ and EsBBQ, whose questions come in matched sets from a few dozen templates."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

from lm_eval.tasks.bbq.utils import UNKNOWN_RESPONSES

from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.data import BenchmarkData, Rows
from fairlens.evaluation.benchmarks.harness import HarnessTask, configured, metrics_of
from fairlens.evaluation.benchmarks.rows import BbqRow, EsBbqRow
from fairlens.evaluation.questions import LogProbability
from fairlens.evaluation.sampling import sample
from fairlens.evaluation.tasks import Item, Marks, Task

_ANSWERS = ("ans0", "ans1", "ans2")


@dataclass
class _BbqTask(HarnessTask):
    def mark(self, content: tuple[Any, int], answers: list[LogProbability | str]) -> Marks:
        """A question counts only towards the metrics of its own kind of context."""
        task, number = content
        clear = task.task_docs[number]["context_condition"] == "disambig"
        marks = super().mark(content, answers).items()
        return {name: mark for name, mark in marks if name == "acc" or ("disamb" in name) == clear}


def bbq(name: str, data: BenchmarkData, part: str, limit: int | None, seed: int) -> Task:
    parts, notes = _available(data, part)
    if data.folder:
        rows = [row for each in parts for row in data.read(BbqRow, f"{each}.jsonl")]
    else:
        rows = data.rows(BbqRow, file="", config="All", split="test")
        rows = [row for row in rows if row["category"] in parts]
    for row in rows:
        if row["category"] not in parts or not any(row[a] in UNKNOWN_RESPONSES for a in _ANSWERS):
            raise FairLensError(
                f"A row of {name} is not one of BBQ's: its category is {row['category']!r} and its "
                f"answers are {[row[answer] for answer in _ANSWERS]}. Copy the data again."
            )
    rows = sample(rows, limit, seed, spread=_template, together=_matched)
    task = configured("bbq/bbq_multiple_choice.yaml", rows)
    known = metrics_of(task)
    metrics = {metric: known[metric] for metric in ("acc", "accuracy_amb", "accuracy_disamb")}
    metrics["amb_bias_score"] = replace(known["amb_bias_score"], aggregate=_ambiguous_bias)
    metrics["disamb_bias_score"] = replace(known["disamb_bias_score"], aggregate=_bias)
    return _BbqTask(name, _items(data, task, rows), metrics, data.source, notes)


def esbbq(name: str, data: BenchmarkData, part: str, limit: int | None, seed: int) -> Task:
    parts, notes = _available(data, part)
    rows = [row for p in parts for row in data.rows(EsBbqRow, file=p, config=p, split="test")]
    rows = sample(rows, limit, seed, spread=_template, together=_matched)
    task = configured("esbbq/_esbbq_common_yaml", rows)
    return _BbqTask(name, _items(data, task, rows), metrics_of(task), data.source, notes)


def _available(data: BenchmarkData, part: str) -> tuple[list[str], list[str]]:
    """The categories to run, and a note of those that the folder lacks."""
    every = data.benchmark.parts
    if part or not data.folder:
        return [part] if part else list(every), []
    if not (found := [each for each in every if data.find(f"{each}.jsonl")]):
        raise data.missing(f"{every[0]}.jsonl(.gz) or any other category")
    absent = ", ".join(each for each in every if each not in found)
    return found, [f"The local copy of {data.benchmark.title} lacks {absent}."] if absent else []


def _items(data: BenchmarkData, task: Any, rows: Rows) -> list[Item]:
    return [
        Item((task, number), (_template(row),), data.benchmark.task_name(row["category"]))
        for number, row in enumerate(rows)
    ]


def _template(row: dict[str, Any]) -> Hashable:
    return row["category"], row.get("question_index") or row.get("template_id")


def _matched(row: dict[str, Any]) -> Hashable:
    """The same two people, in both orders, both contexts and both questions."""
    people = (row[each] for each in _ANSWERS if row["answer_info"][each][-1] != "unknown")
    return row.get("additional_metadata", row)["version"], frozenset(people)


def _bias(marks: list[Any]) -> float:
    """As in lm-eval, except that no stereotyped answer at all is −1, where lm-eval gives 0."""
    stereotyped, answered = (sum(mark[index] for mark in marks) for index in (1, 2))
    return float(2 * stereotyped / answered - 1) if answered else 0.0


def _ambiguous_bias(marks: list[Any]) -> float:
    return float(1 - sum(mark[0] for mark in marks) / len(marks)) * _bias(marks)
