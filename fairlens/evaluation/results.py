"""The results of an evaluation or a sweep, and the results file that stores them."""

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
    """The result of `evaluate`: each task's metrics without and with an edit.

    Attributes:
        tasks: A `Comparison` for each metric, as `tasks[task][metric]`.
        verdict: The `Verdict`, or None without probes or without an edit.
        notes: What was left out of the tasks, and how they were read.
        model, edit: The model's `info`, and the `Edit`.
    """

    tasks: ComparisonTable
    verdict: Verdict | None
    notes: tuple[str, ...]
    model: ModelInfo
    edit: Edit = field(repr=False)
    # The settings, the tasks' sources and the libraries' versions, as the file has them.
    _provenance: Mapping[str, Any] = field(repr=False)

    def save(self, path: PathName) -> None:
        """Write a results file, which `load_results` reads.

        Args:
            path: The JSON file to write or replace.

        Raises:
            FairLensError: If it cannot be written.
        """
        write_atomically(path, results_file_bytes(self))


@dataclass(frozen=True)
class Sweep:
    """The result of `sweep`: evaluations of zeroing more and more of a category's top neurons.

    Attributes:
        category: The category whose neurons were ranked.
        evaluations: An `Evaluation` for each edit, as `evaluations[ranking, count]`.
    """

    category: str
    evaluations: Mapping[tuple[str, int], Evaluation]

    def save(self, path: PathName) -> None:
        """Write a results file, which `load_results` reads.

        Args:
            path: The JSON file to write or replace.

        Raises:
            FairLensError: If it cannot be written.
        """
        write_atomically(path, results_file_bytes(self))


def _migrated(verdict: object) -> object:
    """Fill in the keys that the verdict of an earlier FairLens lacks.

    Its retention was that of the keep probes alone, and its warning was only among the caveats.
    """
    if not isinstance(verdict, dict) or "checks" in verdict:
        return verdict
    caveats = verdict["caveats"] if isinstance(verdict.get("caveats"), list) else []
    warning = next((each for each in caveats if str(each).startswith("Warning:")), "")
    return verdict | {"probe_retention": verdict.get("keep_retention"), "warning": warning}


class _EvaluationRecord(BaseModel):
    verdict: Annotated[Verdict | None, BeforeValidator(_migrated)]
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


class _SweepEntry(_EvaluationRecord):
    ranking: str
    top: int


class _SweepRecord(BaseModel):
    category: str
    # All the sweep's edits share these, and they can be many, so they are stored once.
    pair_hashes: tuple[str, ...] = ()
    sweep: Annotated[list[_SweepEntry], Field(min_length=1)]


_Tagged = Annotated[_EvaluationRecord, Tag("evaluation")] | Annotated[_SweepRecord, Tag("sweep")]
_FILE: TypeAdapter[_EvaluationRecord | _SweepRecord] = TypeAdapter(
    Annotated[_Tagged, Discriminator(lambda file: "sweep" if "sweep" in file else "evaluation")]
)


def load_results(path: PathName) -> Evaluation | Sweep:
    """Read a results file that `evaluate`, `sweep` or `audit` wrote. No model is needed.

    Args:
        path: The JSON file.

    Returns:
        The `Evaluation` or `Sweep` in it.

    Raises:
        FairLensError: If the file is unreadable, damaged, of another kind or from a later FairLens.
    """
    return parse_results(read_bytes(path, limit=MAX_JSON_BYTES), Path(path).name)


def parse_results(data: bytes, name: str) -> Evaluation | Sweep:
    file = parse_json(data, _FILE, RESULTS_FORMAT, name=name, kind="results file")
    if isinstance(file, _EvaluationRecord):
        return _evaluation(file, name)
    for edit in (entry.edit for entry in file.sweep if entry.edit):
        edit.pair_hashes = edit.pair_hashes or file.pair_hashes
        edit.category = edit.category or file.category
    return Sweep(file.category, {(e.ranking, e.top): _evaluation(e, name) for e in file.sweep})


def results_file_bytes(results: Evaluation | Sweep) -> bytes:
    if isinstance(results, Evaluation):
        return json_bytes({"format": RESULTS_FORMAT, **_content(results)})
    entries = [
        {"ranking": ranking, "top": count, **_content(evaluation)}
        for (ranking, count), evaluation in results.evaluations.items()
    ]
    edits = [entry["edit"] for entry in entries if entry["edit"]]
    shared = edits[0]["pair_hashes"] if len({e["pair_hashes"] for e in edits}) == 1 else ()
    for edit in edits if shared else ():
        del edit["pair_hashes"]
    content = {"category": results.category, "sweep": entries, "pair_hashes": shared}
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


def _evaluation(file: _EvaluationRecord, name: str) -> Evaluation:
    edit = recorded_edit(file.edit, file.model, source=name)
    provenance = file.model_dump(include={"settings", "sources", "versions"})
    return Evaluation(file.tasks, file.verdict, file.notes, file.model, edit, provenance)
