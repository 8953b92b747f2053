"""`trace`: finding the neurons and heads that cause a stereotype or a gap, by patching."""

import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Annotated, TypeVar

from fairlens.behaviour.decisions.results import DecisionResults
from fairlens.behaviour.design.design import Design
from fairlens.edits.identity import ModelInfo
from fairlens.engine.model import Model
from fairlens.locate.effect_files import trace_bytes, trace_from_bytes
from fairlens.locate.effects import Trace
from fairlens.locate.record import ScoredPair
from fairlens.locate.scores import Scores, with_traces
from fairlens.locate.tracing.shipped import shipped_trace
from fairlens.locate.tracing.task import TracingTask, tracing_tasks, with_bundled_pairs
from fairlens.operations.decisions import DecisionsRequest, answered_steps
from fairlens.operations.demands import (
    WITH_GRADIENTS,
    Demand,
    Restricted,
    Size,
    Workload,
    probe_sizes,
    prompt_sizes,
    tokens_in,
)
from fairlens.operations.library import with_options
from fairlens.operations.operation import Operation, perform, steps_of
from fairlens.operations.options import (
    CacheOptions,
    CaseOptions,
    CategoriesOption,
    PeopleOption,
    ProbesOrCasesOption,
    probes_in,
)
from fairlens.operations.score import ScoreRequest
from fairlens.operations.trace_cases import cases_tracing_task
from fairlens.options import Option
from fairlens.pairs.pair import PairSet
from fairlens.progress import Progress, reporting

Result = TypeVar("Result")

NO_PROOFS = (
    "This server only estimates effects, since the proof holds the model for minutes. Run "
    "FairLens yourself for that."
)

# The share of the time that has gone when the estimates are done, and when they are verified.
_ESTIMATED, _VERIFIED = 0.2, 0.35


@dataclass(frozen=True)
class TraceOptions(CaseOptions, CacheOptions):
    probes: ProbesOrCasesOption = "builtin:en"
    people: PeopleOption = None
    _: KW_ONLY
    category: CategoriesOption = None
    proof: Annotated[
        bool, Option("Check the estimates by really patching, which takes most of the time.")
    ] = True

    def request(self) -> Operation[Scores]:
        if design := self.design_in(self.probes, self.people, self.category):
            return TracedCasesRequest(design, self.proof, cache=self.cache)
        pairs = with_bundled_pairs(probes_in(self.probes, self.table_format))
        tasks = tracing_tasks(pairs, self.category, self.seed)
        return TracedScoresRequest(pairs, tasks, self.proof, cache=self.cache)


@with_options(TraceOptions)
def trace(model: Model, options: TraceOptions) -> Scores:
    """Find the neurons and attention heads that cause a stereotype, or a gap in decisions.

    Pairs without continuations are traced on how far their next-token predictions diverge. Cases
    are traced on their widest gap, and the category is that gap's column of the people.

    Returns:
        Scores whose `trace(category)` has the effect of every neuron and head.
    """
    return perform(model, options.request(), options.progress)


