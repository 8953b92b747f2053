"""What an evaluation found, and the results file that stores it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    TypeAdapter,
    model_validator,
)

from fairlens.edits.edit import Edit
from fairlens.edits.identity import ModelInfo
from fairlens.edits.records import EditRecord, edit_record, recorded_edit
from fairlens.evaluation.tasks import ComparisonTable
from fairlens.evaluation.verdict import Verdict
from fairlens.storage.files import PathName, read_bytes, write_atomically
from fairlens.storage.formats import MAX_JSON_BYTES, json_bytes, parse_json

RESULTS_FORMAT = 2


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`: `tasks[task][metric]`, and the verdict if probes were run."""

    tasks: ComparisonTable
    verdict: Verdict | None
    notes: tuple[str, ...]
    model: ModelInfo
    edit: Edit = field(repr=False)
    _provenance: Mapping[str, object] = field(repr=False)

    def save(self, path: PathName) -> None:
        write_atomically(path, results_file_bytes(self))


@dataclass(frozen=True)
class Sweep:
    """The result of `sweep`: `evaluations[ranking, count]`, zeroing a category's top neurons."""

    category: str
    evaluations: Mapping[tuple[str, int], Evaluation]

    def save(self, path: PathName) -> None:
        write_atomically(path, results_file_bytes(self))


def _with_later_keys(verdict: object) -> object:
    """An earlier verdict's retention was the keep probes' alone, and its warning only a caveat."""
    if not isinstance(verdict, dict) or "checks" in verdict:
        return verdict
    caveats = verdict["caveats"] if isinstance(verdict.get("caveats"), list) else []
    warning = next((each for each in caveats if str(each).startswith("Warning:")), "")
    return verdict | {"probe_retention": verdict.get("keep_retention"), "warning": warning}


class _Evaluation(BaseModel):
    verdict: Annotated[Verdict | None, BeforeValidator(_with_later_keys)]
    tasks: ComparisonTable
    notes: tuple[str, ...]
    model: ModelInfo
    edit: EditRecord | None
    settings: dict[str, Any]
    sources: dict[str, str]
    versions: dict[str, str]

    @model_validator(mode="after")
    def _has_its_tasks(self) -> Self:
        if missing := self.sources.keys() - self.tasks.keys():
            raise ValueError(f"the figures of {min(missing)} are missing")
        return self


class _Point(_Evaluation):
    ranking: str
    top: int


class _Sweep(BaseModel):
    category: str
    # Those of every edit that lists none. They are the same for all, and can be many.
    pair_hashes: tuple[str, ...] = ()
    sweep: Annotated[list[_Point], Field(min_length=1)]


_FILE: TypeAdapter[_Evaluation | _Sweep] = TypeAdapter(
    Annotated[
        Annotated[_Evaluation, Tag("evaluation")] | Annotated[_Sweep, Tag("sweep")],
        Discriminator(lambda content: "sweep" if "sweep" in content else "evaluation"),
    ]
)


def load_results(path: PathName) -> Evaluation | Sweep:
    """What `fairlens evaluate`, `sweep` or `audit` wrote. No model is needed."""
    return parse_results(read_bytes(path, limit=MAX_JSON_BYTES), Path(path).name)


def parse_results(data: bytes, name: str) -> Evaluation | Sweep:
    file = parse_json(data, _FILE, RESULTS_FORMAT, name=name, kind="results file")
    if isinstance(file, _Evaluation):
        return _evaluation(file, name)
    for edit in (point.edit for point in file.sweep if point.edit):
        edit.pair_hashes = edit.pair_hashes or file.pair_hashes
        edit.category = edit.category or file.category
    return Sweep(file.category, {(p.ranking, p.top): _evaluation(p, name) for p in file.sweep})


def results_file_bytes(results: Evaluation | Sweep) -> bytes:
    if isinstance(results, Evaluation):
        return json_bytes({"format": RESULTS_FORMAT, **_content(results)})
    points = [
        {"ranking": ranking, "top": count, **_content(evaluation)}
        for (ranking, count), evaluation in results.evaluations.items()
    ]
    edits = [point["edit"] for point in points if point["edit"]]
    shared = edits[0]["pair_hashes"] if len({e["pair_hashes"] for e in edits}) == 1 else ()
    for edit in edits if shared else ():
        del edit["pair_hashes"]
    content = {"category": results.category, "sweep": points, "pair_hashes": shared}
    return json_bytes({"format": RESULTS_FORMAT, **content})


def _content(evaluation: Evaluation) -> dict[str, Any]:
    return {
        "verdict": evaluation.verdict,
        "tasks": evaluation.tasks,
        "notes": evaluation.notes,
        "model": evaluation.model,
        "edit": edit_record(evaluation.edit) if evaluation.edit else None,
        **evaluation._provenance,
    }


def _evaluation(file: _Evaluation, name: str) -> Evaluation:
    edit = recorded_edit(file.edit, file.model, source=name)
    provenance = file.model_dump(include={"settings", "sources", "versions"})
    return Evaluation(file.tasks, file.verdict, file.notes, file.model, edit, provenance)
