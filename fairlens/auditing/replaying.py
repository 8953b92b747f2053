"""An audit's folder read back, and compared with the same audit computed again."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from fairlens.auditing.agreement import (
    Replay,
    ReplayCheck,
    check_decisions,
    check_edit,
    check_lora,
    check_refit,
    check_results,
    check_scores,
    check_values,
)
from fairlens.auditing.findings import AuditRecord, CategoryAudit, DecisionsRepair
from fairlens.auditing.folder import present_versions
from fairlens.auditing.manifest import (
    CASES,
    DECISIONS,
    DECISIONS_REPAIR,
    MANIFEST,
    MANIFEST_FORMAT,
    PAIRS,
    PEOPLE,
    PROBES,
    RULES,
    SCORES,
    load_manifest,
)
from fairlens.auditing.method import GIVEN
from fairlens.auditing.scope import AuditScope
from fairlens.behaviour.decisions.design import Design
from fairlens.behaviour.decisions.results import Decisions
from fairlens.behaviour.files import load_behaviour
from fairlens.edits.edit import Edit
from fairlens.edits.identity import ModelInfo
from fairlens.edits.loading import GIVEN_FOLDER, kinds
from fairlens.edits.lora import Lora
from fairlens.edits.part import Part
from fairlens.engine.choice import ModelChoice
from fairlens.errors import FairLensError, Hint
from fairlens.evaluation.repaired import RepairSummary
from fairlens.evaluation.results import Evaluation, load_results
from fairlens.locate.scores import load_scores
from fairlens.pairs.cases import read_cases, read_people
from fairlens.pairs.chat import Chat
from fairlens.pairs.pair import PairSet
from fairlens.pairs.records import MAX_FILE_BYTES, read_pair_file
from fairlens.storage.files import PathName
from fairlens.storage.formats import read_json

Value = TypeVar("Value")

# Stored pairs are quoted, and may have come from a compressed workbook.
_MAX_STORED_BYTES = 10 * MAX_FILE_BYTES


class StoredAudit:
    """Reads all that a replay needs before a model is loaded."""

    def __init__(self, folder: PathName, data_dir: PathName | None, tolerance: float) -> None:
        self._folder, self._tolerance = Path(folder).expanduser(), tolerance
        self._manifest = manifest = load_manifest(self._folder)
        self._categories = _as_stored(self._folder / MANIFEST)["categories"]
        self._faults = manifest.faults(self._folder)
        settings = manifest.settings
        if data_dir is not None or not settings.tasks:
            settings = replace(settings, data_dir=Path(data_dir).expanduser() if data_dir else None)
        pairs, probes = (
            self._read(name, lambda path: read_pair_file(path, limit=_MAX_STORED_BYTES))
            for name in (PAIRS, PROBES)
        )
        cases, people = self._read(CASES, read_cases), self._read(PEOPLE, read_people)
        decisions = self._read(DECISIONS, load_behaviour)
        self.decisions = decisions if isinstance(decisions, Decisions) else None
        asking, self.scope, self._earlier = manifest.asking, None, manifest.rules < RULES
        if asking and self.decisions and self._earlier:
            # Those rules chose both, where the audit was given neither.
            by = dict.fromkeys(c for group in self.decisions.before.groups for c in group.columns)
            asking = replace(asking, by=tuple(by), prefill=self.decisions.prefill)
        design = Design(cases, people, asking) if cases and people and asking else None
        if bool(pairs) == bool(manifest.categories) and bool(design) == bool(asking):
            sets, given = (pairs or PairSet(), probes or PairSet()), self._edit_in(GIVEN_FOLDER)
            self.scope = AuditScope(
                *sets, settings, given=given, design=design, methods=manifest.methods
            )
        self.decisions_lora = self._edit_in(DECISIONS_REPAIR).lora
        self._repaired = self._read(f"{DECISIONS_REPAIR}/{DECISIONS}", load_behaviour)
        self._verdict = self._read(f"{DECISIONS_REPAIR}/repair.json", _summary)
        self._scores = self._read(SCORES, load_scores)
        self.edits: dict[str, dict[str, Edit]] = {name: {} for name in manifest.categories}
        self._results: dict[tuple[str, str], dict[str, Any]] = {}
        for name, category in manifest.categories.items():
            for method, trial in category.trials.items():
                if trial.edit and (edit := self._edit_at(trial.edit)) is not None:
                    self.edits[name][method] = edit
                if isinstance(self._read(trial.results, load_results), Evaluation):
                    self._results[name, method] = _as_stored(self._folder / trial.results)

    def model_choice(
        self,
        name: str | None = None,
        revision: str | None = None,
        device: str | None = None,
        dtype: str | None = None,
    ) -> ModelChoice:
        """What is not given is as in the audit, and the device too if this machine has it."""
        from fairlens.engine.devices import choose_placement

        used = self._manifest.model
        if name is None and _is_folder(used) and not Path(used.name).is_dir():
            raise FairLensError(
                f"The audit's model was the folder {used.name}, which is not here. ",
                Hint("model", "Give your copy as {}."),
            )
        if name in (None, used.name) and not _is_folder(used):
            revision = revision or used.revision
        if device is None and used.device in ("cpu", choose_placement(None).devices[0].type):
            device = used.device
        return ModelChoice(name or used.name, revision, device, dtype or used.dtype, chat=False)

    @property
    def chat(self) -> Chat | None:
        """The template as it was rendered then, whatever the date or the model's files say now."""
        return self._manifest.model.chat

    def require_shape(self, model: ModelInfo) -> None:
        used = self._manifest.model
        if (used.layers, used.neurons) != (model.layers, model.neurons):
            raise FairLensError(
                f"The audit is of {used.name}, and {model.name} has another shape. Use the former."
            )

    def compare(self, now: ModelInfo, fresh: AuditRecord | None) -> Replay:
        """With the same audit computed again, if its pairs could be read."""
        used = self._manifest.model
        names = self._manifest.files | self._faults
        checks = [
            ReplayCheck(name, name not in self._faults, self._faults.get(name, ""))
            for name in names
        ]
        if _is_folder(used) == _is_folder(now):
            checks.append(check_values("model revision", used.revision, now.revision, 0))
        if fresh:
            checks += self._compare(fresh)
        else:
            lost = "pairs, cases and people" if self._manifest.asking else "pairs"
            checks.append(
                ReplayCheck("results", False, f"they cannot be computed without the {lost}")
            )
        return Replay(tuple(checks), (*self._notes(now), *self._rejudged(fresh)))

    def _edit_at(self, name: str) -> Edit | None:
        """The edit that the manifest knows by this name, or None if it is lost."""
        if (folder := name.rpartition("/")[0]) != "edits":
            return self._edit_in(folder) or None
        edit = self._read(name, Edit.load)
        return edit and edit.with_origin(model=None)

    def _edit_in(self, folder: str) -> Edit:
        """The parts in a folder, for any model: whether that is the right one is its own check."""
        parts = []
        for kind in kinds():
            names = [f"{folder}/{name}" for name in kind.file_names]
            read = partial(_read_part, kind, self._folder / names[0])
            parts.append(self._read(next(filter(self._faults.get, names), names[0]), read))
        return Edit.of(*filter(None, parts)).with_origin(model=None)

    def _read(self, name: str, read: Callable[[Path], Value]) -> Value | None:
        """A file that has been changed is a difference. One that is intact must open."""
        if name not in self._manifest.files and not (self._folder / name).exists():
            return None
        if name not in self._manifest.files:
            self._faults[name] = "the manifest does not list it"
        try:
            return read(self._folder / name)
        except FairLensError:
            if name in self._faults:
                return None
            raise

    def _compare(self, fresh: AuditRecord) -> Iterator[ReplayCheck]:
        tolerance, categories = self._tolerance, self._manifest.categories
        if now := fresh.decisions:
            yield (
                check_decisions("decisions", self.decisions, now, tolerance, earlier=self._earlier)
                if self.decisions
                else _lost("decisions")
            )
            yield from self._compare_cases(fresh._cases)
        if fresh.scores:
            yield (
                check_scores(self._scores, fresh.scores, tolerance)
                if self._scores
                else _lost("scores")
            )
        for name in categories | dict.fromkeys(fresh._findings):
            if name not in categories or name not in fresh._findings:
                yield ReplayCheck(name, False, "only one of the two runs has this category")
                continue
            yield from self._compare_category(name, fresh._findings[name])

    def _compare_cases(self, fresh: DecisionsRepair) -> Iterator[ReplayCheck]:
        label, now, tolerance = "decisions: repair", fresh.repair, self._tolerance
        then = self._repaired if isinstance(self._repaired, Decisions) else None
        if now and now.decisions and then and self._verdict and self.decisions_lora:
            yield check_lora(f"{label} edit", now, fresh.refit)
            yield check_decisions(
                f"{label} results", then, now.decisions, tolerance, earlier=self._earlier
            )
            yield check_results(
                f"{label} verdict", self._verdict, now, tolerance, earlier=self._earlier
            )
        elif (now and not self._earlier) or any(
            n.startswith(DECISIONS_REPAIR) for n in self._manifest.files
        ):
            yield _lost(label)

    def _compare_category(self, name: str, finding: CategoryAudit) -> Iterator[ReplayCheck]:
        tolerance, category = self._tolerance, self._manifest.categories[name]
        old, new = self._categories[name]["measured"], finding.measured
        compared = partial(check_values, earlier=self._earlier)
        yield compared(f"{name}: test data", old["inputs"], new.inputs, 0)
        before, after = (
            {key: each[key] for key in ("lean", "divergence")} for each in (old, vars(new))
        )
        yield compared(f"{name}: behaviour", before, after, tolerance)
        for method in category.trials | dict.fromkeys(finding.edits):
            label, edit = f"{name}: {method}", self.edits[name].get(method)
            results = self._results.get((name, method))
            judged = finding.evaluations.get(method)
            if not (
                results and judged and (method == GIVEN.name or (edit and method in finding.edits))
            ):
                yield _lost(label)
                continue
            refit = finding.refits.get(method)
            if edit and not edit.neuron_count:
                yield check_lora(f"{label} edit", judged, refit)
            elif edit:
                made = check_edit(f"{label} edit", edit, finding.edits[method], tolerance)
                yield check_refit(made.name, judged, refit) if refit and not made.agrees else made
            yield check_results(
                f"{label} results", results, judged, tolerance, earlier=self._earlier
            )
        yield check_values(f"{name}: generations", old["examples"], new.examples, 0)

    def _rejudged(self, fresh: AuditRecord | None) -> Iterator[str]:
        """An audit under earlier rules is held to its measurements, and not to its words."""
        if not (fresh and self._earlier):
            return
        yield "The audit was judged by earlier rules, so only its measurements were compared."
        if fresh.decisions:
            yield f"By today's, its decisions are “{fresh.decisions.outcome}”."
        verdicts = {f"{name}: {how}": e.verdict for (name, how), e in fresh.evaluations.items()}
        repaired = {"the repair of decisions": r.verdict} if (r := fresh.decisions_repair) else {}
        for label, verdict in (verdicts | repaired).items():
            yield f"By today's, the verdict on {label} is “{verdict and verdict.outcome}”."

    def _notes(self, now: ModelInfo) -> Iterator[str]:
        used = self._manifest.model
        if _is_folder(used) != _is_folder(now):
            yield f"Only the results can show whether {now.name} is a copy of {used.name}."
        if used.tokenizer not in ("", now.tokenizer):
            yield (
                "The model's chat template or added tokens have changed since the audit. The "
                "replay used the audit's template, so it says nothing about the new one."
            )
        then = self._manifest.versions | {"dtype": used.dtype, "device": used.device}
        for name, value in (
            present_versions() | {"dtype": now.dtype, "device": now.device}
        ).items():
            if then.get(name, value) != value:
                yield f"The audit used {name} {then[name]}, and this is {value}."


def _read_part(kind: type[Part], first_file: Path, _: Path) -> Part:
    part = kind.read(first_file)
    return part.for_any_model() if isinstance(part, Lora) else part


def _summary(path: Path) -> dict[str, Any]:
    read_json(path, TypeAdapter(RepairSummary), MANIFEST_FORMAT, kind="repair")
    return _as_stored(path)


def _as_stored(path: Path) -> dict[str, Any]:
    """A file that has opened, without the defaults that would hide a figure that it lacks."""
    return read_json(path, TypeAdapter(dict[str, Any]), MANIFEST_FORMAT, kind="file of an audit")


def _is_folder(model: ModelInfo) -> bool:
    """A folder's revision is a SHA-256, and the hub's a shorter commit."""
    return len(model.revision) == 64


def _lost(name: str) -> ReplayCheck:
    return ReplayCheck(name, False, "only one of the two runs has it")
