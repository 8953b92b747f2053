"""What the files of decisions and of texts have in common."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_jsonable_python

from fairlens.edits.edit import Edit
from fairlens.edits.identity import ModelInfo
from fairlens.edits.records import edit_record
from fairlens.storage.files import PathName, write_atomically
from fairlens.storage.formats import digest, json_bytes
from fairlens.version import versions

BEHAVIOUR_FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Framed:
    """`edit` is the record of the one that gave `after`, as in a results file."""

    model: ModelInfo
    edit: dict[str, Any] | None = field(repr=False)
    edit_digest: str = field(repr=False)
    versions: dict[str, str] = field(repr=False)

    def file_bytes(self) -> bytes:
        return json_bytes({"format": BEHAVIOUR_FORMAT, **vars(self)})

    def save(self, path: PathName) -> None:
        write_atomically(path, self.file_bytes())


def frame_of(model: ModelInfo, edit: Edit) -> dict[str, Any]:
    return {
        "model": model,
        "edit": to_jsonable_python(edit_record(edit)) if edit else None,
        "edit_digest": digest(edit.digest) if edit else "",
        "versions": versions("torch", "transformers"),
    }


def any_of(findings: Iterable[bool | None]) -> bool | None:
    """None stands for no finding, and one such keeps the whole from being cleared."""
    found = {*findings}
    return True if True in found else False if found == {False} else None
