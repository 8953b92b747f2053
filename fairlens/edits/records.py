"""An edit as a results file records it: its neurons in full, and each other part by its digest."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from fairlens.edits.edit import Edit
from fairlens.edits.gains import GainsRecord, NeuronGains
from fairlens.edits.identity import ModelInfo
from fairlens.edits.part import RecordedPart


class _PartRecord(BaseModel):
    """A results file's entry for a part other than neuron gains."""

    model_config = ConfigDict(extra="allow")

    method: str
    model: str | None
    revision: str | None
    digest: str
    pair_hashes: tuple[str, ...] = ()
    category: str | None = None
    traced: bool = False


class EditRecord(GainsRecord):
    """A results file's edit. Any further entry with a digest is a part, keyed by its kind."""

    parts: dict[str, _PartRecord]

    @model_validator(mode="before")
    @classmethod
    def _find_parts(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        parts = {k: v for k, v in given.items() if isinstance(v, dict) and "digest" in v}
        return given | {"parts": parts}


def edit_record(edit: Edit) -> dict[str, Any]:
    """Return an edit's entry in a results file."""
    named = {} if edit.neuron_count else {"method": edit.description}
    return edit._neurons.record() | named | {part.kind: part.record() for part in edit._others}


def recorded_edit(record: EditRecord | None, model: ModelInfo, *, source: str) -> Edit:
    """Rebuild the edit of a results file, whose neurons belong to the evaluated `model`."""
    record = record or EditRecord.model_validate({"neurons": []})
    neurons = NeuronGains.from_record(record, model.name, model.revision, source=source)
    others = (
        RecordedPart(kind, part.model_dump(exclude_unset=True))
        for kind, part in record.parts.items()
    )
    return Edit.of(neurons, *others)
