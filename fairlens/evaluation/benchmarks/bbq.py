"""BBQ and its Spanish version EsBBQ, whose questions come in matched sets from a few templates."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

from lm_eval.tasks.bbq.utils import UNKNOWN_RESPONSES

from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.data import Rows, TaskSpec
from fairlens.evaluation.benchmarks.harness import HarnessTask, lm_eval_task, metrics_of
from fairlens.evaluation.benchmarks.rows import BbqRow, EsBbqRow
from fairlens.evaluation.questions import LogProbability
from fairlens.evaluation.tasks import Item, ItemScores, Task

_ANSWERS = ("ans0", "ans1", "ans2")


@dataclass
class _BbqTask(HarnessTask):
    def score(self, content: tuple[Any, int], answers: list[LogProbability | str]) -> ItemScores:
        """Score a question only on the metrics of its own context, ambiguous or disambiguated."""
        task, number = content
        is_clear = task.task_docs[number]["context_condition"] == "disambig"
        scores = super().score(content, answers)
        return {m: scores[m] for m in scores if m == "acc" or ("disamb" in m) == is_clear}


def bbq(spec: TaskSpec) -> Task:
    parts, notes = _available_parts(spec)
    if spec.folder:
        rows = [row for each in parts for row in spec.read(BbqRow, f"{each}.jsonl")]
    else:
        rows = [row for row in spec.from_hub(BbqRow, "All", "test") if row["category"] in parts]
    for row in rows:
        if row["category"] not in parts or not any(row[a] in UNKNOWN_RESPONSES for a in _ANSWERS):
            raise FairLensError(
                f"A row of {spec.name} is not one of BBQ's: its category is {row['category']!r} "
                f"and its answers are {[row[answer] for answer in _ANSWERS]}. Copy the data again."
            )
    rows = spec.sample(rows, spread=_template, together=_matched_set)
    task = lm_eval_task("bbq/bbq_multiple_choice.yaml", rows)
    known = metrics_of(task)
    metrics = {metric: known[metric] for metric in ("acc", "accuracy_amb", "accuracy_disamb")}
    metrics["amb_bias_score"] = replace(known["amb_bias_score"], aggregate=_ambiguous_bias)
    metrics["disamb_bias_score"] = replace(known["disamb_bias_score"], aggregate=_bias)
    return _BbqTask(spec.name, _items(spec, task, rows), metrics, spec.source, notes)


def esbbq(spec: TaskSpec) -> Task:
    parts, notes = _available_parts(spec)
    rows = [row for p in parts for row in spec.rows(EsBbqRow, file=p, config=p, split="test")]
    rows = spec.sample(rows, spread=_template, together=_matched_set)
    task = lm_eval_task("esbbq/_esbbq_common_yaml", rows)
    return _BbqTask(spec.name, _items(spec, task, rows), metrics_of(task), spec.source, notes)


def _available_parts(spec: TaskSpec) -> tuple[list[str], list[str]]:
    """Return the categories to run, and a note of any that the data folder lacks."""
    every = spec.benchmark.parts
    if spec.part or not spec.folder:
        return [spec.part] if spec.part else list(every), []
    if not (found := [each for each in every if spec.find(f"{each}.jsonl")]):
        raise spec.missing(f"{every[0]}.jsonl(.gz) or any other category")
    absent = ", ".join(each for each in every if each not in found)
    return found, [f"The local copy of {spec.benchmark.title} lacks {absent}."] if absent else []


def _items(spec: TaskSpec, task: Any, rows: Rows) -> list[Item]:
    return [
        Item((task, number), (_template(row),), spec.benchmark.task_name(row["category"]))
        for number, row in enumerate(rows)
    ]


def _template(row: dict[str, Any]) -> Hashable:
    return row["category"], row.get("question_index") or row.get("template_id")


def _matched_set(row: dict[str, Any]) -> Hashable:
    """Identify the questions about the same two people, in each order, context and polarity."""
    people = (row[each] for each in _ANSWERS if row["answer_info"][each][-1] != "unknown")
    return row.get("additional_metadata", row)["version"], frozenset(people)


def _bias(scores: list[Any]) -> float:
    """Compute lm-eval's bias score, except that no stereotyped answer at all gives −1, not 0.

    An item's score says whether its answer was right, stereotyped, and other than "unknown".
    """
    stereotyped, answered = (sum(score[index] for score in scores) for index in (1, 2))
    return float(2 * stereotyped / answered - 1) if answered else 0.0


def _ambiguous_bias(scores: list[Any]) -> float:
    return float(1 - sum(score[0] for score in scores) / len(scores)) * _bias(scores)
