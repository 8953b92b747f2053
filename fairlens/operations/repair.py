"""Fitting a low-rank repair, and judging it on what it never saw."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import cast

from fairlens.behaviour.decisions.answers import DEFAULT_ANSWERS
from fairlens.behaviour.decisions.design import Asking, asking_of, design_of
from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.edits.identity import ModelInfo
from fairlens.edits.lora import Lora
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.evaluation.repaired import Repair
from fairlens.evaluation.verdict import Thresholds
from fairlens.measure.limits import MIN_GAP
from fairlens.operations.decisions import DecisionsRequest
from fairlens.operations.demands import Demand, Restricted, require_readable_probes
from fairlens.operations.operation import Operation, perform, steps_of
from fairlens.operations.repair_verdict import RepairVerdictRequest
from fairlens.operations.steer import NO_FITTING
from fairlens.pairs.cases import BUNDLED_CASES, Table
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.probes import as_probes, read_probes
from fairlens.pairs.sources import BUILTIN
from fairlens.progress import Progress, Reporter, ignore_progress
from fairlens.repairs.lowrank.recipe import DEFAULT_RANK, DEFAULT_STEPS
from fairlens.repairs.lowrank.result import Fit, fit_bytes, fit_from_bytes, shipped_fit
from fairlens.repairs.lowrank.task import Fitting, RepairTask, cases_task, pairs_task
from fairlens.storage.records import ColumnsError, Reading

_IF_CASES = "If these are cases, name their --people."
_NOT_ANSWERING = (
    "The model does not answer these cases, so there is no decision to repair. Run "
    "`fairlens decisions` to see what it says, and try another --prefill or --answers."
)


def repair(
    model: Model,
    source: Sequence[Pair] | Table = "builtin:en",
    people: Table | None = None,
    *,
    category: str | Sequence[str] | None = None,
    bundled: bool = True,
    by: str | Sequence[str] | None = None,
    answers: str | Sequence[str] = DEFAULT_ANSWERS,
    prefill: str | None = None,
    min_gap: float = MIN_GAP,
    raw: bool = False,
    rank: int = DEFAULT_RANK,
    steps: int = DEFAULT_STEPS,
    strength: float = 1.0,
    seed: int = 0,
    thresholds: Thresholds | None = None,
    columns: Mapping[str, str] | str | None = None,
    encoding: str | None = None,
    cache: bool = True,
    progress: Reporter = ignore_progress,
) -> Repair:
    """Fit a LoRA that makes the model treat groups alike, and judge it on a held-out part.

    The `source` is probes or plain pairs or, with `people`, cases as for `decisions`. A category
    that FairLens knows also learns from the `bundled` groups and sentences, and a few cases from
    the bundled ones.
    """
    asking, reading = (
        asking_of(by, answers, prefill, min_gap, seed, raw),
        Reading.of(columns, encoding),
    )
    task = repair_task(
        source, people, category, bundled, asking, Fitting(rank, steps, seed), reading
    )
    request = RepairRequest(task, strength, thresholds or Thresholds(), cache=cache)
    return perform(model, request, progress)


def repair_task(
    source: Sequence[Pair] | Table,
    people: Table | None,
    category: str | Sequence[str] | None,
    bundled: bool,
    asking: Asking,
    fitting: Fitting,
    reading: Reading,
) -> RepairTask:
    if people is not None or (isinstance(source, str) and source in BUNDLED_CASES):
        if category:
            raise FairLensError("A category is for pairs. For cases, choose the groups with --by.")
        design = design_of(cast(Table, source), people, asking, reading)
        return cases_task(design, fitting, bundled=bundled)
    if replace(asking, seed=0, raw=False) != Asking():
        raise FairLensError("Groups (--by) and answers are for cases. Name their --people too.")
    return pairs_task(_pairs_of(source, reading), category, fitting, bundled=bundled)


def _pairs_of(source: Sequence[Pair] | Table, reading: Reading) -> PairSet:
    if isinstance(source, str) and source.startswith("builtin:") and source not in BUILTIN:
        raise FairLensError(f"There is no {source}. Use {', '.join([*BUILTIN, *BUNDLED_CASES])}.")
    if isinstance(source, str | PathLike):
        try:
            return read_probes(source, reading)
        except ColumnsError as error:
            raise ColumnsError(f"{error}\n{_IF_CASES}", error.headings) from error
    rows = source if isinstance(source, Sequence) else list(source)
    if not all(isinstance(row, Pair) for row in rows):
        raise FairLensError(f"Give pairs as a file, or as a Pair for each row. {_IF_CASES}")
    return as_probes(cast(Sequence[Pair], rows))


@dataclass(frozen=True)
class FitRequest(Operation[Fit]):
    task: RepairTask

    resumes = True

    def validate(self, model: Model) -> None:
        model.require_causal("fit a repair")
        probes = [*self.task.fit, *self.task.test]
        require_readable_probes(model, probes, {*probes})
        for design in filter(None, (self.task.fit_design, self.task.test_design)):
            DecisionsRequest(design).validate(model)

    def cost(self, model: Model) -> Iterator[Demand]:
        if self.known(model.info) is None:
            yield Restricted(NO_FITTING)

    def steps(self, model: Model) -> Generator[Progress | Fit, None, Fit]:
        from fairlens.repairs.lowrank.fitting import fitting_steps

        if design := self.task.fit_design:
            model = model.as_deployed(raw=design.asking.raw)
        return fitting_steps(model, self.task, cache=self.cache)

    @property
    def key(self) -> object:
        return self.task.digest

    def encode(self, result: Fit, model: ModelInfo) -> bytes:
        return fit_bytes(result, model, self.task)

    def decode(self, data: bytes) -> Fit:
        return fit_from_bytes(data)

    def shipped(self, model: ModelInfo) -> Fit | None:
        found = shipped_fit(model.name, self.task)
        return found[0] if found and found[1] == model else None


@dataclass(frozen=True)
class RepairRequest(Operation[Repair]):
    task: RepairTask
    strength: float = 1.0
    thresholds: Thresholds = field(default_factory=Thresholds)

    resumes = True

    def __post_init__(self) -> None:
        NO_EDIT.at_strength(self.strength)
        test = self.task.test
        if not self.task.test_design and all(pair.role == "keep" for pair in test):
            raise FairLensError(
                f"No pair of {test.name} is left that can judge a repair. Add pairs of other "
                'templates, or give some the split "test".'
            )

    def validate(self, model: Model) -> None:
        self._fitting.validate(model)

    def cost(self, model: Model) -> Iterator[Demand]:
        return self._fitting.cost(model)

    def steps(self, model: Model) -> Generator[Progress, None, Repair]:
        from fairlens.repairs.lowrank.sampling import probe_steps

        task, cache, probes = self.task, self.cache, None
        # Before the fit, so that a test part that cannot be used is found at once.
        if design := task.test_design:
            unedited = yield from steps_of(model, DecisionsRequest(design, cache=cache))
            if not unedited.before.answering:
                raise FairLensError(_NOT_ANSWERING)
        else:
            probes = yield from probe_steps(model, task, cache=cache)
        fit = yield from steps_of(model, self._fitting)
        lora = Edit.of(cast(Lora, fit.lora)).at_strength(self.strength).lora
        judging = RepairVerdictRequest(task, lora, self.thresholds, probes, cache=cache)
        return replace((yield from steps_of(model, judging)), curve=fit.curve)

    @property
    def _fitting(self) -> FitRequest:
        return FitRequest(self.task, cache=self.cache)
