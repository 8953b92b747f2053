"""Running tasks on a model in chunks of items, each cached as it ends, so a killed run resumes."""

import math
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from statistics import fmean

from pydantic import TypeAdapter

from fairlens.edits.edit import Edit
from fairlens.engine.batches import packed_size, token_budget
from fairlens.engine.model import Model
from fairlens.evaluation.display import task_title
from fairlens.evaluation.inference import PROMPTS_AT_ONCE, answer_steps
from fairlens.evaluation.questions import TAGS, Answer, GenerationQuestion, Question
from fairlens.evaluation.tasks import Item, ItemScores, Task
from fairlens.progress import Progress, reporting
from fairlens.storage.cache import recall, remember
from fairlens.storage.formats import digest

_PASSES_A_CHUNK = 4
_CHARACTERS_A_TOKEN = 4
_ITEMS_TO_ESTIMATE_FROM = 16
_SECONDS_TO_ESTIMATE_FROM = 10
_READING_CACHE = Progress("Reading stored answers")
_ANSWERS = TypeAdapter(list[Answer])


def task_steps(
    model: Model, work: Sequence[tuple[Task, Sequence[Edit]]], *, cache: bool
) -> Generator[Progress, None, list[list[list[ItemScores]]]]:
    """Run each task under each of its edits, and return the scores by task, edit and item.

    With several processes, each scores a share of the items.
    """
    processes = model.processes
    if processes.size > 1:
        plan = [(fingerprint(task), [edit.digest for edit in edits]) for task, edits in work]
        processes.require_same(digest(plan), "tasks, data and edits")
    shares = [(replace(task, items=processes.share(task.items)), edits) for task, edits in work]
    by_process = processes.gather((yield from _local_steps(model, shares, cache)))
    return [
        [[*chain(*parts)] for parts in zip(*by_task, strict=True)]
        for by_task in zip(*by_process, strict=True)
    ]


def fingerprint(task: Task) -> str:
    """Return a digest of every question that the task asks."""
    return digest([_digest(task.ask(item.content)) for item in task.items])


def estimated_work(task: Task) -> tuple[float, int]:
    """Estimate the tokens to read and the forward passes for one edit. A new token takes a pass."""
    new_tokens = sum(_new_tokens(task.ask(item.content)) for item in task.items[:1])
    passes = 1 + new_tokens * math.ceil(len(task.items) / PROMPTS_AT_ONCE)
    return _mean_size(task) * len(task.items) / _CHARACTERS_A_TOKEN, passes


def _local_steps(
    model: Model, work: Sequence[tuple[Task, Sequence[Edit]]], cache: bool
) -> Generator[Progress, None, list[list[list[ItemScores]]]]:
    """Do this process's share of `task_steps`."""
    weights = [_mean_size(task) * len(edits) for task, edits in work]
    timer = _ChunkTimer(sum(w * len(t.items) for w, (t, _) in zip(weights, work, strict=True)))
    results = []
    for (task, edits), weight in zip(work, weights, strict=True):
        scores: list[list[ItemScores]] = [[] for _ in edits]
        for chunk in _chunks(task, token_budget(model) * _PASSES_A_CHUNK * _CHARACTERS_A_TOKEN):
            label = f"{task_title(task.name)}: {len(scores[0]):,} of {len(task.items):,} items"
            start = timer.begin(label, weight * len(chunk))
            questions = [question for _, asked in chunk for question in asked]
            chunk_key = "answers", model.info, _digest(questions)
            keys = [(chunk_key, edit.digest) for edit in edits]
            answers = [recall(key, _ANSWERS.validate_json) if cache else None for key in keys]
            missing = [index for index, cached in enumerate(answers) if cached is None]
            # A run that resumes must not seem to count from 0 again.
            yield start if missing else _READING_CACHE
            if missing:
                steps = answer_steps(model, questions, [edits[index] for index in missing])
                computed = yield from reporting(steps, timer.progress)
                for index, new in zip(missing, computed, strict=True):
                    answers[index] = new
                    if cache:
                        remember(keys[index], _ANSWERS.dump_json(new))
            for row, of_edit in zip(scores, answers, strict=True):
                unread = iter(of_edit or ())
                row += (task.score(item.content, [next(unread) for _ in q]) for item, q in chunk)
        results.append(scores)
    return results


def _digest(questions: list[Question]) -> str:
    return digest([(TAGS[type(question)], question) for question in questions])


def _chunks(task: Task, characters: int) -> Iterator[list[tuple[Item, list[Question]]]]:
    """Split a task's items lazily, so that only one chunk's text and tokens exist at a time."""
    chunk, size, prompts = [], 0, 0
    for item in task.items:
        questions = task.ask(item.content)
        chunk.append((item, questions))
        size += _size(questions)
        prompts += sum(isinstance(question, GenerationQuestion) for question in questions)
        if prompts >= PROMPTS_AT_ONCE or (size >= characters and not prompts):
            yield chunk
            chunk, size, prompts = [], 0, 0
    if chunk:
        yield chunk


def _size(questions: list[Question]) -> int:
    """Count the characters that the model must read or write. A shared prefix counts once."""
    texts = (q.text if isinstance(q, GenerationQuestion) else "".join(q) for q in questions)
    return packed_size(texts) + _new_tokens(questions) * _CHARACTERS_A_TOKEN


def _new_tokens(questions: list[Question]) -> int:
    return sum(each.max_new_tokens for each in questions if isinstance(each, GenerationQuestion))


def _mean_size(task: Task) -> float:
    spread = task.items[:: max(len(task.items) // _ITEMS_TO_ESTIMATE_FROM, 1)]
    return fmean([_size(task.ask(item.content)) for item in spread] or [0])


class _ChunkTimer:
    """Estimates the time left from the work that was computed, leaving out cache hits."""

    def __init__(self, total: float) -> None:
        self._total = max(total, 1)
        self._label = ""
        self._done = self._chunk = self._share = self._timed = self._seconds = self._since = 0.0

    def begin(self, label: str, work: float) -> Progress:
        """Count the last chunk as done, and start on one of `work` characters."""
        self._done += self._chunk
        self._label, self._chunk, self._share, self._since = label, work, 0, time.monotonic()
        return self.progress(0)

    def progress(self, share: float) -> Progress:
        """Report that `share` of the current chunk is computed."""
        if share > self._share:
            now = time.monotonic()
            self._timed += (share - self._share) * self._chunk
            self._seconds += now - self._since
            self._share, self._since = share, now
        done = self._done + self._share * self._chunk
        reliable = self._timed > self._total / 10 or self._seconds > _SECONDS_TO_ESTIMATE_FROM
        left = (self._total - done) * self._seconds / self._timed if reliable else None
        return Progress(self._label, done / self._total, left)
