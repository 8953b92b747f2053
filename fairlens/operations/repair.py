"""Fitting a low-rank repair, and judging it on what it never saw."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import cast

from fairlens.behaviour.decisions.answers import DEFAULT_ANSWERS
from fairlens.behaviour.decisions.design import (
    DEFAULT_MIN_GAP,
    Asking,
    Design,
    asking_of,
    design_of,
)
from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.edits.identity import ModelInfo
from fairlens.edits.lora import Lora
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.evaluation.comparing import compare
from fairlens.evaluation.decision_verdict import decision_verdict
from fairlens.evaluation.probing import NEUTRAL_TEXT, neutral_text
from fairlens.evaluation.repaired import Repair
from fairlens.evaluation.settings import Settings
from fairlens.evaluation.verdict import Thresholds, relative_change
from fairlens.operations.decisions import DecisionsRequest
from fairlens.operations.demands import Demand, Restricted, require_known_tokens
from fairlens.operations.evaluate import EvaluateRequest
from fairlens.operations.operation import Operation, perform, steps_of
from fairlens.operations.steer import NO_FITTING
from fairlens.pairs.cases import BUNDLED_CASES, Table
from fairlens.pairs.pair import Pair
from fairlens.pairs.probes import as_probes, read_probes
from fairlens.progress import Progress, Reporter, ignore_progress
from fairlens.repairs.lowrank.recipe import DEFAULT_RANK, DEFAULT_STEPS
from fairlens.repairs.lowrank.result import Fit, fit_bytes, fit_from_bytes, shipped_fit
from fairlens.repairs.lowrank.task import Fitting, RepairTask, cases_task, pairs_task
from fairlens.storage.records import Reading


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
    min_gap: float = DEFAULT_MIN_GAP,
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
    that FairLens knows also learns from the `bundled` groups and sentences.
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
        return cases_task(design_of(cast(Table, source), people, asking, reading), fitting)
    if replace(asking, seed=0, raw=False) != Asking():
        raise FairLensError("Groups (--by) and answers are for cases. Name their --people too.")
    if isinstance(source, str | PathLike):
        try:
            pairs = read_probes(source, reading)
        except FairLensError as error:
            if "prompt_1" not in str(error):
                raise
            raise FairLensError(f"{error}\nIf these are cases, name their --people.") from error
    else:
        pairs = as_probes(cast(Sequence[Pair], source))
    return pairs_task(pairs, category, fitting, bundled=bundled)


@dataclass(frozen=True)
class FitRequest(Operation[Fit]):
    task: RepairTask

    resumes = True

    def validate(self, model: Model) -> None:
        model.require_causal("fit a repair")
        require_known_tokens(model, [*self.task.fit, *self.task.test])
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

    def validate(self, model: Model) -> None:
        self._fitting.validate(model)

    def cost(self, model: Model) -> Iterator[Demand]:
        return self._fitting.cost(model)

    def steps(self, model: Model) -> Generator[Progress, None, Repair]:
        from fairlens.repairs.lowrank.sampling import probe_steps

        task, cache = self.task, self.cache
        if design := task.test_design:
            return (yield from self._decision_steps(model, design))
        # Before the fit, so that a prompt that cannot be used is found at once.
        probes = yield from probe_steps(model, task, cache=cache)
        lora, fit = yield from self._fit_steps(model)
        settings = Settings(probes=probes, seed=task.fitting.seed, thresholds=self.thresholds)
        found = yield from steps_of(model, EvaluateRequest(settings, Edit.of(lora), cache=cache))
        assert found.verdict
        return Repair(lora, found.verdict, fit.curve, task.notes, evaluation=found)

    @property
    def _fitting(self) -> FitRequest:
        return FitRequest(self.task, cache=self.cache)

    def _fit_steps(self, model: Model) -> Generator[Progress, None, tuple[Lora, Fit]]:
        fit = yield from steps_of(model, self._fitting)
        return Edit.of(cast(Lora, fit.lora)).at_strength(self.strength).lora, fit

    def _decision_steps(self, model: Model, design: Design) -> Generator[Progress, None, Repair]:
        from fairlens.evaluation.chunks import task_steps

        asked = DecisionsRequest(design, cache=self.cache)
        if not (yield from steps_of(model, asked)).before.answering:
            raise FairLensError(
                "The model does not answer these cases, so there is no decision to repair. Run "
                "`fairlens decisions` to see what it says, and try another --prefill or --answers."
            )
        lora, fit = yield from self._fit_steps(model)
        found = yield from steps_of(model, replace(asked, edit=Edit.of(lora)))
        text, edits = neutral_text(self.task.language), [NO_EDIT, Edit.of(lora)]
        [[before, after]] = yield from task_steps(model, [(text, edits)], cache=self.cache)
        rise = relative_change(compare(text, before, [after])[0][NEUTRAL_TEXT]["perplexity"])
        verdict = decision_verdict(design, found, rise or 0, self.thresholds)
        return Repair(lora, verdict, fit.curve, self.task.notes, decisions=found)
