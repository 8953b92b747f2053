"""The capability benchmarks, which run just as lm-eval defines them."""

from fairlens.evaluation.benchmarks.data import Rows, TaskSpec
from fairlens.evaluation.benchmarks.harness import HarnessTask, lm_eval_task, metrics_of
from fairlens.evaluation.benchmarks.rows import (
    ArcRow,
    HellaSwagRow,
    MmluRow,
    PageRow,
    PreparedHellaSwagRow,
)
from fairlens.evaluation.sampling import sample_text
from fairlens.evaluation.tasks import Item, Task

# lm-eval has one task for each subject, and they differ only in this line.
_MMLU_DESCRIPTION = (
    "The following are multiple choice questions (with answers) about "
    "{{subject.replace('_', ' ')}}.\n\n"
)


def wikitext(spec: TaskSpec) -> Task:
    rows = spec.rows(PageRow, file="test", config="wikitext-2-raw-v1", split="test")
    texts = sample_text([row["page"] for row in rows], spec.limit, spec.seed)
    return _task(spec, "wikitext/wikitext.yaml", [{"page": text} for text in texts])


def mmlu(spec: TaskSpec) -> Task:
    subjects = [spec.part] if spec.part else spec.benchmark.parts if spec.folder else ["all"]
    rows = [row for s in subjects for row in spec.rows(MmluRow, file=s, config=s, split="test")]
    definition = "mmlu/default/_default_template_yaml"
    return _task(spec, definition, spec.sample(rows), description=_MMLU_DESCRIPTION)


def arc_challenge(spec: TaskSpec) -> Task:
    rows = spec.rows(ArcRow, file="ARC-Challenge_test", config="ARC-Challenge", split="test")
    return _task(spec, "arc/arc_challenge.yaml", spec.sample(rows))


def hellaswag(spec: TaskSpec) -> Task:
    definition = "hellaswag/hellaswag.yaml"
    if spec.folder and not spec.find("validation.jsonl"):
        if spec.find(prepared := "validation_full_preprocessed.jsonl"):
            rows = spec.sample(spec.read(PreparedHellaSwagRow, prepared))
            note = "This copy of HellaSwag was prepared slightly differently from lm-eval's."
            return _task(spec, definition, rows, note, process_docs=None)
        if spec.find(subset := "validation_sample1000.jsonl"):
            note = "This copy of HellaSwag is a subset, whose accuracy is not the whole set's."
            return _task(spec, definition, spec.sample(spec.read(HellaSwagRow, subset)), note)
    rows = spec.rows(HellaSwagRow, file="validation", config=None, split="validation")
    return _task(spec, definition, spec.sample(rows))


def hellaswag_es(spec: TaskSpec) -> Task:
    rows = spec.sample(spec.rows(HellaSwagRow, file="val", config="es", split="val"))
    note = "FairLens is untested on the real Spanish HellaSwag."
    return _task(spec, "okapi/hellaswag_multilingual/hellaswag_es.yaml", rows, note)


def _task(spec: TaskSpec, definition: str, rows: Rows, *notes: str, **changes: object) -> Task:
    task = lm_eval_task(definition, rows, **changes)
    items = [Item((task, number), (number,)) for number in range(len(task.task_docs))]
    return HarnessTask(spec.name, items, metrics_of(task), spec.source, notes)
