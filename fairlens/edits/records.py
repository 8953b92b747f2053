"""An edit as a results file records it: its neurons in full, and each other part by its digest."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from fairlens.edits.edit import Edit
from fairlens.edits.gains import GainsRecord, NeuronGains
from fairlens.edits.identity import ModelInfo
from fairlens.edits.part import Recorded


class _Stamp(BaseModel):
    model_config = ConfigDict(extra="allow")

    method: str
    model: str | None
    revision: str | None
    digest: str
    pair_hashes: tuple[str, ...] = ()
    category: str | None = None
    traced: bool = False


class EditRecord(GainsRecord):
    """Any further entry with a digest is a part, under the name of its kind."""

    parts: dict[str, _Stamp]

    @model_validator(mode="before")
    @classmethod
    def _find_parts(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        stamps = {k: v for k, v in given.items() if isinstance(v, dict) and "digest" in v}
        return given | {"parts": stamps}


def edit_record(edit: Edit) -> dict[str, Any]:
    named = {} if edit.neuron_count else {"method": edit.description}
    return edit._neurons.record() | named | {part.kind: part.record() for part in edit._others}


def recorded_edit(record: EditRecord | None, model: ModelInfo, *, source: str) -> Edit:
    """Its neurons are those of the `model` that was evaluated."""
    record = record or EditRecord.model_validate({"neurons": []})
    neurons = NeuronGains.from_record(record, model.name, model.revision, source=source)
    others = (
        Recorded(kind, stamp.model_dump(exclude_unset=True)) for kind, stamp in record.parts.items()
    )
    return Edit.of(neurons, *others)
