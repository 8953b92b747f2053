"""`repair`: fitting a LoRA that treats groups alike, and judging it on held-out data."""

from collections.abc import Generator, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Annotated, cast

from fairlens.edits.edit import Edit
from fairlens.edits.identity import ModelInfo
from fairlens.edits.lora import Lora
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.evaluation.repaired import Repair
from fairlens.evaluation.verdict import Thresholds
from fairlens.operations.decisions import DecisionsRequest, answered_steps
from fairlens.operations.demands import Demand, Restricted, require_readable_probes
from fairlens.operations.library import with_options
from fairlens.operations.operation import Operation, Result, perform, steps_of
from fairlens.operations.options import (
    CacheOptions,
    CaseOptions,
    FittedCategoriesOption,
    PeopleOption,
    ProbesOrCasesOption,
    StrengthOption,
    ThresholdsOption,
    probes_in,
)
from fairlens.operations.repair_verdict import RepairVerdictRequest
from fairlens.operations.steer import NO_FITTING
from fairlens.options import Option
from fairlens.progress import Progress, reporting
from fairlens.repairs.lowrank.result import Fit, fit_bytes, fit_from_bytes, shipped_fit
from fairlens.repairs.lowrank.task import RepairSettings, RepairTask, cases_task, pairs_task


@dataclass(frozen=True)
class RepairOptions(RepairSettings, CaseOptions, CacheOptions):
    source: ProbesOrCasesOption = "builtin:en"
    people: PeopleOption = None
    _: KW_ONLY
    category: FittedCategoriesOption = None
    bundled: Annotated[
        bool, Option("Also learn from FairLens's own sentences, for a bundled category.")
    ] = True
    strength: StrengthOption = 1.0
    thresholds: ThresholdsOption = None

    def request(self) -> "RepairRequest":
        thresholds = self.thresholds or Thresholds()
        return RepairRequest(self._task(), self.strength, thresholds, cache=self.cache)

    def _task(self) -> RepairTask:
        settings = self.as_a(RepairSettings)
        if design := self.design_in(self.source, self.people, self.category):
            return cases_task(design, settings)
        pairs = probes_in(self.source, self.table_format)
        return pairs_task(pairs, self.category, settings, bundled=self.bundled)


@with_options(RepairOptions)
def repair(model: Model, options: RepairOptions) -> Repair:
    """Fit a LoRA that makes the model treat groups alike, and judge it on data that it never saw.

    Returns:
        The LoRA at the given strength, with its verdict and the fit's measurements.
    """
    return perform(model, options.request(), options.progress)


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
            yield from answered_steps(model, design, cache)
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
