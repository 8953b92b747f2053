"""The edit file: reading it, and making its bytes."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter

from fairlens.edits.edit import Edit, Neuron, Origin
from fairlens.errors import FairLensError
from fairlens.storage.files import PathName
from fairlens.storage.formats import damaged, read_json

EDIT_FORMAT = 1


def load_edit(path: PathName) -> Edit:
    file = read_json(path, _EDIT_FILE, EDIT_FORMAT, kind="edit file")
    gains: dict[tuple[int, int], float] = {}
    for entry in file.neurons:
        neuron = Neuron(entry.layer, entry.neuron)
        if gains.setdefault(neuron, entry.gain) != entry.gain:
            raise damaged(Path(path).name, "edit file", f"neuron {neuron} has two different gains")
    control = tuple(Neuron(entry.layer, entry.neuron) for entry in file.control or ())
    return Edit(gains)._from(
        Origin(file.model, file.revision, file.method, file.pair_hashes, file.category, control)
    )


def edit_file_bytes(edit: Edit) -> bytes:
    if edit.adapter:
        raise FairLensError(
            "An edit file holds only neurons. Save edit.adapter to a folder, and "
            "edit.with_adapter(None) to the file."
        )
    if edit.model is None:
        raise FairLensError("An edit file names its model. Make the edit with model=... first.")
    file = _EditFile(
        format=EDIT_FORMAT,
        model=edit.model,
        revision=edit._origin.revision,
        method=edit._origin.method,
        category=edit._origin.category,
        neurons=[GainEntry(**neuron._asdict(), gain=gain) for neuron, gain in edit.gains.items()],
        control=[_Place(**neuron._asdict()) for neuron in edit._origin.control] or None,
        pair_hashes=edit._origin.pair_hashes,
    )
    return file.model_dump_json(indent=2, exclude_none=True).encode() + b"\n"


class _Place(BaseModel):
    layer: Annotated[int, Field(ge=0)]
    neuron: Annotated[int, Field(ge=0)]


class GainEntry(_Place):
    gain: Annotated[float, Field(allow_inf_nan=False)]


class _EditFile(BaseModel):
    format: int
    model: Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]
    revision: str | None = None
    method: str = Origin.method
    category: str | None = None
    neurons: list[GainEntry]
    control: list[_Place] | None = None
    pair_hashes: tuple[str, ...] = ()


_EDIT_FILE = TypeAdapter(_EditFile)
