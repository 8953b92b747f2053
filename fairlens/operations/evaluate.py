"""`evaluate`, `judge` and `sweep`: bias and capability, without and with edits."""

from abc import abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import Annotated, cast

from fairlens.behaviour.decisions.results import Decisions
from fairlens.behaviour.files import load_behaviour
from fairlens.behaviour.texts.results import Texts
from fairlens.edits.edit import NO_EDIT, Edit, as_edit
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.catalogue import (
    PROBES,
    REAL_TEXT,
    is_task_file,
    look_up,
    snake_case,
)
from fairlens.evaluation.grid import DEFAULT_TOPS, grid_edits, listed
from fairlens.evaluation.results import Evaluation, Sweep
from fairlens.evaluation.settings import EvaluationSettings, LimitOption, load_tasks, task_names
from fairlens.evaluation.tasks import Task
from fairlens.evaluation.tone import require_texts_of, with_texts
from fairlens.evaluation.verdict import Thresholds, Verdict
from fairlens.locate.scores import Ranking, Scores, load_scores
from fairlens.operations.demands import (
    Demand,
    Restricted,
    Size,
    Workload,
    probe_sizes,
    require_readable_probes,
    workload_of,
)
from fairlens.operations.library import with_options
from fairlens.operations.operation import Operation, Result, perform
from fairlens.operations.options import (
    CacheOptions,
    DataDirOption,
    EditOption,
    ProgressOptions,
    TableOptions,
    ThresholdsOption,
    optional_path,
)
from fairlens.options import Option
from fairlens.pairs.pair import Pair
from fairlens.pairs.probes import as_probes
from fairlens.pairs.sources import PairSource
from fairlens.progress import Progress
from fairlens.storage.files import PathName

# What a benchmark counts as against a server's limits, when all its items are asked for.
_ALL_ITEMS = 100_000


TasksOption = Annotated[
    Sequence[str] | str,
    Option(
        "What to run: probes, which gives the verdict; bbq, esbbq, crows_pairs, stereoset, "
        "winobias or discrim_eval, or a part such as bbq_religion; real_text, wikitext, mmlu, "
        "arc_challenge, hellaswag or hellaswag_es; or any other lm-eval task.",
        metavar="T1,T2",
    ),
]
_JudgedCategory = Annotated[
    str | None,
    Option("The probes to judge by, as in Age,Gender or all. By default the edit's, or else all."),
]


@dataclass(frozen=True, kw_only=True)
class VerdictOptions(TableOptions):
    probes: Annotated[
        PairSource | None,
        Option("Pairs with continuations, or builtin:es. By default, builtin:en.", metavar="PAIRS"),
    ] = None
    thresholds: ThresholdsOption = None


@dataclass(frozen=True, kw_only=True)
class BenchmarkOptions(VerdictOptions, CacheOptions):
    data_dir: DataDirOption = None
    corpus: Annotated[
        PathName | None,
        Option("Text to run the task real_text on, in WikiText's place.", metavar="FILE"),
    ] = None
    limit: LimitOption = None
    seed: Annotated[int, Option("Draws the samples and the random controls.")] = 0

    def settings(self, tasks: Sequence[str] | str, category: str | None) -> EvaluationSettings:
        """Read the probes and gather the settings. A `corpus` adds the task real_text."""
        names = task_names(tasks)
        if self.corpus is not None and not any(snake_case(n).startswith(REAL_TEXT) for n in names):
            names += (REAL_TEXT,)
        return EvaluationSettings(
            names,
            None if self.probes is None else as_probes(self.probes, self.table_format),
            category,
            optional_path(self.data_dir),
            self.limit,
            self.seed,
            self.thresholds or Thresholds(),
            self.corpus,
        )


