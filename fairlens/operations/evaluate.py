"""Evaluating one edit, or a sweep's."""

from abc import abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from fairlens.behaviour.texts.results import Texts
from fairlens.edits.edit import NO_EDIT, Edit, as_edit
from fairlens.edits.part import Part
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.catalogue import PROBES, is_task_file, look_up
from fairlens.evaluation.grid import DEFAULT_TOPS, grid_edits
from fairlens.evaluation.results import Evaluation, Sweep
from fairlens.evaluation.settings import Settings, load_tasks, settings_from
from fairlens.evaluation.tasks import Task
from fairlens.evaluation.tone import require_texts_of, with_texts
from fairlens.evaluation.verdict import Thresholds, Verdict
from fairlens.locate.scores import Ranking, Scores
from fairlens.operations.demands import (
    Demand,
    Restricted,
    Size,
    Workload,
    probe_sizes,
    require_readable_probes,
    workload_of,
)
from fairlens.operations.operation import Operation, Result, perform
from fairlens.pairs.pair import Pair
from fairlens.progress import Progress, Reporter, ignore_progress
from fairlens.storage.files import PathName

# What a benchmark counts as against a server's limits, when all its items are asked for.
_ALL_ITEMS = 100_000


def evaluate(
    model: Model,
    tasks: Sequence[str] | str = PROBES,
    *,
    edit: Edit | Part | None = None,
    category: str | None = None,
    probes: Sequence[Pair] | PathName | None = None,
    data_dir: PathName | None = None,
    corpus: PathName | None = None,
    limit: int | None = None,
    seed: int = 0,
    thresholds: Thresholds | None = None,
    texts: Texts | None = None,
    cache: bool = True,
    progress: Reporter = ignore_progress,
) -> Evaluation:
    """Run `tasks` without and with `edit`. The task "probes" brings the verdict.

    `limit` takes a sample of each benchmark. `probes` are the bundled English ones unless given,
    and `category` is the edit's own where it has one, or else "all". The verdict quotes what any
    `texts` of the same edit show. A `corpus` takes WikiText's place in the task "real_text".
    """
    settings = settings_from(tasks, probes, category, data_dir, limit, seed, thresholds, corpus)
    return perform(model, EvaluateRequest(settings, as_edit(edit), texts, cache=cache), progress)


def judge(
    model: Model,
    edit: Edit | Part,
    *,
    category: str | None = None,
    probes: Sequence[Pair] | PathName | None = None,
    thresholds: Thresholds | None = None,
    progress: Reporter = ignore_progress,
) -> Verdict:
    """Whether `edit` helped, by the probes and bundled text alone. Nothing is downloaded."""
    if not (edit := as_edit(edit)):
        raise FairLensError("The edit changes no neuron, so there is nothing to judge. Add some.")
    verdict = evaluate(
        model, edit=edit, category=category, probes=probes, thresholds=thresholds, progress=progress
    ).verdict
    assert verdict is not None
    return verdict


def sweep(
    model: Model,
    scores: Scores,
    tasks: Sequence[str] | str = PROBES,
    *,
    category: str | None = None,
    top: Sequence[int | str] = DEFAULT_TOPS,
    by: Sequence[Ranking] | Ranking | None = None,
    probes: Sequence[Pair] | PathName | None = None,
    data_dir: PathName | None = None,
    corpus: PathName | None = None,
    limit: int | None = None,
    seed: int = 0,
    thresholds: Thresholds | None = None,
    cache: bool = True,
    progress: Reporter = ignore_progress,
) -> Sweep:
    """`evaluate` the zeroing of a category's top neurons, for each count and each ranking."""
    counts = [top] if isinstance(top, int | str) else top
    edits = grid_edits(scores, category, counts, [by] if isinstance(by, str) else by)
    settings = settings_from(tasks, probes, None, data_dir, limit, seed, thresholds, corpus)
    return perform(model, SweepRequest(settings, edits, cache=cache), progress)


@dataclass(frozen=True)
class _Evaluating(Operation[Result]):
    settings: Settings

    resumes = True

    @property
    @abstractmethod
    def edits(self) -> list[Edit]: ...

    @cached_property
    def tasks(self) -> list[Task]:
        return load_tasks(self.settings, self.edits)

    @property
    def needs_glu(self) -> bool:
        return any(edit.needs_glu for edit in self.edits)

    def prepare(self) -> None:
        _ = self.tasks

    def validate(self, model: Model) -> None:
        for edit in self.edits:
            edit.require_applicable(model.info)
        if self.settings.probes:
            require_readable_probes(model, self.settings.probes, {*self._used_probes()})

    def _used_probes(self) -> list[Pair]:
        if PROBES not in self.settings.tasks:
            return []
        task, *_ = load_tasks(replace(self.settings, tasks=(PROBES,)), self.edits)
        return [item.content for item in task.items]

    def cost(self, model: Model) -> Iterator[Demand]:
        settings, edits = self.settings, self.edits
        yield Size("sweep_edits", len(edits), "edits")
        yield Size("neurons", max(map(len, edits)), "neurons")
        items, total = settings.limit or _ALL_ITEMS, 0
        for name in (name for name in settings.tasks if name != PROBES):
            yield Size("items", items, "items")
            refusal = f"This dashboard does not run {name!r}. Use the command line."
            # A task file can name Python code to run.
            if is_task_file(name) or not look_up(name):
                yield Restricted(refusal, "command line" if is_task_file(name) else "host")
            total += items
        yield from probe_sizes(model, settings.probes or ())
        total += len(self._used_probes())
        yield Size("job_items", len(edits) * total, "items over all edits and tasks")

    def workload(self, model: Model) -> Workload:
        controls = sum(len(edit.controls(model.info, self.settings.seed)) for edit in self.edits)
        # Only the probes are run with the controls.
        probes = [task for task in self.tasks if task.name == PROBES]
        plain, controlled = (
            workload_of(self.tasks, 1 + len(self.edits)),
            workload_of(probes, controls),
        )
        return Workload(plain.tokens + controlled.tokens, plain.passes + controlled.passes)

    def _evaluations(self, model: Model) -> Generator[Progress, None, list[Evaluation]]:
        from fairlens.evaluation.evaluating import evaluation_steps

        yield Progress("Loading the tasks")
        steps = evaluation_steps(model, self.edits, self.settings, self.tasks, cache=self.cache)
        return (yield from steps)


@dataclass(frozen=True)
class EvaluateRequest(_Evaluating[Evaluation]):
    edit: Edit = NO_EDIT
    texts: Texts | None = field(default=None, hash=False)

    @property
    def edits(self) -> list[Edit]:
        return [self.edit]

    def validate(self, model: Model) -> None:
        super().validate(model)
        if self.texts:
            require_texts_of(self.texts, model.info, self.edit)

    def steps(self, model: Model) -> Generator[Progress, None, Evaluation]:
        [evaluation] = yield from self._evaluations(model)
        return with_texts(evaluation, self.texts) if self.texts else evaluation


@dataclass(frozen=True)
class SweepRequest(_Evaluating[Sweep]):
    """`grid` has the edits by ranking and count."""

    grid: Mapping[tuple[str, int], Edit] = field(hash=False)

    @property
    def edits(self) -> list[Edit]:
        return list(self.grid.values())

    def steps(self, model: Model) -> Generator[Progress, None, Sweep]:
        found = yield from self._evaluations(model)
        return Sweep(found[0].edit.origin.category or "", dict(zip(self.grid, found, strict=True)))
