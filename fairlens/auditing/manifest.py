"""The manifest: all that is needed to run an audit again, and to check its files."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, Field, TypeAdapter, field_validator, model_validator

from fairlens.auditing.findings import Measured
from fairlens.auditing.scope import AuditSettings
from fairlens.behaviour.decisions.design import Asking
from fairlens.edits.identity import ModelInfo
from fairlens.errors import FairLensError
from fairlens.storage.files import sha256
from fairlens.storage.formats import read_json

# Those of an audit with cases, and of one that holds a repair. Any other is in its model's format.
CASES_FORMAT, MANIFEST_FORMAT = 3, 4
RULES = 2

MANIFEST, REPORT = "manifest.json", "report.html"
PAIRS, PROBES, SCORES = "pairs.csv", "probes.csv", "scores.safetensors"
CASES, PEOPLE, DECISIONS = "cases.csv", "people.csv", "decisions.json"
DECISIONS_REPAIR = "decisions-repair"

# These names are read and deleted, so they must stay inside the folder.
_FOLDERS = f"edits|edits/[a-z0-9-]+-repair|given|results|{DECISIONS_REPAIR}"
_FileName = Annotated[str, Field(pattern=rf"^(({_FOLDERS})/)?[a-z0-9][a-z0-9_-]*\.[a-z]+$")]


class Trial(BaseModel):
    """A given edit is among the inputs, so it has no file for each category.

    The `edit` of a repair is the configuration in its PEFT folder.
    """

    edit: _FileName | None
    results: _FileName


class Category(BaseModel):
    measured: Measured
    trials: dict[str, Trial]


class Sources(BaseModel):
    pairs: str
    probes: dict[str, str]


class Manifest(BaseModel):
    """`files` has the SHA-256 of every other file. `asking` has the settings of any cases.

    `rules` numbers the way in which its findings and verdicts were decided.
    """

    format: int
    created: str
    model: ModelInfo
    versions: dict[str, str]
    settings: AuditSettings
    sources: Sources
    files: Annotated[dict[_FileName, str], Field(min_length=1)]
    categories: dict[str, Category]
    asking: Asking | None = None
    rules: int = 1

    @model_validator(mode="after")
    def _has_something(self) -> Self:
        if not (self.categories or self.asking):
            raise ValueError("it has neither categories nor cases")
        return self

    @field_validator("settings", mode="before")
    @classmethod
    def _without_later_stages_unless_said(cls, settings: object) -> object:
        return (
            {"trace": False, "repair": False} | settings if isinstance(settings, dict) else settings
        )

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
