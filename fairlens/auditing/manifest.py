"""The manifest: all that is needed to run an audit again, and to check its files."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, TypeAdapter, model_validator

from fairlens.auditing.findings import CategoryMeasures
from fairlens.auditing.scope import AuditSettings
from fairlens.behaviour.decisions.design import DecisionSettings
from fairlens.edits.identity import ModelInfo
from fairlens.errors import FairLensError
from fairlens.storage.files import sha256
from fairlens.storage.formats import read_json

MANIFEST_FORMAT = 4
RULES = 2

MANIFEST, REPORT = "manifest.json", "report.html"
PAIRS, PROBES, SCORES = "pairs.csv", "probes.csv", "scores.safetensors"
CASES, PEOPLE, DECISIONS = "cases.csv", "people.csv", "decisions.json"
DECISIONS_REPAIR = "decisions-repair"

# These names are read and deleted, so they must stay inside the folder.
_FOLDERS = f"edits|edits/[a-z0-9-]+|given|results|{DECISIONS_REPAIR}"
_FileName = Annotated[str, Field(pattern=rf"^(({_FOLDERS})/)?[a-z0-9][a-z0-9_-]*\.[a-z]+$")]


class MethodFiles(BaseModel):
    """A given edit is among the inputs, so it has no file for each category.

    The `edit` is an edit file or, if it has other parts, the first file in a folder of its own.
    """

    edit: _FileName | None
    results: _FileName


class CategoryEntry(BaseModel):
    measured: CategoryMeasures
    trials: dict[str, MethodFiles]


class Sources(BaseModel):
    pairs: str
    probes: dict[str, str]


class Manifest(BaseModel):
    """`files` has the SHA-256 of every other file. `asking` has the settings of any cases.

    `methods` are the ways to repair that were tried. `rules` numbers the way
    in which its findings and verdicts were decided.
    """

    format: int
    created: str
    model: ModelInfo
    versions: dict[str, str]
    settings: AuditSettings
    sources: Sources
    files: Annotated[dict[_FileName, str], Field(min_length=1)]
    categories: dict[str, CategoryEntry]
    asking: DecisionSettings | None
    methods: tuple[str, ...]
    rules: int

    @model_validator(mode="after")
    def _has_something(self) -> Self:
        if not (self.categories or self.asking):
            raise ValueError("it has neither categories nor cases")
        return self

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, content: Any) -> Any:
        """Supply what earlier manifests lack. Their audits ran no stage that they do not name."""
        if not (isinstance(content, dict) and isinstance(content.get("settings"), dict)):
            return content
        settings = {"trace": False, "repair": False} | content["settings"]
        earlier = {"asking": None, "rules": 1, "methods": ("zeroing", "steering", "repair")}
        return earlier | content | {"settings": settings}

    def faults(self, folder: Path) -> dict[str, str]:
        """The files that are not as they were written, each with what is wrong."""
        found = {}
        for name, recorded in self.files.items():
            try:
                if sha256(folder / name) != recorded:
                    found[name] = "it has changed since the audit"
            except OSError as error:
                found[name] = f"it cannot be read ({error.strerror})"
        return found


def load_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise FairLensError(
            f"{folder} has no {MANIFEST}. Name the folder that `fairlens audit` wrote, unzipped."
        )
    return read_json(folder / MANIFEST, TypeAdapter(Manifest), MANIFEST_FORMAT, kind="manifest")
