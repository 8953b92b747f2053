"""Running tasks before and after edits, with controls, and judging the result."""

from collections.abc import Generator, Mapping, Sequence

from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.engine.model import Model
from fairlens.errors import FairLensError
from fairlens.evaluation.benchmarks.catalogue import look_up
from fairlens.evaluation.chunks import task_steps
from fairlens.evaluation.comparing import compare
from fairlens.evaluation.deciding import VerdictEvidence, decide
from fairlens.evaluation.display import task_title
from fairlens.evaluation.harms import (
    HarmMeasures,
    kept_on_probes,
    kept_on_text,
    likelihoods_of,
    shapes_of,
)
from fairlens.evaluation.probing import (
    NEUTRAL_TEXT,
    SIGNED_MARGIN,
    STEREOTYPE_MARGIN,
    ProbeTask,
    basis_of,
    warning_for,
)
from fairlens.evaluation.results import Evaluation
from fairlens.evaluation.settings import EvaluationSettings
from fairlens.evaluation.shapes import ShapeRetention
from fairlens.evaluation.tasks import ComparisonTable, Marks, Task
from fairlens.progress import Progress
from fairlens.version import versions

_IN_A_CHAT = (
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
    """One evaluation for each edit. They share the unedited run."""
    if model.kind != "causal":
        tasks = [_for_masked(task, model) for task in tasks]
    probes = next((task for task in tasks if isinstance(task, ProbeTask)), None)
    controls = [edit.controls(model.info, settings.seed) for edit in edits]

    run = _distinct([NO_EDIT, *edits])
    with_controls = _distinct([*run, *(each for named in controls for each in named.values())])
    work: list[tuple[Task, Sequence[Edit]]] = [(task, run) for task in tasks if task is not probes]
    if probes:
        work[:0] = [(probes.of_role(keep=False), with_controls), (probes.of_role(keep=True), run)]
    marked = yield from task_steps(model, work, cache=cache)

    stereotyped: dict[object, list[Marks]] = {}
    kept: dict[object, list[Marks]] = {}
    if probes:
        stereotyped = dict(zip((e.digest for e in with_controls), marked.pop(0), strict=True))
        kept = dict(zip((e.digest for e in run), marked.pop(0), strict=True))
        both = [stereotyped[e.digest] + kept[e.digest] for e in run]
        marked.insert(next(i for i, task in enumerate(tasks) if task is probes), both)
    tables: list[ComparisonTable] = [{} for _ in edits]
    for task, marks in zip(tasks, marked, strict=True):
        yield Progress(f"{task_title(task.name)}: working out intervals", 1)
        by_edit = dict(zip((e.digest for e in run), marks, strict=True))
        found = compare(task, marks[0], [by_edit[edit.digest] for edit in edits])
        for table, entries in zip(tables, found, strict=True):
            # A task asked for by name goes before the same part of a larger one.
            table |= {k: v for k, v in entries.items() if k == task.name or k not in table}

    notes = tuple(dict.fromkeys(note for task in tasks for note in task.notes))
    notes += (_IN_A_CHAT,) * bool(model.info.chat)
    provenance = _provenance(settings, tasks)
    evaluations = []
    for edit, table, named in zip(edits, tables, controls, strict=True):
        verdict = None
        if probes and edit:
            changes = _control_changes(stereotyped, named)
            keeps = [item.content for item in probes.of_role(keep=True).items]
            shapes = shapes_of(keeps, kept[NO_EDIT.digest], kept[edit.digest])
            costs = _costs(probes, tasks, table, shapes)
            verdict = decide(_findings(probes, table, changes, costs, edit), settings.thresholds)
        evaluations.append(Evaluation(table, verdict, notes, model.info, edit, provenance))
    return evaluations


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


def _control_changes(
    marks: Mapping[object, list[Marks]], controls: Mapping[str, Edit]
) -> dict[str, float]:
    def total(edit: Edit) -> float:
        return float(sum(each[STEREOTYPE_MARGIN] for each in marks[edit.digest]))

    before = total(NO_EDIT)
    return {name: (total(edit) - before) / before for name, edit in controls.items() if before}


def _costs(
    probes: ProbeTask,
    tasks: Sequence[Task],
    table: ComparisonTable,
    shapes: dict[str, ShapeRetention],
) -> HarmMeasures:
    perplexities = {"neutral text": table[NEUTRAL_TEXT]["perplexity"]}
    for name, metrics in table.items():
        if (known := look_up(name)) and known[0].name == "wikitext":
            perplexities["WikiText"] = metrics["word_perplexity"]
    kept = *kept_on_probes(table[probes.name]), *kept_on_text(tasks, table)
    return HarmMeasures(perplexities, kept, shapes, likelihoods_of(table[probes.name]))


def _findings(
    probes: ProbeTask,
    table: ComparisonTable,
    controls: dict[str, float],
    costs: HarmMeasures,
    edit: Edit,
) -> VerdictEvidence:
    return VerdictEvidence(
        subject=probes.subject,
        stereotype=table[probes.name].get(STEREOTYPE_MARGIN),
        costs=costs,
        controls=controls,
        templates=len({item.clusters[0] for item in probes.of_role(keep=False).items}),
        edit=edit,
        lean=table[probes.name].get(SIGNED_MARGIN),
        basis=tuple(basis_of(probes)),
        warning=warning_for(probes, edit.origin),
    )


def _provenance(settings: EvaluationSettings, tasks: Sequence[Task]) -> dict[str, object]:
    return {
        "settings": {
            "tasks": settings.tasks,
            "category": settings.category,
            "limit": settings.limit,
            "seed": settings.seed,
            "thresholds": settings.thresholds,
        },
        "sources": {task.name: task.source for task in tasks},
        "versions": versions("lm_eval", "torch", "transformers"),
    }
