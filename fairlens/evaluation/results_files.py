"""The results file: one evaluation, or a sweep's."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, Discriminator, Field, Tag, TypeAdapter, model_validator

from fairlens.edits.edit import Edit, Origin, describe
from fairlens.edits.gains import GainEntry
from fairlens.edits.identity import ModelInfo
from fairlens.edits.part import Recorded, Stamp
from fairlens.evaluation.results import Evaluation, Sweep, Table, Verdict
from fairlens.storage.files import PathName
from fairlens.storage.formats import json_bytes, read_json

RESULTS_FORMAT = 1


class _Edit(BaseModel):
    method: str
    neurons: list[GainEntry]
    adapter: Stamp | None = None


class _Evaluation(BaseModel):
    verdict: Verdict | None
    tasks: Table
    notes: tuple[str, ...]
    model: ModelInfo
    edit: _Edit | None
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
    sweep: Annotated[list[_Point], Field(min_length=1)]


_FILE: TypeAdapter[_Evaluation | _Sweep] = TypeAdapter(
    Annotated[
        Annotated[_Evaluation, Tag("evaluation")] | Annotated[_Sweep, Tag("sweep")],
        Discriminator(lambda content: "sweep" if "sweep" in content else "evaluation"),
    ]
)


def load_results(path: PathName) -> Evaluation | Sweep:
    """What `fairlens evaluate`, `sweep` or `audit` wrote. No model is needed."""
    file = read_json(path, _FILE, RESULTS_FORMAT, kind="results file")
    if isinstance(file, _Evaluation):
        return _evaluation(file)
    return Sweep(file.category, {(p.ranking, p.top): _evaluation(p) for p in file.sweep})


def results_file_bytes(results: Evaluation | Sweep) -> bytes:
    if isinstance(results, Evaluation):
        return json_bytes({"format": RESULTS_FORMAT, **_content(results)})
    points = [
        {"ranking": ranking, "top": count, **_content(evaluation)}
        for (ranking, count), evaluation in results.evaluations.items()
    ]
    return json_bytes({"format": RESULTS_FORMAT, "category": results.category, "sweep": points})


def _content(evaluation: Evaluation) -> dict[str, object]:
    edit = evaluation.edit
    neurons = [{**neuron._asdict(), "gain": gain} for neuron, gain in edit.gains.items()]
    adapter = {"adapter": edit.adapter._stamp} if edit.adapter else {}
    method = edit._origin.method if len(edit) else describe(edit)
    return {
        "verdict": evaluation.verdict,
        "tasks": evaluation.tasks,
        "notes": evaluation.notes,
        "model": evaluation.model,
        "edit": {"method": method, "neurons": neurons, **adapter} if edit else None,
        **evaluation._provenance,
    }


def _evaluation(file: _Evaluation) -> Evaluation:
    stored = file.edit or _Edit(method=Origin.method, neurons=[])
    edit = Edit({(each.layer, each.neuron): each.gain for each in stored.neurons})
    edit._from(Origin(file.model.name, file.model.revision, stored.method))
    edit = edit.with_adapter(Recorded(stored.adapter) if stored.adapter else None)
    provenance = file.model_dump(include={"settings", "sources", "versions"})
    return Evaluation(file.tasks, file.verdict, file.notes, file.model, edit, provenance)
