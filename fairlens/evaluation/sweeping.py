"""Evaluating a whole grid of edits at once."""

from collections.abc import Generator, Mapping, Sequence

from fairlens.edits.edit import Edit
from fairlens.engine.model import Model
from fairlens.evaluation.benchmarks.catalogue import PROBES
from fairlens.evaluation.evaluating import evaluation_steps
from fairlens.evaluation.grid import DEFAULT_TOPS, grid_edits
from fairlens.evaluation.results import Sweep
from fairlens.evaluation.settings import Settings, settings_from
from fairlens.evaluation.tasks import Task
from fairlens.evaluation.verdict import Thresholds
from fairlens.locate.scores import Ranking, Scores
from fairlens.pairs.pair import Pair
from fairlens.progress import Progress, Reporter, finish, ignore_progress
from fairlens.storage.files import PathName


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
    limit: int | None = None,
    seed: int = 0,
    thresholds: Thresholds | None = None,
    cache: bool = True,
    progress: Reporter = ignore_progress,
) -> Sweep:
    """`evaluate` the zeroing of a category's top neurons, for each count and each ranking."""
    counts = [top] if isinstance(top, int | str) else top
    edits = grid_edits(scores, category, counts, [by] if isinstance(by, str) else by)
    settings = settings_from(tasks, probes, None, data_dir, limit, seed, thresholds, cache)
    return finish(sweep_steps(model, edits, settings), progress)


def sweep_steps(
    model: Model,
    edits: Mapping[tuple[str, int], Edit],
    settings: Settings,
    tasks: Sequence[Task] = (),
) -> Generator[Progress, None, Sweep]:
    found = yield from evaluation_steps(model, list(edits.values()), settings, tasks)
    return Sweep(found[0].edit._origin.category or "", dict(zip(edits, found, strict=True)))
