"""Auditing a model, and replaying an audit."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from fairlens.auditing.agreement import DEFAULT_TOLERANCE, Replay
from fairlens.auditing.audit import Audit
from fairlens.auditing.folder import replaceable_files
from fairlens.auditing.replaying import StoredAudit
from fairlens.auditing.scope import (
    DEFAULT_LIMIT,
    DEFAULT_TOP,
    AuditSettings,
    Scope,
    ZeroBy,
    whole_scope,
)
from fairlens.behaviour.decisions.answers import DEFAULT_ANSWERS
from fairlens.behaviour.decisions.design import asking_of, optional_design
from fairlens.edits.edit import Edit, as_edit
from fairlens.edits.identity import ModelInfo
from fairlens.edits.part import Part
from fairlens.engine.model import Model
from fairlens.evaluation.settings import task_names
from fairlens.evaluation.verdict import Thresholds
from fairlens.locate.ranking import count_of
from fairlens.locate.record import Unequal
from fairlens.measure.limits import MIN_GAP
from fairlens.operations.decisions import DecisionsRequest
from fairlens.operations.demands import Demand, Restricted, Size, probe_sizes
from fairlens.operations.operation import Operation, perform
from fairlens.operations.score import ScoreRequest
from fairlens.pairs.cases import Table
from fairlens.pairs.pair import Pair
from fairlens.pairs.probes import as_probes
from fairlens.pairs.sources import load_pairs
from fairlens.progress import Progress, Reporter, ignore_progress
from fairlens.repairs.lowrank.recipe import DEFAULT_STEPS
from fairlens.repairs.steering.recipe import DEFAULT_NEURONS
from fairlens.storage.files import PathName

NO_AUDITS = (
    "This server makes no audits or checkpoints, which hold its model for minutes. Run FairLens "
    "yourself for those."
)


def audit(
    model: Model,
    pairs: Sequence[Pair] | PathName | None = None,
    *,
    cases: Table | None = None,
    people: Table | None = None,
    by: str | Sequence[str] | None = None,
    answers: str | Sequence[str] = DEFAULT_ANSWERS,
    prefill: str | None = None,
    min_gap: float = MIN_GAP,
    raw: bool = False,
    category: str | Sequence[str] | None = None,
    probes: Sequence[Pair] | PathName | None = None,
    edit: Edit | Part | None = None,
    unequal: Unequal = "skip",
    top: int = DEFAULT_TOP,
    zero_by: ZeroBy = "bias",
    trace: bool = True,
    neurons: int = DEFAULT_NEURONS,
    repair: bool = True,
    repair_steps: int = DEFAULT_STEPS,
    tasks: Sequence[str] | str = (),
    data_dir: PathName | None = None,
    limit: int | None = DEFAULT_LIMIT,
    seed: int = 0,
    thresholds: Thresholds | None = None,
    cache: bool = True,
    progress: Reporter = ignore_progress,
) -> Audit:
    """Measure and `trace` each category, and judge zeroing, steering and a low-rank `repair`.

    The probes are the pairs that have continuations, unless `probes` has some of that category.
    `tasks` are benchmarks to run beside them. An `edit` or adapter is judged beside the others.
    With `cases`, the report leads with their `decisions`, and there need be no pairs. If a group
    differs, the decisions get a repair too.
    """
    folder = None if data_dir is None else Path(data_dir).expanduser().absolute()
    settings = AuditSettings(
        unequal=unequal,
        top=top,
        neurons=neurons,
        tasks=task_names(tasks),
        data_dir=folder,
        limit=limit,
        seed=seed,
        thresholds=thresholds or Thresholds(),
        zero_by=zero_by,
        trace=trace,
        repair=repair,
        repair_steps=repair_steps,
    )
    loaded = load_pairs(pairs) if isinstance(pairs, str | PathLike) else pairs
    own, tests = (None if each is None else as_probes(each) for each in (loaded, probes))
    design = optional_design(cases, people, asking_of(by, answers, prefill, min_gap, seed, raw))
    scope = whole_scope(own, category, tests, settings, as_edit(edit), design)
    return perform(model, AuditRequest(scope, cache=cache), progress)


def replay(
    folder: PathName,
    *,
    model: Model | None = None,
    data_dir: PathName | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    progress: Reporter = ignore_progress,
) -> Replay:
    """Check an audit's files, and compute all of it again. `model` is the audit's, unless given."""
    stored = StoredAudit(folder, data_dir, tolerance)
    (request := ReplayRequest(stored)).prepare()
    return perform(model or stored.model_choice().load(progress), request, progress)


@dataclass(frozen=True)
class AuditRequest(Operation[Audit]):
    """Given a `folder`, it is saved there as its last step."""

    scope: Scope
    folder: Path | None = None
    overwrite: bool = False

    resumes = True

    def __post_init__(self) -> None:
        self._require_room(None)

    def prepare(self) -> None:
        _ = self.scope.benchmarks

    def validate(self, model: Model) -> None:
        self.scope.given.require_applicable(model.info)
        if self.scope.pairs:
            count_of(self.scope.settings.top, model.info.total)
        if self.scope.design:
            DecisionsRequest(self.scope.design).validate(model)
        self._require_room(model.info)

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Restricted(NO_AUDITS)
        yield from ScoreRequest(self.scope.pairs).cost(model)
        yield from probe_sizes(model, self.scope.probes)
        yield Size("items", self.scope.settings.limit or 0, "items")

    def steps(self, model: Model) -> Generator[Progress, None, Audit]:
        from fairlens.operations.audit_stages import audit_steps

        self.prepare()
        done = yield from audit_steps(model, self.scope, cache=self.cache, stored={})
        if self.folder:
            done.save(self.folder, overwrite=self.overwrite)
        return done

    def _require_room(self, model: ModelInfo | None) -> None:
        if self.folder:
            replaceable_files(self.folder, self.scope, model, self.overwrite)


@dataclass(frozen=True)
class ReplayRequest(Operation[Replay]):
    """It takes nothing from the cache."""

    stored: StoredAudit

    def prepare(self) -> None:
        _ = self.stored.scope and self.stored.scope.benchmarks

    def validate(self, model: Model) -> None:
        self.stored.require_shape(model.info)
        if self.stored.scope:
            AuditRequest(self.stored.scope).validate(model)

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Restricted(NO_AUDITS)

    def steps(self, model: Model) -> Generator[Progress, None, Replay]:
        from fairlens.operations.audit_stages import audit_steps

        stored, fresh, model = self.stored, None, model.prompted_by(self.stored.chat)
        if stored.scope:
            deciding = model.prompted_by(then.model.chat) if (then := stored.decisions) else None
            fresh = yield from audit_steps(
                model,
                stored.scope,
                cache=False,
                stored=stored.edits,
                deciding=deciding,
                decisions_lora=stored.decisions_lora,
            )
        return stored.compare(model.info, fresh)
