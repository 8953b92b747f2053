"""The result of a low-rank repair: a LoRA with its verdict, and the folder that holds both."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, TypeAdapter

from fairlens.behaviour.decisions.results import Decisions
from fairlens.behaviour.files import parse_behaviour
from fairlens.edits.lora import Lora
from fairlens.edits.lora_config import CONFIG
from fairlens.edits.lora_files import DECISIONS, ORIGIN, REPAIR, RESULTS, WEIGHTS
from fairlens.errors import FairLensError
from fairlens.evaluation.decision_verdict import DecisionVerdict
from fairlens.evaluation.probing import SHARED_TEMPLATES
from fairlens.evaluation.results import Evaluation, Sweep, parse_results, results_file_bytes
from fairlens.evaluation.verdict import Thresholds, Verdict
from fairlens.pairs.frames import template_of
from fairlens.repairs.lowrank.held_out import shared_first_names
from fairlens.repairs.lowrank.result import Step
from fairlens.repairs.lowrank.task import RepairTask
from fairlens.storage.files import PathName
from fairlens.storage.folders import holds_earlier_result, write_folder
from fairlens.storage.formats import json_bytes, parse_json

_FORMAT = 1


@dataclass(frozen=True)
class Repair:
    """The result of `repair`: a LoRA, with a verdict from held-out data. `str` gives its sentence.

    Attributes:
        lora: The fitted `Lora`.
        verdict: A `Verdict` for pairs. That for cases has `outcome`, `sentence`, `caveats`,
            `checks`, the widest gap's relative `gap_change`, `merit_retention`, `level_change` in
            log-odds, `pronoun_retention` and `perplexity_change`.
        evaluation, decisions: The held-out results: an `Evaluation` for pairs, or `Decisions` for
            cases. The other is None.
        notes: What was left out of the data, and what weakens the verdict.
        curve: Each training step's `loss`, `change`, `keep_retention` and `drift`. A repair of
            cases is not trained, and has none.
    """

    lora: Lora
    verdict: Verdict | DecisionVerdict
    curve: tuple[Step, ...] = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    evaluation: Evaluation | None = field(default=None, repr=False)
    decisions: Decisions | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        # The LoRA carries these files, so that its verdict goes wherever it is saved or exported.
        object.__setattr__(self, "lora", replace(self.lora, _records=self._records()))

    def __str__(self) -> str:
        return self.verdict.sentence

    def summary(self) -> bytes:
        """Return the JSON file of the verdict, the notes and the curve."""
        content = {"verdict": self.verdict, "notes": self.notes, "curve": self.curve}
        return json_bytes({"format": _FORMAT, "kind": "repair", **content})

    def files(self) -> dict[str, bytes]:
        return {**self.lora.files(), **self.lora._records}

    def _records(self) -> dict[str, bytes]:
        files = {REPAIR: self.summary()}
        if self.evaluation:
            files[RESULTS] = results_file_bytes(self.evaluation)
        if self.decisions:
            files[DECISIONS] = self.decisions.file_bytes()
        return files

    def save(self, folder: PathName, *, overwrite: bool = False) -> None:
        """Write the LoRA as a PEFT folder, together with its verdict and held-out results.

        Args:
            folder: A new or empty folder.
            overwrite: Whether to replace an earlier repair there. Nothing else is ever replaced.

        Raises:
            FairLensError: If the folder holds files that may not be replaced, or cannot be written.
        """
        earlier = replaceable(path := Path(folder).expanduser(), overwrite)
        write_folder(path, self.files(), replacing=earlier)


def repair_notes(task: RepairTask, limits: Thresholds) -> tuple[str, ...]:
    """Return the task's notes and those on what weakens its verdict, all known before the fit."""
    notes = [*task.notes]
    if task.fit_design and task.test_design:
        if shared := shared_first_names(task.fit_design, task.test_design):
            notes.append(
                f"Of the first names that judge, {len(shared):,} are also fitted, so the result "
                "may not hold for new names."
            )
        return tuple(notes)
    judging = {template_of(pair) for pair in task.test if pair.role != "keep"}
    if len(judging) < limits.min_templates:
        notes.append(
            f"A verdict needs {limits.min_templates:g} held-out templates and this one has "
            f"{len(judging)}, so it can find damage but no help. Add pairs of other templates."
        )
    if reused := judging & {*map(template_of, task.fit)}:
        notes.append(f"Of the templates that judge, {len(reused):,} {SHARED_TEMPLATES}")
    return tuple(notes)


class JudgedDecisions(NamedTuple):
    """The `verdict` on a remedy for decisions, and the `decisions` that it rests on."""

    verdict: DecisionVerdict
    decisions: Decisions


class RepairSummary(BaseModel):
    """The part of the summary file of a repair of decisions that is read back."""

    verdict: DecisionVerdict


def recorded_results(lora: Lora) -> Evaluation | Sweep | JudgedDecisions | None:
    """Read the results that a repair recorded beside its LoRA. A damaged record is refused."""
    records = lora._records
    if RESULTS in records:
        return parse_results(records[RESULTS], RESULTS)
    if not {REPAIR, DECISIONS} <= records.keys():
        return None
    summary = parse_json(
        records[REPAIR], TypeAdapter(RepairSummary), _FORMAT, name=REPAIR, kind="repair"
    )
    found = parse_behaviour(records[DECISIONS], DECISIONS)
    return JudgedDecisions(summary.verdict, found) if isinstance(found, Decisions) else None


def replaceable(folder: Path, overwrite: bool) -> list[Path]:
    """List the files of an earlier repair in `folder`, or refuse a folder that cannot take one."""
    if not holds_earlier_result(folder, REPAIR, "repair"):
        return []
    if not overwrite:
        raise FairLensError(
            f"{folder} holds a repair already. Overwrite it, or name another folder."
        )
    return [folder / name for name in (CONFIG, WEIGHTS, ORIGIN, REPAIR, RESULTS, DECISIONS)]
