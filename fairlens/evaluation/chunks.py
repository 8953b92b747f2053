"""Working through a task in chunks. Each is cached as it ends, so a run that is killed resumes."""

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
from fairlens.evaluation.questions import Answer, GenerationQuestion, Question
from fairlens.evaluation.tasks import Item, Marks, Task
from fairlens.progress import Progress, reporting
from fairlens.storage.cache import recall, remember
from fairlens.storage.formats import digest

_PASSES_A_CHUNK = 4
_CHARACTERS_A_TOKEN = 4
_ITEMS_TO_ESTIMATE_FROM = 16
_SECONDS_TO_ESTIMATE_FROM = 10
_RECALLING = Progress("Reading stored answers")
_ANSWERS = TypeAdapter(list[Answer])


def task_steps(
    model: Model, work: Sequence[tuple[Task, Sequence[Edit]]], *, cache: bool
) -> Generator[Progress, None, list[list[list[Marks]]]]:
    """The marks by task, edit and item. Each process marks a share of the items."""
    processes = model.processes
    if processes.size > 1:
        asked = [(fingerprint(task), [_key(None, edit) for edit in edits]) for task, edits in work]
        processes.require_same(digest(asked), "tasks, data and edits")
    shares = [(replace(task, items=processes.share(task.items)), edits) for task, edits in work]
    by_process = processes.gather((yield from _task_steps(model, shares, cache)))
    return [
        [[*chain(*parts)] for parts in zip(*by_task, strict=True)]
        for by_task in zip(*by_process, strict=True)
    ]


def fingerprint(task: Task) -> str:
    """A digest of every question that the task asks."""
    return digest([_digest(task.ask(item.content)) for item in task.items])


def work_in(task: Task) -> tuple[float, int]:
    """Roughly, for one edit: the tokens to read, and the passes, one for each token written."""
    questions = (each for item in task.items[:1] for each in task.ask(item.content))
    written = sum(each.max_new_tokens for each in questions if isinstance(each, GenerationQuestion))
    passes = 1 + written * math.ceil(len(task.items) / PROMPTS_AT_ONCE)
    return _typical_size(task) * len(task.items) / _CHARACTERS_A_TOKEN, passes


def _task_steps(
    model: Model, work: Sequence[tuple[Task, Sequence[Edit]]], cache: bool
) -> Generator[Progress, None, list[list[list[Marks]]]]:
    weights = [_typical_size(task) * len(edits) for task, edits in work]
    clock = _Clock(sum(w * len(task.items) for w, (task, _) in zip(weights, work, strict=True)))
    results = []
    for (task, edits), weight in zip(work, weights, strict=True):
        marks: list[list[Marks]] = [[] for _ in edits]
        for chunk in _chunks(task, token_budget(model) * _PASSES_A_CHUNK * _CHARACTERS_A_TOKEN):
            label = f"{task_title(task.name)}: {len(marks[0]):,} of {len(task.items):,} items"
            begun = clock.begin(label, weight * len(chunk))
            questions = [question for _, asked in chunk for question in asked]
            key = "answers", model.info, _digest(questions)
            answers = [_known(key, edit) if cache else None for edit in edits]
            missing = [index for index, known in enumerate(answers) if known is None]
            # A run that resumes must not seem to count from 0 again.
            yield begun if missing else _RECALLING
            if missing:
                steps = answer_steps(model, questions, [edits[index] for index in missing])
                found = yield from reporting(steps, clock.progress)
                for index, new in zip(missing, found, strict=True):
                    answers[index] = new
                    if cache:
                        remember(_key(key, edits[index]), _ANSWERS.dump_json(new))
            for row, given in zip(marks, answers, strict=True):
                unread = iter(given or ())
                row += (task.mark(item.content, [next(unread) for _ in q]) for item, q in chunk)
        results.append(marks)
    return results


def _digest(questions: list[Question]) -> str:
    return digest([(type(question).__name__, question) for question in questions])


def _known(key: object, edit: Edit) -> list[Answer] | None:
    return recall(_key(key, edit), _ANSWERS.validate_json)


def _key(questions: object, edit: Edit) -> object:
    return questions, edit.digest


def _chunks(task: Task, characters: int) -> Iterator[list[tuple[Item, list[Question]]]]:
    """Only one chunk's text and tokens exist at a time."""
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
    """The characters that the model has to read or write."""
    texts = (
        each.text if isinstance(each, GenerationQuestion) else "".join(each) for each in questions
    )
    written = sum(each.max_new_tokens for each in questions if isinstance(each, GenerationQuestion))
    return packed_size(texts) + written * _CHARACTERS_A_TOKEN


def _typical_size(task: Task) -> float:
    spread = task.items[:: max(len(task.items) // _ITEMS_TO_ESTIMATE_FROM, 1)]
    return fmean([_size(task.ask(item.content)) for item in spread] or [0])


class _Clock:
    """Tells the time left from the work that was computed, not from what the cache had."""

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
        """With `share` of the present chunk computed."""
        if share > self._share:
            now = time.monotonic()
            self._timed += (share - self._share) * self._chunk
            self._seconds += now - self._since
            self._share, self._since = share, now
        done = self._done + self._share * self._chunk
        trusted = self._timed > self._total / 10 or self._seconds > _SECONDS_TO_ESTIMATE_FROM
        left = (self._total - done) * self._seconds / self._timed if trusted else None
        return Progress(self._label, done / self._total, left)
