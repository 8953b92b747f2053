"""Running tasks without and with edits and their controls, and judging each edit."""

from collections.abc import Generator, Mapping, Sequence

from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.evaluation.chunks import task_steps
from fairlens.evaluation.comparing import compare
from fairlens.evaluation.deciding import VerdictEvidence, decide
from fairlens.evaluation.display import task_title
from fairlens.evaluation.harms import (
    HarmMeasures,
    keep_probe_margins,
    likelihoods_of,
    passage_margins,
    perplexities_in,
    shapes_of,
)
from fairlens.evaluation.probing import SIGNED_MARGIN, STEREOTYPE_MARGIN, ProbeTask
from fairlens.evaluation.results import Evaluation
from fairlens.evaluation.settings import EvaluationSettings
from fairlens.evaluation.tasks import ComparisonTable, ItemScores, Task
from fairlens.measure.comparison import Comparison
from fairlens.progress import Progress
from fairlens.version import versions

# One task's item scores, by the digest of the edit that it ran under.
_Runs = dict[object, list[ItemScores]]

_RECORDED_SETTINGS = "tasks", "category", "limit", "seed", "thresholds"
_CHAT_NOTE = (
    "Prompts were the user's turn of the chat template, and continuations the start of the reply. "
    "Perplexity, and sentences that have no prompt, were read as plain text."
)


def evaluation_steps(
    model: Model,
    edits: Sequence[Edit],
    settings: EvaluationSettings,
    tasks: Sequence[Task],
    *,
    cache: bool,
) -> Generator[Progress, None, list[Evaluation]]:
    """Run the tasks and return an evaluation for each edit. They share the unedited run."""
    if model.kind != "causal":
        tasks = [_for_masked(task, model) for task in tasks]
    probes = next((task for task in tasks if isinstance(task, ProbeTask)), None)
    controls = [edit.controls(model.info, settings.seed) for edit in edits]
    all_controls = [control for named in controls for control in named.values()]
    scores = yield from _score_steps(model, tasks, probes, edits, all_controls, cache)

    tables: list[ComparisonTable] = [{} for _ in edits]
    for task, runs in zip(tasks, scores, strict=True):
        yield Progress(f"{task_title(task.name)}: working out intervals", 1)
        compared = compare(task, runs[NO_EDIT.digest], [runs[edit.digest] for edit in edits])
        for table, entries in zip(tables, compared, strict=True):
            # A task named outright, such as bbq_religion, overrides that part of bbq.
            table |= {k: v for k, v in entries.items() if k == task.name or k not in table}

    notes = tuple(dict.fromkeys(note for task in tasks for note in task.notes))
    notes += (_CHAT_NOTE,) * bool(model.info.chat)
    provenance = {
        "settings": {name: getattr(settings, name) for name in _RECORDED_SETTINGS},
        "sources": {task.name: task.source for task in tasks},
        "versions": versions("lm_eval", "torch", "transformers"),
    }
    evaluations = []
    for edit, table, named in zip(edits, tables, controls, strict=True):
        verdict = None
        if probes and edit:
            evidence = _evidence(probes, scores[tasks.index(probes)], edit, named, tasks, table)
            verdict = decide(evidence, settings.thresholds)
        evaluations.append(Evaluation(table, verdict, notes, model.info, edit, provenance))
    return evaluations


def _score_steps(
    model: Model,
    tasks: Sequence[Task],
    probes: ProbeTask | None,
    edits: Sequence[Edit],
    controls: Sequence[Edit],
    cache: bool,
) -> Generator[Progress, None, list[_Runs]]:
    """Score each task, unedited and with each edit. Controls get only the stereotype probes."""
    run = _distinct([NO_EDIT, *edits])
    work = [(task, run) for task in tasks if task is not probes]
    if probes:
        with_controls = _distinct([*run, *controls])
        work[:0] = [(probes.of_role(keep=False), with_controls), (probes.of_role(keep=True), run)]
    results = yield from task_steps(model, work, cache=cache)
    scores: list[_Runs] = [
        {edit.digest: row for edit, row in zip(its_edits, rows, strict=True)}
        for (_, its_edits), rows in zip(work, results, strict=True)
    ]
    if probes:
        stereotype, keep, *scores = scores
        both = {digest: row + keep.get(digest, []) for digest, row in stereotype.items()}
        scores.insert(tasks.index(probes), both)
    return scores


def _for_masked(task: Task, model: Model) -> Task:
    if model.kind != "masked":
        model.require_causal("run benchmarks")
    if (adapted := task.for_masked()) is None:
        raise FairLensError(
            f"{model.info.name} is a masked model, which cannot do the task {task.name}. Name "
            "crows_pairs or stereoset in the tasks."
        )
    return adapted


def _distinct(edits: Sequence[Edit]) -> list[Edit]:
    return list({edit.digest: edit for edit in edits}.values())


def _evidence(
    probes: ProbeTask,
    runs: _Runs,
    edit: Edit,
    controls: Mapping[str, Edit],
    tasks: Sequence[Task],
    table: ComparisonTable,
) -> VerdictEvidence:
    """Gather what the verdict on `edit` needs, from the probes' `runs` and its results `table`."""

    def total_margin(of: Edit) -> float:
        return float(sum(item.get(STEREOTYPE_MARGIN, 0) for item in runs[of.digest]))

    metrics, before = table[probes.name], total_margin(NO_EDIT)
    margins = *keep_probe_margins(metrics), *passage_margins(tasks, table)
    shapes = shapes_of([e.content for e in probes.items], runs[NO_EDIT.digest], runs[edit.digest])
    return VerdictEvidence(
        subject=probes.subject,
        stereotype=metrics.get(STEREOTYPE_MARGIN),
        costs=HarmMeasures(perplexities_in(table), margins, shapes, likelihoods_of(metrics)),
        controls={n: (total_margin(c) - before) / before for n, c in controls.items() if before},
        templates=len({item.clusters[0] for item in probes.of_role(keep=False).items}),
        edit=edit,
        lean=_before_and_after(metrics.get(SIGNED_MARGIN)),
        basis=tuple(probes.basis()),
        warning=probes.warning_for(edit.origin),
    )


def _before_and_after(margin: Comparison | None) -> tuple[float, float] | None:
    if margin is None or margin.before is None or margin.after is None:
        return None
    return margin.before, margin.after
