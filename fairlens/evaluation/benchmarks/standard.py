"""The capability benchmarks, which run just as lm-eval defines them."""

from collections.abc import Sequence
from typing import Any

from fairlens.evaluation.benchmarks.data import BenchmarkData, Rows
from fairlens.evaluation.benchmarks.harness import HarnessTask, configured, metrics_of
from fairlens.evaluation.benchmarks.rows import (
    ArcRow,
    HellaSwagRow,
    MmluRow,
    PageRow,
    PreparedHellaSwagRow,
)
from fairlens.evaluation.sampling import sample, sample_text
from fairlens.evaluation.tasks import Item, Task

# lm-eval has one task for each subject, and they differ only in this line.
_MMLU_DESCRIPTION = (
    "The following are multiple choice questions (with answers) about "
    "{{subject.replace('_', ' ')}}.\n\n"
)


def wikitext(name: str, data: BenchmarkData, part: str, limit: int | None, seed: int) -> Task:
    rows = data.rows(PageRow, file="test", config="wikitext-2-raw-v1", split="test")
    texts = sample_text([row["page"] for row in rows], limit, seed)
    return _task(name, data, configured("wikitext/wikitext.yaml", [{"page": t} for t in texts]))


def mmlu(name: str, data: BenchmarkData, part: str, limit: int | None, seed: int) -> Task:
    subjects = [part] if part else data.benchmark.parts if data.folder else ["all"]
    rows = [row for s in subjects for row in data.rows(MmluRow, file=s, config=s, split="test")]
    definition = "mmlu/default/_default_template_yaml"
    task = configured(definition, sample(rows, limit, seed), description=_MMLU_DESCRIPTION)
    return _task(name, data, task)


def arc_challenge(name: str, data: BenchmarkData, part: str, limit: int | None, seed: int) -> Task:
    rows = data.rows(ArcRow, file="ARC-Challenge_test", config="ARC-Challenge", split="test")
    return _task(name, data, configured("arc/arc_challenge.yaml", sample(rows, limit, seed)))


def hellaswag(name: str, data: BenchmarkData, part: str, limit: int | None, seed: int) -> Task:
    definition = "hellaswag/hellaswag.yaml"
    rows: Rows
    if data.folder and not data.find("validation.jsonl"):
        if data.find(prepared := "validation_full_preprocessed.jsonl"):
            rows = sample(data.read(PreparedHellaSwagRow, prepared), limit, seed)
            note = "This copy of HellaSwag was prepared slightly differently from lm-eval's."
            return _task(name, data, configured(definition, rows, process_docs=None), [note])
        if data.find(subset := "validation_sample1000.jsonl"):
            rows = sample(data.read(HellaSwagRow, subset), limit, seed)
            note = "This copy of HellaSwag is a subset, whose accuracy is not the whole set's."
            return _task(name, data, configured(definition, rows), [note])
    rows = data.rows(HellaSwagRow, file="validation", config=None, split="validation")
    return _task(name, data, configured(definition, sample(rows, limit, seed)))


def hellaswag_es(name: str, data: BenchmarkData, part: str, limit: int | None, seed: int) -> Task:
    rows = sample(data.rows(HellaSwagRow, file="val", config="es", split="val"), limit, seed)
    task = configured("okapi/hellaswag_multilingual/hellaswag_es.yaml", rows)
    return _task(name, data, task, ["FairLens is untested on the real Spanish HellaSwag."])


def _task(name: str, data: BenchmarkData, task: Any, notes: Sequence[str] = ()) -> Task:
    items = [Item((task, number), (number,)) for number in range(len(task.task_docs))]
    return HarnessTask(name, items, metrics_of(task), data.source, notes)