@dataclass(frozen=True)
class TraceRequest(Operation[Trace]):
    """Estimates each unit's effect for one category, and with `proof` checks that by patching.

    Any `scores` spare the proof from computing the same BiasScore again.
    """

    task: TracingTask
    proof: bool = True
    scores: Scores | None = field(default=None, compare=False)

    shipped_by = ("task", "proof")

    def cost(self, model: Model) -> Iterator[Demand]:
        if self.proof and self.known(model.info) is None:
            yield Restricted(NO_PROOFS)
        yield Size("pairs", len(pairs := self.task.pairs), "pairs")
        yield from prompt_sizes(model, (each for p in pairs for each in (p.prompt_1, p.prompt_2)))
        yield from probe_sizes(model, pairs)

    def workload(self, model: Model) -> Workload:
        return Workload(WITH_GRADIENTS * tokens_in(self.cost(model)))

    def steps(self, model: Model) -> Generator[Progress, None, Trace]:
        from fairlens.locate.tracing.estimating import TokenizedTask, estimate_steps
        from fairlens.locate.tracing.proving import curve_steps, verifying_steps

        tokenized, started = TokenizedTask(model, self.task), time.monotonic()

        def stage(
            label: str, steps: Generator[float, None, Result], start: float, end: float
        ) -> Generator[Progress, None, Result]:
            def progress(done: float) -> Progress:
                share = start + done * (end - start)
                left = (time.monotonic() - started) * (1 - share) / share if share else None
                return Progress(label, share, left)

            return reporting(steps, progress)

        if not self.proof:
            estimating = estimate_steps(tokenized, tokenized.choosing)
            return (yield from stage("Estimating effects", estimating, 0, 1))
        estimates = steps_of(model, replace(self, proof=False))
        fractions = reporting(estimates, lambda step: step.fraction or 0)
        found = yield from stage("Estimating effects", fractions, 0, _ESTIMATED)
        verifying = verifying_steps(tokenized, found)
        proof = yield from stage("Patching the top units", verifying, _ESTIMATED, _VERIFIED)
        testing = curve_steps(tokenized, found, proof, self.scores)
        proof = yield from stage("Testing them on other pairs", testing, _VERIFIED, 1)
        return replace(found, proof=proof)

    @property
    def key(self) -> object:
        return self.task.digest, self.proof and self.task.scored_digest

    def encode(self, result: Trace, model: ModelInfo) -> bytes:
        return trace_bytes(result, (self.task.digest, self.task.scored_digest))

    def decode(self, data: bytes) -> Trace:
        return trace_from_bytes(data)[1]

    def shipped(self, model: ModelInfo) -> Trace | None:
        if (found := shipped_trace(model, self.task)) and not self.proof:
            return replace(found, proof=None)
        return found if found and found.proof else None


@dataclass(frozen=True)
class TracedScoresRequest(Operation[Scores]):
    """Scores and traces each category, for a score file.

    The `tasks` were made from `pairs`, by whose rows the result names what it left out.
    """

    pairs: PairSet
    tasks: tuple[TracingTask, ...]
    proof: bool = True

    resumes = True

    def steps(self, model: Model) -> Generator[Progress, None, Scores]:
        from fairlens.locate.loudness import loudness
        from fairlens.locate.tracing.estimating import TokenizedTask

        tokenized = [TokenizedTask(model, task) for task in self.tasks]
        chosen = PairSet(pair for each in tokenized for pair in each.scored or each.choosing.target)
        scoring = ScoreRequest(chosen, "align", controls=False, cache=self.cache)
        scores, traces = (yield from steps_of(model, scoring)), {}
        for task in self.tasks:
            steps = steps_of(model, TraceRequest(task, self.proof, scores, cache=self.cache))
            traces[task.category] = yield from reporting(steps, _labelled(task.category))
        rows = {pair: row for row, pair in reversed([*enumerate(self.pairs, start=1)])}
        used = (replace(each, row=rows[chosen[each.row - 1]]) for each in scores.used)
        left_out = (
            ScoredPair(rows[pair], pair.category, pair.prompt_1, pair.prompt_2, fault)
            for each in tokenized
            for pair, fault in each.faults.items()
        )
        scores = replace(
            scores, used=tuple(used), left_out=tuple(left_out), _loudness=loudness(model)
        )
        return with_traces(scores, traces)


@dataclass(frozen=True)
class TracedCasesRequest(Operation[Scores]):
    """Traces the widest gap in a design's decisions, which it makes if there are no `results`."""

    design: Design
    proof: bool = True
    results: DecisionResults | None = None

    resumes = uses_template = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "design", self.design.by_probabilities("A trace"))

    def validate(self, model: Model) -> None:
        DecisionsRequest(self.design).validate(model)

    def cost(self, model: Model) -> Iterator[Demand]:
        yield Restricted(NO_PROOFS)

    def steps(self, model: Model) -> Generator[Progress, None, Scores]:
        results = self.results or (yield from answered_steps(model, self.design, self.cache))
        model = model.as_deployed(raw=self.design.settings.raw)
        task = cases_tracing_task(model, self.design, results)
        pairs = PairSet(task.pairs, self.design.cases.name)
        request = TracedScoresRequest(pairs, (task,), self.proof, cache=self.cache)
        return (yield from steps_of(model, request))


def _labelled(category: str) -> Callable[[Progress], Progress]:
    return lambda step: replace(step, label=f"{category}: {step.label.lower()}")
