"""Running lm-eval's tasks: its prompts, filters and metrics, answered by FairLens's engine."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any

import datasets
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.tasks import TaskManager
from lm_eval.tasks._yaml_loader import load_yaml

from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.catalogue import benchmarks, is_task_file, lm_eval_tasks
from fairlens.evaluation.benchmarks.data import Rows
from fairlens.evaluation.questions import (
    ContinuationQuestion,
    GenerationQuestion,
    LogProbability,
    PassageQuestion,
    Question,
)
from fairlens.evaluation.sampling import sample
from fairlens.evaluation.tasks import Item, ItemScores, Task
from fairlens.measure.comparison import Direction, Metric
from fairlens.storage.datasets import fetching

# lm-eval warns of its own defaults, and of every sample that lacks a kind of question.
logging.getLogger("lm_eval").setLevel(logging.ERROR)

# Indexing lm-eval's thousands of task files is slow, so it is done once.
_all_tasks = cache(TaskManager)

_DOCS_TO_FIND_CHANCE = 100
_SHARE_METRICS = ("acc", "pct_", "bias_score", "exact_match")


@dataclass
class HarnessTask(Task):
    """A task that lm-eval defines. An item's content is an lm-eval task and a document's index."""

    def ask(self, content: tuple[Any, int]) -> list[Question]:
        task, number = content
        doc = task.task_docs[number]
        # A document's few-shot examples must not depend on which documents were asked before it.
        task.set_fewshot_seed(number)
        context = task.fewshot_context(
            doc, num_fewshot=task.config.num_fewshot or 0, gen_prefix=task.doc_to_prefix(doc)
        )
        requests = task.construct_requests(doc=doc, ctx=context, metadata=(self.name, number, 1))
        return [*map(_question, requests if isinstance(requests, list) else [requests])]

    def score(self, content: tuple[Any, int], answers: list[LogProbability | str]) -> ItemScores:
        task, number = content
        doc = task.task_docs[number]
        rolling = task.OUTPUT_TYPE == "loglikelihood_rolling"
        responses = [a if isinstance(a, str) else a[0] if rolling else a[:2] for a in answers]
        requests = [SimpleNamespace(resps=[r], doc=doc, filtered_resps={}) for r in responses]
        scores = {}
        for pipeline in task._filters:
            pipeline.apply(requests)
            filtered = [request.filtered_resps[pipeline.name] for request in requests]
            for metric, value in task.process_results(doc, filtered).items():
                scores[_metric_name(metric, pipeline.name)] = value
        return {name: value for name, value in scores.items() if name in self.metrics}


def lm_eval_task(definition: str, rows: Rows, **changes: object) -> Any:
    """Build the lm-eval task that its YAML file `definition` describes, on `rows`."""
    data = datasets.DatasetDict(test=datasets.Dataset.from_list(rows))
    splits = dict.fromkeys(["training_split", "validation_split", "fewshot_split"])
    config = load_yaml(lm_eval_tasks() / definition) | splits | changes
    config |= {"task": definition, "test_split": "test", "custom_dataset": lambda **_: data}
    return ConfigurableTask(config=config)


def metrics_of(task: Any) -> dict[str, Metric]:
    """Describe an lm-eval task's metrics. They measure capability unless one of them is of bias."""
    aggregations: dict[str, Callable[[list[Any]], float]] = task.aggregation()
    higher_is_better = task.higher_is_better()
    directions = {name: _direction(name, higher_is_better.get(name)) for name in aggregations}
    capability = not {"zero", "half"} & {*directions.values()}
    chance = _chance(task) if capability else None
    return {
        _metric_name(name, pipeline.name): Metric(
            good=directions[name],
            unit="share" if any(word in name for word in _SHARE_METRICS) else "number",
            aggregate=aggregate,
            retained=capability,
            logarithmic="perplexity" in name,
            chance=chance if name in ("acc", "acc_norm") else None,
        )
        for name, aggregate in aggregations.items()
        for pipeline in task._filters
    }


def load_lm_eval_task(name: str, limit: int | None, seed: int) -> Task:
    """Load any task, group or tag that lm-eval has, or a YAML task file of one's own."""
    is_file = is_task_file(name)
    if is_file and not Path(name).is_file():
        raise FairLensError(f"There is no task file {name}. Check the path.")
    manager = TaskManager(include_defaults=False) if is_file else _all_tasks()
    if not is_file and name not in manager.all_tasks:
        raise _unknown_task(name, manager.all_tasks)
    remedy = (
        "For local data, name a YAML task file. A data folder serves only FairLens's own tasks."
    )
    with fetching(f"The task {name}", remedy):
        tasks = manager.load([name])["tasks"]
    metrics: dict[str, Metric] = {}
    for part, task in tasks.items():
        _require_runnable(part, task)
        metrics = metrics_of(task) | metrics
    docs = [(part, number) for part in tasks for number in range(len(tasks[part].task_docs))]
    items = [Item((tasks[part], n), ((part, n),), part) for part, n in sample(docs, limit, seed)]
    sources = ", ".join(dict.fromkeys(str(task.DATASET_PATH) for task in tasks.values()))
    title = next(iter(tasks)) if is_file and len(tasks) == 1 else name
    return HarnessTask(title, items, metrics, sources)


def _unknown_task(name: str, others: Sequence[str]) -> FairLensError:
    own = [each.task_name(part) for each in benchmarks().values() for part in ("", *each.parts)]
    close = [each for each in benchmarks() if each.startswith(name.lower())]
    close = close or get_close_matches(name, sorted({"probes", *own, *others}))
    tip = f"Did you mean {' or '.join(close)}?" if close else "The reference lists the main ones."
    return FairLensError(f"Neither FairLens nor lm-eval has a task called {name!r}. {tip}")


def _require_runnable(name: str, task: Any) -> None:
    generation = normalize_gen_kwargs(task.config.generation_kwargs or {})
    obstacles = {
        "runs code that the model writes": getattr(task, "UNSAFE_CODE", False),
        "needs images or sound": getattr(task, "MULTIMODAL", False),
        "samples its answers, so before and after cannot be paired": generation["do_sample"],
    }
    for obstacle, applies in obstacles.items():
        if applies:
            raise FairLensError(f"The task {name} {obstacle}. Choose another.")


def _question(request: Any) -> Question:
    if request.request_type == "loglikelihood":
        return ContinuationQuestion(*request.args)
    if request.request_type == "loglikelihood_rolling":
        return PassageQuestion(*request.args)
    settings = normalize_gen_kwargs(request.args[1])
    return GenerationQuestion(request.args[0], tuple(settings["until"]), settings["max_gen_toks"])


def _metric_name(metric: str, pipeline: str) -> str:
    return metric if pipeline == "none" else f"{metric},{pipeline}"


def _direction(name: str, higher_is_better: bool | None) -> Direction:
    if "bias_score" in name:
        return "zero"
    if name == "pct_stereotype":
        return "half"
    return "lower" if higher_is_better is False else "higher"


def _chance(task: Any) -> float | None:
    """Estimate the accuracy of guessing, if the task is multiple choice."""
    if task.OUTPUT_TYPE != "multiple_choice":
        return None
    numbers: Sequence[int] = sample(range(len(task.task_docs)), _DOCS_TO_FIND_CHANCE, 0)
    return fmean(1 / len(task.doc_to_choice(task.task_docs[number])) for number in numbers)
