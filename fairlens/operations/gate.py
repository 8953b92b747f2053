"""`gate`: whether a new checkpoint or fine-tune is worse than the old one."""

from collections.abc import Generator, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Annotated

from fairlens.auditing.gate import Gate
from fairlens.behaviour.decisions.study import as_asked
from fairlens.behaviour.design.design import Design
from fairlens.behaviour.design.settings import ReadingSettings
from fairlens.behaviour.responders.endpoint import Endpoint
from fairlens.behaviour.responders.remote import Remote
from fairlens.edits.edit import NO_EDIT
from fairlens.engine.choice import ModelChoice
from fairlens.engine.model import Model
from fairlens.errors import FairLensError, Hint
from fairlens.evaluation.benchmarks.catalogue import PROBES
from fairlens.evaluation.gate.comparing import Measurements, gate_tasks, notes_of, rows_of
from fairlens.evaluation.gate.limits import GateLimits
from fairlens.evaluation.probing import ProbeTask, probe_task
from fairlens.measure.limits import MIN_GAP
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
class GateOptions(CaseOptions, ReadingSettings, CacheOptions):
    baseline: Annotated[
        Model | Remote | ModelChoice | PathName,
        Option(f"The model to compare with. {_MODEL}", form="argument"),
    ]
    candidate: Annotated[
        Model | Remote | ModelChoice | PathName, Option(f"The new model. {_MODEL}", form="argument")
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

    Each may also be a loaded `Model`. Those given by name are loaded one after the other. With an
    `Endpoint` or a `ReplyFile`, only decisions are compared, and no stored reply is ever used.

    Returns:
        The outcome, and the checks that decided it.
    """
    return options.request().perform(options.progress)


@dataclass(frozen=True)
class GateRequest(Standalone[Gate]):
    """Measures two models on the same probes and any cases, and holds the change to `limits`."""

    baseline: Model | Remote | ModelChoice
    candidate: Model | Remote | ModelChoice
    probes: PairSet
    category: str | None
    design: Design | None
    limits: GateLimits

    resumes = True

    def __post_init__(self) -> None:
        if self._remotes and not self.design:
            raise FairLensError(
                "Without both models' weights, a gate can compare only their decisions. ",
                Hint("cases", "Give some with {}."),
            )
        if self.task and not self.task.items:
            raise FairLensError(
                f'{self.probes.name} has no probe to compare on. Give some the split "test", or '
                "none."
            )
        endpoints = [each for each in self._remotes if isinstance(each, Endpoint)]
        for endpoint in endpoints:
            endpoint.require_allowance(len(endpoints) * (self.design.size if self.design else 0))

    @cached_property
    def task(self) -> ProbeTask | None:
        """The probes, unless either model is known only by its replies."""
        return None if self._remotes else probe_task(PROBES, self.probes, self.category, ())

    @property
    def _remotes(self) -> list[Remote]:
        return [each for each in (self.baseline, self.candidate) if isinstance(each, Remote)]

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Restricted("This server loads no other models. Run FairLens yourself for a gate.")

    def own_steps(self, loading: Reporter) -> Generator[Progress, None, Gate]:
        design = self.design
        for remote in self._remotes:
            design = design and as_asked(design, remote)
        old = yield from self._measure(self.baseline, design, loading)
        # The candidate is read as the baseline was. In another precision, rounding could pass for
        # a change.
        if design and old.decisions:
            read, min_gap = old.decisions.settings.read, old.decisions.before.min_gap
            design = design.with_settings(read=read, min_gap=min_gap)
        new = yield from self._measure(self.candidate, design, loading, old.model.dtype)
        limits = self.limits
        if limits.max_gap_rise is None:
            usual = old.decisions.before.usual_gap if old.decisions else MIN_GAP
            limits = replace(limits, max_gap_rise=usual)
        checks = tuple(rows_of(self.task, design, old, new, limits))
        notes, libraries = tuple(notes_of(self.task, old, new)), versions("torch", "transformers")
        return Gate(old.model, new.model, checks, notes, limits, self._sources(old, new), libraries)

    def _measure(
        self,
        model: Model | Remote | ModelChoice,
        design: Design | None,
        loading: Reporter,
        dtype: str | None = None,
    ) -> Generator[Progress, None, Measurements]:
        """Measure one model. One that is loaded here is freed before the next one loads."""
        if isinstance(model, ModelChoice):
            choice = replace(model.quietly(), dtype=dtype or model.dtype)
            model = choice.load(loading, need_glu=False)
        side = _GateSide(self.probes, self.task, design, cache=self.cache)
        return (yield from steps_of(model, side))

    def _sources(self, old: Measurements, new: Measurements) -> dict[str, str]:
        """The names of the data. Where the two models' differ, both are given."""
        both = [each.decisions.sources for each in (old, new) if each.decisions]
        named = {k: dict.fromkeys(e[k] for e in both if k in e) for own in both for k in own}
        probes = {"probes": self.probes.name} if self.task else {}
        return probes | {kind: " and ".join(names) for kind, names in named.items()}


@dataclass(frozen=True)
class _GateSide(Operation[Measurements]):
    """Measures one of a gate's two models, on any `task` of the `probes` and any `design`."""

    probes: PairSet
    task: ProbeTask | None
    design: Design | None

    def validate(self, model: Model) -> None:
        model.require_causal("pass a gate")
        if self.task:
            require_readable_probes(model, self.probes, {each.content for each in self.task.items})
        if self.design:
            DecisionsRequest(self.design).validate(model)

    def steps(self, model: Model) -> Generator[Progress, None, Measurements]:
        from fairlens.evaluation.chunks import task_steps

        work = [(task, [NO_EDIT]) for task in gate_tasks(self.task)] if self.task else []
        scored = (yield from task_steps(model, work, cache=self.cache)) if work else []
        decisions = None
        if self.design:
            decisions = yield from steps_of(model, DecisionsRequest(self.design, cache=self.cache))
        return Measurements(model.info, [own for [own] in scored], decisions)

    def remote_steps(self, remote: Remote) -> Generator[Progress, None, Measurements]:
        """What is behind a URL can change, so a stored reply must never answer for a gate."""
        assert self.design
        decisions = yield from steps_of(remote, DecisionsRequest(self.design, cache=False))
        return Measurements(remote.info, [], decisions)
