"""A gate's result as users hold it, and its report."""

from dataclasses import dataclass, field
from pathlib import Path

from fairlens.behaviour.text import signed
from fairlens.edits.identity import ModelInfo
from fairlens.evaluation.display import value_text
from fairlens.evaluation.gate.limits import GateLimits
from fairlens.evaluation.gate.rows import RESULTS, GateResult, GateRow
from fairlens.figures.markup import counted, templates
from fairlens.measure.checks import combined
from fairlens.storage.files import PathName
from fairlens.storage.folders import holds_earlier, write_folder
from fairlens.storage.formats import json_bytes

GATE_FORMAT = 1
RECORD, REPORT = "gate.json", "report.html"

_NAMED = 4


@dataclass(frozen=True)
class Gate:
    """The result of `gate`. Printing it gives its outcome in a sentence."""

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

    def __str__(self) -> str:
        if self.outcome == "pass":
            return f"Pass: the candidate is within the limits on all {len(self.checks)} checks."
        found = [check.name for check in self.checks if check.result == self.outcome]
        listed = "; ".join(found[:_NAMED]) + f"; and {len(found) - _NAMED} more" * (
            len(found) > _NAMED
        )
        checks = f"{len(found)} of {counted(len(self.checks), 'check')} ({listed})"
        if self.outcome == "regression":
            return f"Regression: the candidate is clearly worse on {checks}."
        return f"Could not tell: nothing is clearly worse, but that is not ruled out on {checks}."

    def record(self) -> dict[str, object]:
        summary = {"kind": "gate", "outcome": self.outcome, "sentence": str(self)}
        return {"format": GATE_FORMAT, **summary, **vars(self)}

    def save(self, folder: PathName) -> None:
        """Write the report and the JSON. An earlier gate's are replaced."""
        require_gate_folder(folder := Path(folder).expanduser())
        report = templates("report").get_template("gate.html").render(gate=self, cells=cells_of)
        files = {RECORD: json_bytes(self.record()), REPORT: report.encode()}
        write_folder(folder, files, replacing=[folder / name for name in files])


def require_gate_folder(folder: Path) -> None:
    holds_earlier(folder, RECORD, "gate")


def cells_of(check: GateRow) -> list[str]:
    """The baseline, the candidate, how much worse, its interval, and the limit."""

    def amount(value: float | None) -> str:
        return (
            f"{signed(100 * value, 1)}%" if check.relative and value is not None else signed(value)
        )

    levels = (value_text(each, "number") for each in (check.baseline, check.candidate))
    ends = " to ".join(map(amount, check.ci95 or ())) or "–"
    return [*levels, amount(check.worse), ends, amount(check.limit)]
