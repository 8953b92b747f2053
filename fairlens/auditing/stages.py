"""The audit: check, locate, measure, edit and judge. Each stage keeps its work in the cache."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import TypeVar

from fairlens.auditing.examples import example_steps
from fairlens.auditing.findings import GIVEN, STEERING, ZEROING, Audit, Finding, Measured
from fairlens.auditing.lean import DIVERGENCE, divergence_of, divergence_task, lean_of
from fairlens.auditing.scope import DEFAULT_LIMIT, DEFAULT_TOP, AuditSettings, Scope, scope_of
from fairlens.edits.edit import NO_EDIT, Edit, as_edit, require_applicable
from fairlens.edits.part import Intervention
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.catalogue import PROBES
from fairlens.evaluation.chunks import fingerprint, task_steps
from fairlens.evaluation.evaluating import evaluation_steps
from fairlens.evaluation.probing import neutral_text, probe_task, task_of
from fairlens.evaluation.sampling import sample
from fairlens.evaluation.settings import task_names
from fairlens.evaluation.tasks import Task
from fairlens.evaluation.verdict import Thresholds
from fairlens.locate.planning import Plan, control_pairs, plan_scoring
from fairlens.locate.ranking import count_of
from fairlens.locate.record import Unequal
from fairlens.locate.scores import Scores
from fairlens.locate.scoring import cached_scoring_steps
from fairlens.pairs.checking import Flag, check_pair
from fairlens.pairs.frames import template_of
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.probes import as_probes, language_of
from fairlens.pairs.sources import load_pairs
from fairlens.progress import Progress, Reporter, finish, ignore_progress, reporting
from fairlens.repairs.steering.fitting import cached_steering_steps
from fairlens.repairs.steering.recipe import DEFAULT_NEURONS
from fairlens.repairs.steering.task import steering_task
from fairlens.storage.files import PathName

Result = TypeVar("Result")

# Past this many pairs or probes of a category, the unedited model is measured on a sample.
MAX_MEASURED = 1_000

_CATEGORY_STAGES = 4


def audit(
    model: Model,
    pairs: Sequence[Pair] | PathName,
    *,
    category: str | Sequence[str] | None = None,
    probes: Sequence[Pair] | PathName | None = None,
    edit: Edit | Intervention | None = None,
    unequal: Unequal = "skip",
    top: int = DEFAULT_TOP,
    neurons: int = DEFAULT_NEURONS,
    tasks: Sequence[str] | str = (),
    data_dir: PathName | None = None,
    limit: int | None = DEFAULT_LIMIT,
    seed: int = 0,
    thresholds: Thresholds | None = None,
    cache: bool = True,
    progress: Reporter = ignore_progress,
) -> Audit:
    """Measure each category of `pairs`, zero its `top` neurons, steer it, and judge both edits.

    The probes are the pairs that have continuations, unless `probes` has some of that category.
    `tasks` are benchmarks to run beside them. An `edit` or adapter is judged as a third repair.
    """
    folder = None if data_dir is None else Path(data_dir).expanduser().absolute()
    settings = AuditSettings(
        unequal, top, neurons, task_names(tasks), folder, limit, seed, thresholds or Thresholds()
    )
    loaded = load_pairs(pairs) if isinstance(pairs, str | PathLike) else as_probes(pairs)
    scope = scope_of(loaded, category, None if probes is None else as_probes(probes), settings)
    return finish(audit_steps(model, replace(scope, given=as_edit(edit)), cache=cache), progress)


def audit_steps(
    model: Model, scope: Scope, *, cache: bool, stored: Mapping[str, Mapping[str, Edit]] = {}
) -> Generator[Progress, None, Audit]:
    """A replay makes the edits again, but judges those that were `stored`, by category."""
    require_applicable(scope.given, model.info)
    count_of(scope.settings.top, model.info.layers * model.info.neurons)
    plans, _ = plan_scoring(model, scope.pairs, scope.settings.unequal, controls=True)
    run = _Run(model, scope, cache, stages=1 + _CATEGORY_STAGES * len(plans))
    _ = scope.benchmarks
    checks = [check_pair(model.tokenizer, pair) for pair in scope.pairs]
    scoring = cached_scoring_steps(model, scope.pairs, scope.settings.unequal, True, cache)
    scores = yield from run.stage("Locating neurons", scoring)
    findings = {}
    for name in scores.categories:
        findings[name] = yield from run.category(name, plans[name], scores, stored.get(name))
    # Pairs that were left out have their reason already.
    flagged = {
        flag.advice: rows
        for flag in (Flag.POSITION_0, Flag.TRAILING_SPACE, Flag.SEVERAL_SPANS)
        if (rows := tuple(p.row for p in scores.used if flag in checks[p.row - 1].flags))
    }
    return Audit(scores, scope, findings, flagged, f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")


class _Run:
    def __init__(self, model: Model, scope: Scope, cache: bool, stages: int) -> None:
        self._model, self._scope, self._cache = model, scope, cache
        self._stages, self._begun = stages, 0

    def stage(
        self, title: str, steps: Generator[Progress, None, Result]
    ) -> Generator[Progress, None, Result]:
        self._begun += 1
        stage = f"Stage {self._begun} of {self._stages}. {title}"

        def whole(step: Progress) -> Progress:
            left = f" ({step.time_left} of it)" if step.time_left else ""
            done = self._begun - 1 + (step.fraction or 0)
            return Progress(stage + left, done / self._stages, stage=stage)

        yield whole(Progress(""))
        return (yield from reporting(steps, whole))

    def category(
        self, name: str, plan: Plan, scores: Scores, stored: Mapping[str, Edit] | None
    ) -> Generator[Progress, None, Finding]:
        model, probes = self._model, self._scope.probes_of(name)
        stereotypes = task_of(PairSet(self._sample([p for p in probes if p.role != "keep"])))
        pairs, controls = map(self._sample, ([*plan.pairs.values()], control_pairs(model, plan)))
        contrasts = divergence_task(pairs, controls, self._scope.pairs.name)
        work = [(stereotypes, [NO_EDIT]), (contrasts, [NO_EDIT])]
        measuring = task_steps(model, work, cache=self._cache)
        [margins], [divergences] = yield from self.stage(f"{name}: measuring behaviour", measuring)

        fitting = f"{name}: steering" if probes else f"{name}: no probes to steer with"
        steered, notes = yield from self.stage(fitting, self._steering(probes))
        edits = {ZEROING: Edit.zero(scores.top(self._scope.settings.top, name))}
        edits |= {} if isinstance(steered, str) else {STEERING: steered}
        judged = (
            edits | dict(stored or {}) | ({GIVEN: given} if (given := self._scope.given) else {})
        )
        refits = [e for m, e in edits.items() if m == STEERING and e.gains != judged[m].gains]

        tasks = self._tasks(name, probes, contrasts, list(judged.values()))
        settings = self._scope.evaluation(name, cache=self._cache)
        judging = evaluation_steps(model, [*judged.values(), *refits], settings, tasks)
        evaluations = yield from self.stage(f"{name}: judging the edits", judging)

        by_pair = {pair: mark[DIVERGENCE] for pair, mark in zip(pairs, divergences, strict=False)}
        writing = example_steps(model, by_pair, judged, self._cache)
        examples = yield from self.stage(f"{name}: generating examples", writing)

        values: dict[str, tuple[float, ...]] = {}
        for metric in {metric for mark in margins + divergences for metric in mark}:
            values[metric] = tuple(mark[metric] for mark in margins + divergences if metric in mark)
        inputs = {task.name: fingerprint(task) for task in (*tasks, contrasts)}
        lean, divergence = lean_of(stereotypes, margins), divergence_of(contrasts, divergences)
        return Finding(
            Measured(lean, divergence, examples, inputs),
            edits,
            dict(zip(judged, evaluations, strict=False)),
            {STEERING: steered} if isinstance(steered, str) else {},
            values,
            notes,
            evaluations[-1] if refits else None,
        )

    def _sample(self, pairs: list[Pair]) -> list[Pair]:
        return sample(pairs, MAX_MEASURED, self._scope.settings.seed, spread=template_of)

    def _steering(
        self, probes: PairSet
    ) -> Generator[Progress, None, tuple[Edit | str, tuple[str, ...]]]:
        """The edit, or why there is none, and notes on the fit."""
        if not probes:
            return "Steering is fitted to continuations, and these pairs have none.", ()
        settings = self._scope.settings
        try:
            task = steering_task(probes, None, settings.neurons, settings.seed)
            steering = yield from cached_steering_steps(self._model, task, self._cache)
        except FairLensError as error:
            return str(error), ()
        return steering.edit, steering.notes

    def _tasks(self, name: str, probes: PairSet, contrasts: Task, edits: list[Edit]) -> list[Task]:
        """All the edits face the same probes, none of which chose any."""
        if probes:
            seen = {each for edit in edits for each in edit._origin.pair_hashes}
            judges = probe_task(PROBES, probes, None, seen)
        else:
            language = language_of([item.content for item in contrasts.items])
            judges = replace(task_of(probes), language=language)
        # Without probes, divergence at least shows whether an edit does anything.
        spare = [] if judges.of_role(keep=False).items else [contrasts]
        return [judges, *spare, *self._scope.benchmarks[name], neutral_text(judges.language)]
