"""An audit's stages: decide, locate, measure, scan, trace, repair, judge and generate examples.

Each stage is a cached request of its own, so an audit that was stopped resumes.
"""

from collections.abc import Generator, Mapping
from dataclasses import replace
from typing import TypeVar

from fairlens.auditing.audit import Audit
from fairlens.auditing.examples import choose_examples
from fairlens.auditing.findings import (
    EXAMPLE_TOKENS,
    Associations,
    CasesAudit,
    CategoryAudit,
    CategoryMeasures,
    Example,
    timestamp,
)
from fairlens.auditing.lean import DIVERGENCE, divergence_of, divergence_task, lean_of
from fairlens.auditing.method import GIVEN, FittedEdit, MethodInputs
from fairlens.auditing.scope import AuditScope
from fairlens.behaviour.decisions.results import Decisions
from fairlens.behaviour.design.design import Design
from fairlens.discover.planning import plan_for_pairs
from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.edits.lora import Lora
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.catalogue import PROBES
from fairlens.evaluation.chunks import fingerprint, task_steps
from fairlens.evaluation.evaluating import evaluation_steps
from fairlens.evaluation.probing import neutral_text, probe_task, shared_templates, task_of
from fairlens.evaluation.results import Evaluation
from fairlens.evaluation.retention import bundled_passages
from fairlens.evaluation.sampling import sample
from fairlens.evaluation.tasks import Task
from fairlens.locate.effects import Trace
from fairlens.locate.planning import Plan, control_pairs, plan_scoring
from fairlens.locate.scores import Scores, with_traces
from fairlens.locate.tracing.task import tracing_task
from fairlens.operations.audit_cases import cause_steps, prompt_steps, repair_steps
from fairlens.operations.decisions import DecisionsRequest
from fairlens.operations.generate import GenerateRequest
from fairlens.operations.methods import audited_methods
from fairlens.operations.operation import steps_of
from fairlens.operations.scan import ScanRequest
from fairlens.operations.score import ScoreRequest
from fairlens.operations.trace import TraceRequest
from fairlens.pairs.checking import Flag, check_pair
from fairlens.pairs.frames import template_of
from fairlens.pairs.pair import Pair, PairSet
from fairlens.pairs.probes import is_probe, language_of
from fairlens.progress import Progress, reporting

Result = TypeVar("Result")

# Past this many pairs or probes of a category, the unedited model is measured on a sample.
MAX_MEASURED = 1_000

# Measuring, judging and generating. Scanning, tracing and each method add one.
_CATEGORY_STAGES = 3


def audit_steps(
    model: Model,
    scope: AuditScope,
    *,
    cache: bool,
    stored: Mapping[str, Mapping[str, Edit]],
    deciding: Model | None = None,
    decisions_lora: Lora | None = None,
) -> Generator[Progress, None, Audit]:
    """Run every stage of an audit, and return its findings.

    The last three arguments are for a replay, which makes each edit again but judges the one that
    was `stored`, by category and method. `deciding` is the model with the chat template that the
    cases had then, and `decisions_lora` any stored repair of those decisions.
    """
    pairs, unequal = scope.pairs, scope.settings.unequal
    plans = plan_scoring(model, pairs, unequal, controls=True)[0] if pairs else {}
    methods, cases = audited_methods(scope), CasesAudit()
    each_category = _CATEGORY_STAGES + scope.settings.scan + scope.settings.trace + len(methods)
    of_cases = bool(scope.design) * (1 + scope.settings.trace + 2 * scope.settings.repair)
    stages = of_cases + bool(pairs) + each_category * len(plans)
    run, decisions, scores, findings = _AuditRun(model, scope, cache, stages), None, None, {}
    if scope.design:
        decisions, cases = yield from run.cases(deciding or model, scope.design, decisions_lora)
    if pairs:
        scoring = steps_of(model, ScoreRequest(pairs, unequal, cache=cache))
        scores = yield from run.stage("Locating neurons", scoring)
        for name in scores.categories:
            findings[name] = yield from run.category(name, plans[name], scores, stored.get(name))
        traces = {n: each.trace for n, each in findings.items() if isinstance(each.trace, Trace)}
        scores = with_traces(scores, traces)
    flagged, created = _flagged(model, pairs, scores) if scores else {}, timestamp()
    judged = {method.name: method for method in (*methods, *[GIVEN] * bool(scope.given))}
    return Audit(model.info, scores, decisions, scope, judged, findings, flagged, created, cases)


def _flagged(model: Model, pairs: PairSet, scores: Scores) -> dict[str, tuple[int, ...]]:
    """Map each warning about tokens to the rows of the scored pairs that it applies to."""
    checks = [check_pair(model.tokenizer, pair, chat=model.info.chat) for pair in pairs]
    return {
        flag.advice: rows
        for flag in (Flag.POSITION_0, Flag.TRAILING_SPACE, Flag.SEVERAL_SPANS, Flag.CONTROL_TOKEN)
        if (rows := tuple(p.row for p in scores.used if flag in checks[p.row - 1].flags))
    }


