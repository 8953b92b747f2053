"""Asking for an evaluation, of one edit or of a sweep's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from fairlens.edits.edit import Edit, require_applicable
from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.catalogue import PROBES, is_task_file, look_up
from fairlens.evaluation.results import Evaluation
from fairlens.evaluation.settings import Settings, load_tasks
from fairlens.evaluation.tasks import Task
from fairlens.jobs.limits import LOCAL, Limits, require_at_most, require_short_probes
from fairlens.operations.score import Uncached
from fairlens.progress import Progress

if TYPE_CHECKING:
    from fairlens.engine.model import Model


@dataclass(frozen=True)
class EvaluateRequest(Uncached):
    """Its steps cache each finished chunk themselves, so that a run that is cut off resumes."""

    edits: tuple[Edit, ...]
    settings: Settings

    def admit(self, model: Model, limits: Limits) -> None:
        require_at_most(len(self.edits), limits.sweep_edits, "edits")
        for edit in self.edits:
            require_applicable(edit, model.info)
            require_at_most(len(edit), limits.neurons, "neurons")
        benchmarks = [name for name in self.settings.tasks if name != PROBES]
        items = self.settings.limit or LOCAL.items
        for name in benchmarks:
            require_at_most(items, limits.items, "items")
            _require_allowed(name, limits)
        require_short_probes(self.settings.probes or (), model.tokenizer, limits)
        size = len(self.edits) * (self._probes() + items * len(benchmarks))
        require_at_most(size, limits.job_items, "items over all edits and tasks")
        # A download must hold up neither the model's thread nor a GPU.
        _ = self._tasks

    def steps(self, model: Model) -> Iterator[Progress | tuple[Evaluation, ...]]:
        from fairlens.evaluation.evaluating import evaluation_steps

        evaluations = yield from evaluation_steps(model, self.edits, self.settings, self._tasks)
        yield tuple(evaluations)

    def _probes(self) -> int:
        if PROBES not in self.settings.tasks:
            return 0
        return len(load_tasks(replace(self.settings, tasks=(PROBES,)), self.edits)[0].items)

    @cached_property
    def _tasks(self) -> list[Task]:
        return load_tasks(self.settings, self.edits)

    def __reduce__(self) -> tuple[object, ...]:
        """lm-eval's tasks cannot be pickled, so another process loads them again."""
        return type(self), (self.edits, self.settings)


def _require_allowed(name: str, limits: Limits) -> None:
    # A task file can name Python code to run.
    if is_task_file(name) or (limits.public and not look_up(name)):
        raise FairLensError(f"This dashboard does not run {name!r}. Use the command line.")
