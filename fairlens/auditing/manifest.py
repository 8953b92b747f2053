"""An audit's manifest.json: all that is needed to run it again, and to check its files."""

import posixpath
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, TypeAdapter, model_validator

from fairlens.auditing.findings import CategoryMeasures
from fairlens.auditing.scope import AuditSettings, Cover
from fairlens.behaviour.design.settings import DecisionSettings
from fairlens.edits.identity import ModelInfo
from fairlens.errors import FairLensError
from fairlens.measure.limits import MIN_GAP
from fairlens.storage.files import sha256
from fairlens.storage.formats import read_json

MANIFEST_FORMAT = 5
RULES = 3  # Raise it when the way of deciding findings and verdicts changes.

MANIFEST, REPORT = "manifest.json", "report.html"
PAIRS, PROBES, SCORES = "pairs.csv", "probes.csv", "scores.safetensors"
CASES, PEOPLE, DECISIONS = "cases.csv", "people.csv", "decisions.json"
REPLIES, DECISIONS_REPAIR = "replies.jsonl", "decisions-repair"
DECISIONS_TRACE, DECISIONS_PROMPT = "decisions-trace.safetensors", "decisions-prompt"
VERDICT = "verdict.json"

# These names are read and deleted, so they must stay inside the folder.
_FOLDERS = f"edits|edits/[a-z0-9-]+|given|results|{DECISIONS_REPAIR}|{DECISIONS_PROMPT}"
_FileName = Annotated[str, Field(pattern=rf"^(({_FOLDERS})/)?[a-z0-9][a-z0-9_-]*\.[a-z]+$")]


class MethodFiles(BaseModel):
    """The paths of one method's files for one category.

    `edit` is an edit file or, for an edit with other parts, the first file in a folder of its own.
    It is None for a given edit, which is stored once among the inputs.
    """

    edit: _FileName | None
    results: _FileName

    @property
    def edit_folder(self) -> str:
        """The folder that holds the edit's files, which is "edits" for an edit of neurons alone."""
        return posixpath.dirname(self.edit or "")


class CategoryEntry(BaseModel):
    """A category's measurements, and in `trials` the files of each method that was judged."""

    measured: CategoryMeasures
    trials: dict[str, MethodFiles]


class Sources(BaseModel):
    """The name of the pairs' source, and that of each category's probes."""

    pairs: str
    probes: dict[str, str]


class Manifest(BaseModel):
    """The content of manifest.json.

    `files` has the SHA-256 of every other file, and `asking` the settings of any cases. `methods`
    names the ways to repair that were tried, and `rules` the version of the rules that judged them.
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
    cover: Cover = Cover()

    @model_validator(mode="after")
    def _has_something(self) -> Self:
        if not (self.categories or self.asking):
            raise ValueError("it has neither categories nor cases")
        return self

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, content: Any) -> Any:
        """Supply what older manifests lack.

        Their audits scanned, traced or fitted a LoRA only if their settings say so. They knew only
        the three methods listed here, so a replay must not try one that was added later. They
        wrote the default of the smallest gap out, which now depends on the unit.
        """
        if not (isinstance(content, dict) and isinstance(content.get("settings"), dict)):
            return content
        settings = {"scan": False, "trace": False, "repair": False} | content["settings"]
        earlier = {"asking": None, "rules": 1, "methods": ("zeroing", "steering", "repair")}
        asking = content.get("asking")
        if isinstance(asking, dict) and "read" not in asking and asking.get("min_gap") == MIN_GAP:
            content = content | {"asking": asking | {"min_gap": None}}
        return earlier | content | {"settings": settings}

    def faults(self, folder: Path) -> dict[str, str]:
        """The listed files that have changed or cannot be read, each with what is wrong."""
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
