"""Asking whether a new checkpoint or fine-tune is worse than the old one."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike

from fairlens.auditing.gate import Gate
from fairlens.behaviour.decisions.answers import DEFAULT_ANSWERS
from fairlens.behaviour.decisions.design import Design, asking_of, optional_design
from fairlens.edits.edit import NO_EDIT
from fairlens.engine.choice import ModelChoice
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.catalogue import PROBES
from fairlens.evaluation.gate.comparing import Measurements, gate_tasks, notes_of, rows_of
from fairlens.evaluation.gate.limits import GateLimits
from fairlens.evaluation.probing import ProbeTask, probe_task
from fairlens.measure.limits import MIN_GAP
from fairlens.operations.decisions import DecisionsRequest
from fairlens.operations.demands import require_readable_probes
from fairlens.operations.operation import Operation, perform, steps_of
from fairlens.pairs.cases import Table
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.probes import as_probes
from fairlens.progress import Progress, Reporter, ignore_progress
from fairlens.storage.files import PathName
from fairlens.version import versions


def gate(
    baseline: Model | PathName,
    candidate: Model | PathName,
    *,
    cases: Table | None = None,
    people: Table | None = None,
    by: str | Sequence[str] | None = None,
    answers: str | Sequence[str] = DEFAULT_ANSWERS,
    prefill: str | None = None,
    raw: bool = False,
    probes: Sequence[Pair] | PathName = "builtin:en",
    category: str | None = None,
    limits: GateLimits | None = None,
    seed: int = 0,
    cache: bool = True,
    progress: Reporter = ignore_progress,
) -> Gate:
    """Compare two models on the same probes, neutral text and any `cases`, item by item.

    Models that are given by name are loaded one after the other.
    """
    design = optional_design(cases, people, asking_of(by, answers, prefill, MIN_GAP, seed, raw))

    def measure(at: int, request: MeasureRequest, dtype: str | None) -> Measurements:
        if isinstance(model := (baseline, candidate)[at], str | PathLike):
            model = ModelChoice(str(model), dtype=dtype, chat=False).load(progress, need_glu=False)
        return perform(model, request, progress)

    request = MeasureRequest(as_probes(probes), category, design, cache=cache)
    return gate_of(request, measure, limits or GateLimits())


@dataclass(frozen=True)
class MeasureRequest(Operation[Measurements]):
    """One side of a gate."""

    probes: PairSet
    category: str | None
    design: Design | None

    resumes = True

    def __post_init__(self) -> None:
        if not self.task.items:
            raise FairLensError(
                f'{self.probes.name} has no probe to compare on. Give some the split "test", or '
                "none."
            )

    @property
    def needs_glu(self) -> bool:
        return False

    @cached_property
    def task(self) -> ProbeTask:
        return probe_task(PROBES, self.probes, self.category, ())

    def validate(self, model: Model) -> None:
        model.require_causal("pass a gate")
        require_readable_probes(model, self.probes, {item.content for item in self.task.items})
        if self.design:
            DecisionsRequest(self.design).validate(model)

    def steps(self, model: Model) -> Generator[Progress, None, Measurements]:
        from fairlens.evaluation.chunks import task_steps

        work = [(task, [NO_EDIT]) for task in gate_tasks(self.task)]
        marks = [own for [own] in (yield from task_steps(model, work, cache=self.cache))]
        deciding = self.design and steps_of(model, DecisionsRequest(self.design, cache=self.cache))
        return Measurements(model.info, marks, (yield from deciding) if deciding else None)


def gate_of(
    request: MeasureRequest,
    measure: Callable[[int, MeasureRequest, str | None], Measurements],
    limits: GateLimits,
) -> Gate:
    """`measure` carries a request out on the baseline, 0, or the candidate, 1.

    It loads the candidate in the baseline's precision, or else rounding could pass for a change.
    """
    old, design, task = measure(0, request, None), request.design, request.task
    sources = {"probes": request.probes.name} | (old.decisions.sources if old.decisions else {})
    new = measure(1, request, old.model.dtype)
    checks, notes = (
        tuple(rows_of(task, design, old, new, limits)),
        tuple(notes_of(task, old, new)),
    )
    return Gate(
        old.model, new.model, checks, notes, limits, sources, versions("torch", "transformers")
    )
