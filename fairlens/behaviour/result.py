"""What the files of decisions and of texts have in common."""

from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_jsonable_python

from fairlens.edits.edit import Edit
from fairlens.edits.identity import ModelInfo
from fairlens.edits.records import edit_record
from fairlens.measure.checks import Check, CheckUnit, GapOutcome
from fairlens.storage.files import PathName, write_atomically
from fairlens.storage.formats import digest, json_bytes
from fairlens.version import versions

BEHAVIOUR_FORMAT = 2
DIFFERS: dict[GapOutcome, bool | None] = {
    "differs": True,
    "equivalent": False,
    "inconclusive": None,
}


@dataclass(frozen=True, kw_only=True)
class BehaviourResult:
    """The `outcome` is that after the edit, if there is one. `edit` is as in a results file.

    Only a file from an earlier FairLens has a `caveat`, on how to read its `finding` today.
    """

    outcome: GapOutcome
    finding: str
    caveat: str = field(default="", repr=False)
    notes: tuple[str, ...] = field(repr=False)
    model: ModelInfo
    edit: dict[str, Any] | None = field(repr=False)
    edit_digest: str = field(repr=False)
    sources: dict[str, str] = field(repr=False)
    versions: dict[str, str] = field(repr=False)

    def __str__(self) -> str:
        return f"{self.finding} {self.caveat}".rstrip()

    @property
    def differs(self) -> bool | None:
        """False only if all groups are equivalent, and None if the run is inconclusive."""
        return DIFFERS[self.outcome]

    def file_bytes(self) -> bytes:
        return json_bytes({"format": BEHAVIOUR_FORMAT, **vars(self)})

    def save(self, path: PathName) -> None:
        write_atomically(path, self.file_bytes())


def common_fields(model: ModelInfo, edit: Edit) -> dict[str, Any]:
    return {
        "model": model,
        "edit": to_jsonable_python(edit_record(edit)) if edit else None,
        "edit_digest": digest(edit.digest) if edit else "",
        "versions": versions("torch", "transformers"),
    }


def gap_check(
    about: tuple[str, ...], unit: CheckUnit, least: float, sample: int, sample_unit: str
) -> Check:
    """The check, not yet measured, that a gap is smaller than the `least` that matters."""
    return Check(
        measure="gap",
        about=about,
        unit=unit,
        estimate=None,
        low=-least,
        high=least,
        neutral=0,
        sample=sample,
        sample_unit=sample_unit,
    )