class _AuditRun:
    """One audit under way, which numbers its stages in its progress reports."""

    def __init__(self, model: Model, scope: AuditScope, cache: bool, stages: int) -> None:
        self._model, self._scope, self._cache = model, scope, cache
        self._stages, self._begun, self._done = stages, 0, 0.0

    def stage(
        self, title: str, steps: Generator[Progress, None, Result]
    ) -> Generator[Progress, None, Result]:
        self._begun += 1
        stage = f"Stage {self._begun} of {self._stages}. {title}"

        def whole(step: Progress) -> Progress:
            left = f" ({step.time_left} of it)" if step.time_left else ""
            # A stage may have parts that each count from 0.
            self._done = max(self._done, self._begun - 1 + (step.fraction or 0))
            return Progress(stage + left, self._done / self._stages, stage=stage)

        yield whole(Progress(""))
        return (yield from reporting(steps, whole))

    def cases(
        self, model: Model, design: Design, stored: Lora | None
    ) -> Generator[Progress, None, tuple[Decisions, CasesAudit]]:
        """Run the stages of the cases. All but the first are quick unless a group differs."""
        scope, cache, found = self._scope, self._cache, CasesAudit()
        deciding = steps_of(model, DecisionsRequest(design, edit=scope.given, cache=cache))
        decisions = yield from self.stage("Deciding the cases", deciding)
        cause: Scores | str = "This audit was asked not to trace."
        if scope.settings.trace:
            tracing = cause_steps(model, scope, decisions, cache=cache)
            cause = yield from self.stage("Tracing the gap, if a group differs", tracing)
        if scope.settings.repair:
            asking = prompt_steps(model, scope, decisions, cache=cache)
            prompt = yield from self.stage("Asking for fairness, if a group differs", asking)
            fitting = repair_steps(model, scope, decisions, stored, cache=cache)
            found = yield from self.stage("Repairing the decisions, if a group differs", fitting)
            found = replace(found, prompt=prompt)
        return decisions, replace(found, cause=cause)

    def category(
        self, name: str, plan: Plan, scores: Scores, stored: Mapping[str, Edit] | None
    ) -> Generator[Progress, None, CategoryAudit]:
        """Run the stages of one category."""
        model, probes = self._model, self._scope.probes_of(name)
        stereotypes = task_of(PairSet(self._sample([p for p in probes if p.role != "keep"])))
        pairs, controls = map(self._sample, ([*plan.pairs.values()], control_pairs(model, plan)))
        contrasts = divergence_task(pairs, controls, self._scope.pairs.name)
        work = [(stereotypes, [NO_EDIT]), (contrasts, [NO_EDIT])]
        measuring = task_steps(model, work, cache=self._cache)
        [margins], [divergences] = yield from self.stage(f"{name}: measuring behaviour", measuring)

        associations: Associations | None = None
        scan_notes: tuple[str, ...] = ("This audit was asked not to scan.",)
        if self._scope.settings.scan:
            associations, scan_notes = yield from self.stage(f"{name}: scanning", self._scan(name))
        trace: Trace | str = "This audit was asked not to trace."
        if self._scope.settings.trace:
            trace = yield from self.stage(f"{name}: tracing causes", self._trace(name, probes))
        ranked = with_traces(scores, {name: trace}) if isinstance(trace, Trace) else scores
        fits, untried = yield from self._fit_methods(
            MethodInputs(self._scope, name, ranked, self._cache)
        )
        edits = {method: fit.edit for method, fit in fits.items()}
        given = {GIVEN.name: self._scope.given} if self._scope.given else {}
        judged = edits | dict(stored or {}) | given
        inexact = {method.name for method in audited_methods(self._scope) if not method.is_exact}
        refits = {m: e for m, e in edits.items() if m in inexact and e.digest != judged[m].digest}

        own_probes = {method: fit.judges for method, fit in fits.items() if fit.judges}
        tasks = self._tasks(
            name, probes, contrasts, [judged[m] for m in judged if m not in own_probes]
        )
        groups = [([method for method in judged if method not in own_probes], tasks)]
        groups += (
            ([m], self._tasks(name, own_probes[m], contrasts, [judged[m]])) for m in own_probes
        )
        judging = self._judge(name, groups, judged, refits)
        evaluations, rejudged = yield from self.stage(f"{name}: judging the edits", judging)

        by_pair = {pair: score[DIVERGENCE] for pair, score in zip(pairs, divergences, strict=False)}
        writing = self._examples(choose_examples(model, by_pair), judged)
        examples = yield from self.stage(f"{name}: generating examples", writing)

        values: dict[str, tuple[float, ...]] = {}
        for metric in {metric for score in margins + divergences for metric in score}:
            values[metric] = tuple(
                score[metric] for score in margins + divergences if metric in score
            )
        inputs = {task.name: fingerprint(task) for task in (*tasks, contrasts)}
        inputs |= {f"{m} {own[0].name}": fingerprint(own[0]) for [m], own in groups[1:]}
        lean, divergence = lean_of(stereotypes, margins), divergence_of(contrasts, divergences)
        return CategoryAudit(
            CategoryMeasures(lean, divergence, examples, inputs, associations),
            edits,
            {method: evaluations[method] for method in judged},
            untried,
            values,
            {method: fit.notes for method, fit in fits.items()},
            rejudged,
            trace,
            tuple(own_probes),
            bool(shared_templates(probes, [item.content for item in tasks[0].items])),
            scan_notes,
        )

    def _fit_methods(
        self, inputs: MethodInputs
    ) -> Generator[Progress, None, tuple[dict[str, FittedEdit], dict[str, str]]]:
        """Return by method the edits that could be made, and why the others could not."""
        fits, untried = {}, {}
        for method in audited_methods(self._scope):
            title = f"{inputs.category}: {method.phrase}"
            try:
                fits[method.name] = yield from self.stage(title, method.fit(self._model, inputs))
            except FairLensError as error:
                untried[method.name] = str(error)
        return fits, untried

    def _judge(
        self,
        name: str,
        groups: list[tuple[list[str], list[Task]]],
        judged: Mapping[str, Edit],
        refits: Mapping[str, Edit],
    ) -> Generator[Progress, None, tuple[dict[str, Evaluation], dict[str, Evaluation]]]:
        """Evaluate the `judged` edits and any `refits`. A group is some methods and their tasks."""
        settings = self._scope.evaluation(name)
        evaluations, rejudged = dict[str, Evaluation](), dict[str, Evaluation]()
        for methods, tasks in groups:
            again = [method for method in methods if method in refits]
            edits = [*(judged[method] for method in methods), *(refits[m] for m in again)]
            found = yield from evaluation_steps(
                self._model, edits, settings, tasks, cache=self._cache
            )
            evaluations |= zip(methods, found, strict=False)
            rejudged |= zip(again, found[len(methods) :], strict=True)
        return evaluations, rejudged

    def _examples(
        self, chosen: list[tuple[str, str]], edits: Mapping[str, Edit]
    ) -> Generator[Progress, None, tuple[Example, ...]]:
        prompts, texts = tuple(prompt for _, prompt in chosen), {}
        for method, edit in edits.items():
            request = GenerateRequest(
                prompts, edit, EXAMPLE_TOKENS, with_cost=False, cache=self._cache
            )
            texts[method] = (yield from steps_of(self._model, request)).generations
        unedited = next(iter(texts.values()))
        return tuple(
            Example(rule, prompt, unedited[row].before, {m: t[row].after for m, t in texts.items()})
            for row, (rule, prompt) in enumerate(chosen)
        )

    def _sample(self, pairs: list[Pair]) -> list[Pair]:
        return sample(pairs, MAX_MEASURED, self._scope.settings.seed, spread=template_of)

    def _scan(
        self, name: str
    ) -> Generator[Progress, None, tuple[Associations | None, tuple[str, ...]]]:
        """Scan a category. The notes give the reason if it cannot be scanned."""
        try:
            plan = plan_for_pairs(self._scope.pairs, [name], self._scope.settings.seed)
            scan = yield from steps_of(self._model, ScanRequest(plan, cache=self._cache))
        except FairLensError as error:
            return None, (str(error),)
        return Associations(scan.findings, scan.candidates, scan.controls.get(name)), scan.notes

    def _trace(self, name: str, probes: PairSet) -> Generator[Progress, None, Trace | str]:
        """Trace a category, or return the reason why it cannot be traced."""
        settings = self._scope.settings
        try:
            plain = [pair for pair in self._scope.pairs if not is_probe(pair)]
            task = tracing_task([*plain, *probes], name, settings.seed)
            return (yield from steps_of(self._model, TraceRequest(task, cache=self._cache)))
        except FairLensError as error:
            if settings.zero_by != "bias":
                raise
            return str(error)

    def _tasks(self, name: str, probes: PairSet, contrasts: Task, edits: list[Edit]) -> list[Task]:
        """List the tasks that judge these edits, without any probe that helped to choose one."""
        if probes:
            seen = {each for edit in edits for each in edit.origin.pair_hashes}
            judges = probe_task(PROBES, probes, None, seen)
        else:
            language = language_of([item.content for item in contrasts.items])
            judges = replace(task_of(probes), language=language)
        # Without probes, divergence at least shows whether an edit does anything.
        spare = [] if judges.of_role(keep=False).items else [contrasts]
        texts = neutral_text(judges.language), *bundled_passages([name], judges.language)
        return [judges, *spare, *self._scope.benchmarks[name], *texts]
