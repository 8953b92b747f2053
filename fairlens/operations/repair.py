"""`repair`: fitting a LoRA that treats groups alike, and judging it on held-out data."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from os import PathLike
from typing import Annotated, cast

from fairlens.behaviour.design.design import design_of
from fairlens.edits.edit import Edit
from fairlens.edits.identity import ModelInfo
from fairlens.edits.lora import Lora
from fairlens.engine.model import Model
from fairlens.errors import FairLensError, Hint, Message
from fairlens.evaluation.repaired import Repair
from fairlens.evaluation.verdict import Thresholds
from fairlens.operations.decisions import DecisionsRequest
from fairlens.operations.demands import Demand, Restricted, require_readable_probes
from fairlens.operations.library import with_options
from fairlens.operations.operation import Operation, Result, perform, steps_of
from fairlens.operations.options import (
    IF_CASES,
    CacheOptions,
    CaseOptions,
    FittedCategoriesOption,
    PeopleOption,
    StrengthOption,
    ThresholdsOption,
)
from fairlens.operations.repair_verdict import RepairVerdictRequest
from fairlens.operations.steer import NO_FITTING
from fairlens.options import Option
from fairlens.pairs.cases import BUNDLED_CASES, Table
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.probes import as_probes, read_probes
from fairlens.pairs.sources import BUILTIN, PairSource
from fairlens.progress import Progress, reporting
from fairlens.repairs.lowrank.result import Fit, fit_bytes, fit_from_bytes, shipped_fit
from fairlens.repairs.lowrank.task import RepairSettings, RepairTask, cases_task, pairs_task
from fairlens.storage.records import ColumnsError, TableFormat

_NOT_ANSWERING = Message(
    "The model does not answer these cases, so there is no decision to repair. Run "
    "`fairlens decisions` to see what it says",
    Hint("prefill", ", and try another {}"),
    Hint("answers", " or {}"),
    ".",
)


@dataclass(frozen=True)
class RepairOptions(RepairSettings, CaseOptions, CacheOptions):
    source: Annotated[
        PairSource | Table,
        Option(
            "Probes or plain pairs, such as builtin:en. With people, it is a table of cases.",
            metavar="PROBES|CASES",
            form="argument",
        ),
    ] = "builtin:en"
    people: PeopleOption = None
    _: KW_ONLY
    category: FittedCategoriesOption = None
    bundled: Annotated[
        bool, Option("Also learn from FairLens's own sentences or cases, where they fit.")
    ] = True
    strength: StrengthOption = 1.0
    thresholds: ThresholdsOption = None

    def request(self) -> "RepairRequest":
        thresholds = self.thresholds or Thresholds()
        return RepairRequest(self._task(), self.strength, thresholds, cache=self.cache)

    def _task(self) -> RepairTask:
        source, settings, table = self.source, self.as_a(RepairSettings), self.table_format
        if self.people is not None or (isinstance(source, str) and source in BUNDLED_CASES):
            if self.category:
                by = Hint("by", " For cases, choose the groups with {}.")
                raise FairLensError("A category is for pairs.", by)
            design = design_of(cast(Table, source), self.people, self.decision_settings, table)
            return cases_task(design, settings, bundled=self.bundled)
        if self.is_about_cases:
            raise FairLensError("Groups and answers are for cases. ", IF_CASES)
        return pairs_task(_pairs_of(source, table), self.category, settings, bundled=self.bundled)


@with_options(RepairOptions)
def repair(model: Model, options: RepairOptions) -> Repair:
    """Fit a LoRA that makes the model treat groups alike, and judge it on data that it never saw.

    Returns:
        The LoRA at the given strength, with its verdict and the fit's measurements.
    """
    return perform(model, options.request(), options.progress)


def _pairs_of(source: PairSource | Table, table: TableFormat) -> PairSet:
    if isinstance(source, str) and source.startswith("builtin:") and source not in BUILTIN:
        raise FairLensError(f"There is no {source}. Use {', '.join([*BUILTIN, *BUNDLED_CASES])}.")
    if isinstance(source, str | PathLike):
        try:
            return read_probes(source, table)
        except ColumnsError as error:
            raise ColumnsError(Message(str(error), "\n", IF_CASES), error.headings) from error
    rows = source if isinstance(source, Sequence) else list(source)
    if not all(isinstance(row, Pair) for row in rows):
        raise FairLensError("Give pairs as a file, or as a Pair for each row. ", IF_CASES)
    return as_probes(cast(Sequence[Pair], rows))


@dataclass(frozen=True)
class FitRequest(Operation[Fit]):
    """Fits the LoRA at full strength, without judging it."""

    task: RepairTask

    resumes = True
    shipped_by = ("task",)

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
            model = model.as_deployed(raw=design.settings.raw)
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
    """Fits the LoRA, scales it to `strength`, and judges it on the task's test part."""

    task: RepairTask
    strength: float = 1.0
    thresholds: Thresholds = field(default_factory=Thresholds)

    resumes = True

    def __post_init__(self) -> None:
        test = self.task.test
        if not self.task.test_design and all(pair.role == "keep" for pair in test):
            raise FairLensError(
                f"No pair of {test.name} is left that can judge a repair. Add pairs of other "
                'templates, or give some the split "test".'
            )

    @property
    def uses_template(self) -> bool:
        return self.task.fit_design is not None

    def validate(self, model: Model) -> None:
        self._fit_request.validate(model)

    def cost(self, model: Model) -> Iterator[Demand]:
        return self._fit_request.cost(model)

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
        fit = yield from steps_of(model, self._fit_request)
        lora = Edit.of(cast(Lora, fit.lora)).at_strength(self.strength).lora
        judging = RepairVerdictRequest(task, lora, self.thresholds, probes, cache=cache)
        return replace((yield from steps_of(model, judging)), curve=fit.curve)

    @property
    def _fit_request(self) -> FitRequest:
        return FitRequest(self.task, cache=self.cache)


def timed_only(steps: Generator[Progress, None, Result]) -> Generator[Progress, None, Result]:
    """Count only the fit towards progress, since the work before it takes hardly any time."""
    return reporting(steps, lambda step: step if step.time_left else Progress(step.label))
