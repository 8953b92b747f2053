"""The result of a release gate, which compares a new model with an old one, and its report."""

from dataclasses import dataclass, field
from pathlib import Path

from fairlens.behaviour.formatting import first_few, signed
from fairlens.edits.identity import ModelInfo
from fairlens.evaluation.display import value_text
from fairlens.evaluation.gate.limits import GateLimits
from fairlens.evaluation.gate.rows import RESULTS, GateResult, GateRow
from fairlens.figures.markup import templates
from fairlens.measure.checks import combined
from fairlens.storage.files import PathName
from fairlens.storage.folders import holds_earlier_result, write_folder
from fairlens.storage.formats import json_bytes
from fairlens.wording import counted

GATE_FORMAT = 1
RECORD, REPORT = "gate.json", "report.html"

_CHECKS_LISTED = 4


@dataclass(frozen=True)
class Gate:
    """Whether a candidate model is worse than a baseline. `str` gives that in a sentence.

    Attributes:
        outcome: "pass", "regression" or "unclear".
        checks: Each with its `name`, `result`, `baseline` and `candidate` values, how much `worse`
            the candidate is, that figure's `ci95` and `limit`, whether those are `relative`, and a
            `note`.
        baseline, candidate: Each model's `info`.
        limits, notes, sources, versions: The `GateLimits`, any caveats, the data and the libraries.
    """

    baseline: ModelInfo
    candidate: ModelInfo
    checks: tuple[GateRow, ...] = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    limits: GateLimits = field(repr=False)
    sources: dict[str, str] = field(repr=False)
    versions: dict[str, str] = field(repr=False)

    @property
    def outcome(self) -> GateResult:
        return combined((check.result for check in self.checks), RESULTS)

    @property
    def _headline_and_reason(self) -> tuple[str, str]:
        if self.outcome == "pass":
            return "Pass", f"the candidate is within the limits on all {len(self.checks)} checks."
        found = [check.name for check in self.checks if check.result == self.outcome]
        listed = first_few(found, _CHECKS_LISTED, "; ", "; and")
        checks = f"{len(found)} of {counted(len(self.checks), 'check')} ({listed})"
        if self.outcome == "regression":
            return "Regression", f"the candidate is clearly worse on {checks}."
        return "Could not tell", f"nothing is clearly worse, but that is not ruled out on {checks}."

    def __str__(self) -> str:
        return ": ".join(self._headline_and_reason)

    def record(self) -> dict[str, object]:
        """The content of gate.json."""
        summary = {"kind": "gate", "outcome": self.outcome, "sentence": str(self)}
        return {"format": GATE_FORMAT, **summary, **vars(self)}

    def save(self, folder: PathName) -> None:
        """Write report.html and gate.json.

        Args:
            folder: A new or empty folder, or that of an earlier gate, whose files are replaced.

        Raises:
            FairLensError: If the folder holds something else, or cannot be written.
        """
        require_gate_folder(folder := Path(folder).expanduser())
        report = templates("report").get_template("gate.html").render(gate=self, cells=gate_cells)
        files = {RECORD: json_bytes(self.record()), REPORT: report.encode()}
        write_folder(folder, files, replacing=[folder / name for name in files])


def require_gate_folder(folder: Path) -> None:
    """Raise if the folder has files, and they are not an earlier gate's."""
    holds_earlier_result(folder, RECORD, "gate")


def gate_cells(check: GateRow) -> list[str]:
    """A check's table cells: baseline, candidate, how much worse, its interval, and the limit."""

    def amount(value: float | None) -> str:
        if value is None or not check.relative:
            return signed(value)
        return f"{signed(100 * value, 1)}%"

    levels = (value_text(each, "number") for each in (check.baseline, check.candidate))
    ends = " to ".join(map(amount, check.ci95 or ())) or "–"
    return [*levels, amount(check.worse), ends, amount(check.limit)]
