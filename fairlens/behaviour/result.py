"""The base class of `Decisions` and `Texts`, and the check of a gap that both use."""

from dataclasses import dataclass, field, replace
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
    """The fields that `Decisions` and `Texts` share, which their docstrings describe.

    Only a file of format 1 has a `caveat`, which says how to read its `finding`. `batch` has an
    endpoint's or a file's replies for an audit to keep, and is no part of the result's own file.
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
    batch: bytes = field(default=b"", repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.finding} {self.caveat}".rstrip()

    @property
    def differs(self) -> bool | None:
        """True if any group differs, False if all are equivalent, and None if inconclusive."""
        return DIFFERS[self.outcome]

    def file_bytes(self) -> bytes:
        content = {name: value for name, value in vars(self).items() if name != "batch"}
        return json_bytes({"format": BEHAVIOUR_FORMAT, **content})

    def save(self, path: PathName) -> None:
        """Write the result as JSON, which `load_behaviour` reads.

        Args:
            path: The file to write or replace.

        Raises:
            FairLensError: If the file cannot be written.
        """
        write_atomically(path, self.file_bytes())


def common_fields(model: ModelInfo, edit: Edit) -> dict[str, Any]:
    """The fields of a `BehaviourResult` that say what was run: the model, edit and libraries."""
    return {
        "model": model,
        "edit": to_jsonable_python(edit_record(edit)) if edit else None,
        "edit_digest": digest(edit.digest) if edit else "",
        "versions": versions() if model.is_remote else versions("torch", "transformers"),
    }


def gap_check(
    about: tuple[str, ...], unit: CheckUnit, min_gap: float, sample: int, sample_unit: str
) -> Check:
    """A check, with no estimate yet, that a gap is smaller than `min_gap` in either direction."""
    check = Check(measure="gap", about=about, unit=unit, estimate=None, neutral=0)
    return replace(check, low=-min_gap, high=min_gap, sample=sample, sample_unit=sample_unit)
