"""An evaluation's settings, and loading the tasks that they name."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Annotated

from fairlens.edits.edit import Edit
from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.catalogue import PROBES, REAL_TEXT, is_task_file, look_up
from fairlens.evaluation.benchmarks.data import TaskSpec
from fairlens.evaluation.probing import ProbeTask, neutral_text, probe_task
from fairlens.evaluation.retention import bundled_passages, real_text
from fairlens.evaluation.tasks import Task
from fairlens.evaluation.verdict import Thresholds
from fairlens.options import Option
from fairlens.pairs.pair import PairSet
from fairlens.pairs.probes import categories_named, load_probes, probe_categories
from fairlens.storage.corpus import load_corpus, wikitext
from fairlens.storage.datasets import require_data_folder
from fairlens.storage.files import PathName

# Each benchmark's module and function. They are imported on use, so that a run of the probes alone
# waits for neither lm-eval nor datasets.
_BUILDERS = {
    "bbq": "bbq.bbq",
    "esbbq": "bbq.esbbq",
    "crows_pairs_english": "crows.crows_pairs",
    "stereoset": "stereoset.stereoset",
    "winobias": "winobias.winobias",
    "discrim_eval": "discrim.discrim_eval",
    "wikitext": "standard.wikitext",
    "mmlu": "standard.mmlu",
    "arc_challenge": "standard.arc_challenge",
    "hellaswag": "standard.hellaswag",
    "hellaswag_es": "standard.hellaswag_es",
}

LimitOption = Annotated[
    int | None, Option("How many items of each benchmark to sample.", 1, metavar="N")
]


@dataclass(frozen=True)
class EvaluationSettings:
    tasks: tuple[str, ...] = (PROBES,)
    probes: PairSet | None = None
    category: str | None = None
    data_dir: Path | None = None
    limit: int | None = None
    seed: int = 0
    thresholds: Thresholds = field(default_factory=Thresholds)
    corpus: PathName | None = None

    def __post_init__(self) -> None:
        if not self.tasks:
            raise FairLensError(
                "No task is named. Name some, such as probes,bbq_religion,wikitext."
            )
        require_data_folder(self.data_dir)


def task_names(tasks: Sequence[str] | str) -> tuple[str, ...]:
    """Return the distinct names in a list, or in text that has commas or spaces between them."""
    return tuple(dict.fromkeys(filter(None, _names(tasks) if isinstance(tasks, str) else tasks)))


def _names(text: str) -> Iterator[str]:
    """Split at commas, and at spaces too unless they are in a task file's path."""
    for piece in text.split(","):
        yield from [piece.strip()] if is_task_file(piece.strip()) else piece.split()


def load_tasks(settings: EvaluationSettings, edits: Sequence[Edit]) -> list[Task]:
    """Load the named tasks, and with probes also the neutral text and the bundled passages.

    The probes leave out any pair that helped to choose one of `edits`.
    """
    seen = {each for edit in edits for each in edit.origin.pair_hashes}
    made_for = edits[0].origin.category
    tasks = [_load(name, settings, seen, made_for) for name in settings.tasks]
    probes = [task for task in tasks if isinstance(task, ProbeTask)]
    if settings.category and not probes:
        raise FairLensError(
            "A category chooses among the probes, which are not in the tasks. Add probes, or name "
            "a benchmark's part, such as bbq_religion."
        )
    if len(probes) > 1:
        raise FairLensError(
            "Several sets of probes are named, and there is one verdict. Name one, or use "
            "probes with no category for all of them."
        )
    for task in probes:
        tasks += neutral_text(task.language), *bundled_passages(task.categories, task.language)
    return tasks


def _load(
    name: str, settings: EvaluationSettings, seen: Collection[str], made_for: str | None
) -> Task:
    family, _, part = name.partition("_")
    if family.lower() == PROBES:
        probes = load_probes("builtin:en") if settings.probes is None else settings.probes
        covered = probe_categories(probes)
        is_covered = made_for and set(categories_named(made_for, covered)) <= set(covered)
        category = part or settings.category or (made_for if is_covered else None)
        return probe_task(name, probes, category, seen)
    if (found := look_up(name)) is None:
        from fairlens.evaluation.benchmarks.harness import load_lm_eval_task

        return load_lm_eval_task(name, settings.limit, settings.seed)
    benchmark, part = found
    spec = TaskSpec(benchmark, settings.data_dir, name, part, settings.limit, settings.seed)
    if benchmark.name == REAL_TEXT:
        corpus = load_corpus(settings.corpus) if settings.corpus else wikitext("test", spec.folder)
        return real_text(name, corpus, part, spec.limit, spec.seed)
    module, function = _BUILDERS[benchmark.name].split(".")
    task: Task = getattr(import_module(f"fairlens.evaluation.benchmarks.{module}"), function)(spec)
    return task