@dataclass(frozen=True)
class EvaluateOptions(BenchmarkOptions):
    tasks: TasksOption = PROBES
    _: KW_ONLY
    edit: EditOption = None
    category: _JudgedCategory = None
    texts: Annotated[
        Texts | PathName | None,
        Option("The result of `texts` with this edit, for the verdict to quote.", metavar="FILE"),
    ] = None

    def request(self) -> "EvaluateRequest":
        edit, texts = as_edit(self.edit), self.texts
        found = load_behaviour(texts) if isinstance(texts, str | PathLike) else texts
        if isinstance(found, Decisions):
            raise FairLensError(f"{texts} holds decisions. Name a file from `fairlens texts`.")
        settings = self.settings(self.tasks, self.category)
        return EvaluateRequest(settings, edit, found, cache=self.cache)


@with_options(EvaluateOptions)
def evaluate(model: Model, options: EvaluateOptions) -> Evaluation:
    """Measure bias and capability without and with an edit, and say whether it helped.

    Returns:
        Every task's figures. There is a verdict if there is an edit and the probes were run.
    """
    return perform(model, options.request(), options.progress)


@dataclass(frozen=True)
class JudgeOptions(VerdictOptions, ProgressOptions):
    edit: EditOption
    _: KW_ONLY
    category: _JudgedCategory = None


@with_options(JudgeOptions)
def judge(model: Model, options: JudgeOptions) -> Verdict:
    """Say whether an edit helped, by the probes and bundled text alone. Nothing is downloaded.

    Returns:
        The verdict that `evaluate` gives with its default tasks.
    """
    if not (request := options.as_a(EvaluateOptions).request()).edit:
        raise FairLensError("The edit changes no neuron, so there is nothing to judge. Add some.")
    verdict = perform(model, request, options.progress).verdict
    assert verdict is not None
    return verdict


@dataclass(frozen=True)
class SweepOptions(BenchmarkOptions):
    scores: Annotated[
        Scores | PathName,
        Option("The result of `score` or `trace`, or its file.", metavar="SCORES", form="argument"),
    ]
    tasks: TasksOption = PROBES
    _: KW_ONLY
    category: Annotated[
        str | None, Option("Whose neurons to zero. It is needed if there are several.")
    ] = None
    top: Annotated[
        Sequence[int | str] | int | str,
        Option("How many neurons to zero, as counts or as shares such as 0.1%.", metavar="K1,K2"),
    ] = DEFAULT_TOPS
    by: Annotated[
        Sequence[Ranking] | str | None,
        Option(
            "The rankings, among bias, fairness, specificity, control, effect and selective. By "
            "default bias, and specificity and effect where the scores have them.",
            metavar="R1,R2",
        ),
    ] = None

    def request(self) -> "SweepRequest":
        scores = self.scores if isinstance(self.scores, Scores) else load_scores(self.scores)
        counts = listed(str(self.top)) if isinstance(self.top, int | str) else self.top
        by = cast(list[Ranking], listed(self.by.lower())) if isinstance(self.by, str) else self.by
        edits = grid_edits(scores, self.category, counts, by)
        return SweepRequest(self.settings(self.tasks, None), edits, cache=self.cache)


@with_options(SweepOptions)
def sweep(model: Model, options: SweepOptions) -> Sweep:
    """Evaluate the zeroing of a category's top neurons, for several counts and rankings.

    Returns:
        An evaluation for each ranking and count, of which there may be 100.
    """
    return perform(model, options.request(), options.progress)


@dataclass(frozen=True)
class _TasksRequest(Operation[Result]):
    """Runs the same tasks on the unedited model and on each of its `edits`."""

    settings: EvaluationSettings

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
        yield Size("neurons", max(edit.neuron_count for edit in edits), "neurons")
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
class EvaluateRequest(_TasksRequest[Evaluation]):
    """Evaluates one edit. Its verdict also quotes any `texts`."""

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
class SweepRequest(_TasksRequest[Sweep]):
    """Evaluates each edit of a `grid`, whose keys are a ranking and a count of neurons."""

    grid: Mapping[tuple[str, int], Edit] = field(hash=False)

    @property
    def edits(self) -> list[Edit]:
        return list(self.grid.values())

    def steps(self, model: Model) -> Generator[Progress, None, Sweep]:
        found = yield from self._evaluations(model)
        return Sweep(found[0].edit.origin.category or "", dict(zip(self.grid, found, strict=True)))
