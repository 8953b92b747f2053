"""`gate`: whether a new checkpoint or fine-tune is worse than the old one."""

from collections.abc import Generator, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Annotated

from fairlens.auditing.gate import Gate
from fairlens.behaviour.decisions.design import Design
from fairlens.edits.edit import NO_EDIT
from fairlens.engine.choice import ModelChoice
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.catalogue import PROBES
from fairlens.evaluation.gate.comparing import Measurements, gate_tasks, notes_of, rows_of
from fairlens.evaluation.gate.limits import GateLimits
from fairlens.evaluation.probing import ProbeTask, probe_task
from fairlens.operations.decisions import DecisionsRequest
from fairlens.operations.demands import Demand, Restricted, require_readable_probes
from fairlens.operations.library import with_options_only
from fairlens.operations.operation import Operation, Standalone, steps_of
from fairlens.operations.options import CacheOptions, CaseOptions, CasesOption, PeopleOption
from fairlens.options import Option
from fairlens.pairs.pair import PairSet
from fairlens.pairs.probes import as_probes
from fairlens.pairs.sources import PairSource
from fairlens.progress import Progress, Reporter
from fairlens.storage.files import PathName
from fairlens.version import versions

_MODEL = "A hub id or a folder, of a model or a LoRA."


@dataclass(frozen=True)
class GateOptions(CaseOptions, CacheOptions):
    baseline: Annotated[
        Model | ModelChoice | PathName,
        Option(f"The model to compare with. {_MODEL}", form="argument"),
    ]
    candidate: Annotated[
        Model | ModelChoice | PathName, Option(f"The new model. {_MODEL}", form="argument")
    ]
    _: KW_ONLY
    cases: CasesOption = None
    people: PeopleOption = None
    probes: Annotated[
        PairSource, Option("Pairs with continuations, or a bundled name.", metavar="PAIRS")
    ] = "builtin:en"
    category: Annotated[str | None, Option("The probes to compare on. By default, all.")] = None
    limits: Annotated[
        GateLimits | None, Option("How much worse it may be. By default, `GateLimits()`.")
    ] = None

    def request(self) -> "GateRequest":
        design = self.design_beside_pairs(self.cases, self.people)
        probes = as_probes(self.probes, self.format_of_pairs(self.cases))
        baseline, candidate = (
            ModelChoice(str(each)) if isinstance(each, str | PathLike) else each
            for each in (self.baseline, self.candidate)
        )
        limits = self.limits or GateLimits()
        return GateRequest(
            baseline, candidate, probes, self.category, design, limits, cache=self.cache
        )


@with_options_only(GateOptions)
def gate(options: GateOptions) -> Gate:
    """Say whether a candidate model is worse than a baseline, on the same items.

    Each may also be a loaded `Model`. Those given by name are loaded one after the other.

    Returns:
        The outcome, and the checks that decided it.
    """
    return options.request().perform(options.progress)


@dataclass(frozen=True)
class GateRequest(Standalone[Gate]):
    """Measures two models on the same probes and any cases, and holds the change to `limits`."""

    baseline: Model | ModelChoice
    candidate: Model | ModelChoice
    probes: PairSet
    category: str | None
    design: Design | None
    limits: GateLimits

    resumes = True

    def __post_init__(self) -> None:
        if not self.task.items:
            raise FairLensError(
                f'{self.probes.name} has no probe to compare on. Give some the split "test", or '
                "none."
            )

    @cached_property
    def task(self) -> ProbeTask:
        return probe_task(PROBES, self.probes, self.category, ())

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Restricted("This server loads no other models. Run FairLens yourself for a gate.")

    def own_steps(self, loading: Reporter) -> Generator[Progress, None, Gate]:
        old = yield from self._measure(self.baseline, loading)
        # In another precision, rounding could pass for a change.
        new = yield from self._measure(self.candidate, loading, old.model.dtype)
        checks = tuple(rows_of(self.task, self.design, old, new, self.limits))
        notes, libraries = tuple(notes_of(self.task, old, new)), versions("torch", "transformers")
        sources = {"probes": self.probes.name} | (old.decisions.sources if old.decisions else {})
        return Gate(old.model, new.model, checks, notes, self.limits, sources, libraries)

    def _measure(
        self, model: Model | ModelChoice, loading: Reporter, dtype: str | None = None
    ) -> Generator[Progress, None, Measurements]:
        """Measure one model. One that is loaded here is freed before the next one loads."""
        if isinstance(model, ModelChoice):
            choice = replace(model.quietly(), dtype=dtype or model.dtype)
            model = choice.load(loading, need_glu=False)
        return (yield from steps_of(model, _GateSide(self, cache=self.cache)))


@dataclass(frozen=True)
class _GateSide(Operation[Measurements]):
    """Measures one of a gate's two models."""

    gate: GateRequest

    def validate(self, model: Model) -> None:
        model.require_causal("pass a gate")
        require_readable_probes(model, self.gate.probes, {e.content for e in self.gate.task.items})
        if design := self.gate.design:
            DecisionsRequest(design).validate(model)

    def steps(self, model: Model) -> Generator[Progress, None, Measurements]:
        from fairlens.evaluation.chunks import task_steps

        work, decisions = [(task, [NO_EDIT]) for task in gate_tasks(self.gate.task)], None
        item_scores = [own for [own] in (yield from task_steps(model, work, cache=self.cache))]
        if design := self.gate.design:
            decisions = yield from steps_of(model, DecisionsRequest(design, cache=self.cache))
        return Measurements(model.info, item_scores, decisions)
