"""The base class of `DecisionsRequest` and `TextsRequest`."""

import gzip
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from fairlens.behaviour.result import BehaviourResult
from fairlens.edits.edit import NO_EDIT, Edit
from fairlens.edits.identity import ModelInfo
from fairlens.locate.shipped import bundled_folder
from fairlens.operations.operation import Operation
from fairlens.storage.formats import digest

Found = TypeVar("Found", bound=BehaviourResult)


@dataclass(frozen=True)
class BehaviourRequest(Operation[Found]):
    """Measures behaviour without and with any `edit`. It is cached as its compressed file."""

    edit: Edit = field(default=NO_EDIT, kw_only=True)

    resumes = True

    @property
    def needs_glu(self) -> bool:
        return self.edit.needs_glu

    @property
    def edits(self) -> list[Edit]:
        return [NO_EDIT, self.edit] if self.edit else [NO_EDIT]

    def encode(self, result: Found, model: ModelInfo) -> bytes:
        return gzip.compress(result.file_bytes(), 6, mtime=0)

    def decode(self, data: bytes) -> Found:
        return super().decode(gzip.decompress(data))

    def shipped_path(self, model: ModelInfo) -> Path:
        name = f"{type(self).__name__.removesuffix('Request').lower()}-{digest(self.key)[:12]}"
        return bundled_folder(model.name) / "behaviour" / f"{name}.json.gz"

    def shipped(self, model: ModelInfo) -> Found | None:
        path = self.shipped_path(model)
        found = self.decode(path.read_bytes()) if path.is_file() else None
        return found if found and found.model == model else None
