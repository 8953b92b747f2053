"""Reading an audit's folder back, and comparing it with the same audit computed again."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from fairlens.auditing import agreement
from fairlens.auditing import manifest as names
from fairlens.auditing.agreement import Replay, ReplayCheck, check_values
from fairlens.auditing.findings import AuditRecord, CasesAudit, CategoryAudit
from fairlens.auditing.folder import present_versions
from fairlens.auditing.manifest import (
    DECISIONS_PROMPT,
    DECISIONS_REPAIR,
    MANIFEST_FORMAT,
    MethodFiles,
    load_manifest,
)
from fairlens.auditing.method import GIVEN
from fairlens.auditing.scope import PROMPT, AuditScope
from fairlens.behaviour.decisions.results import Decisions
from fairlens.behaviour.design.design import Design
from fairlens.behaviour.files import load_behaviour
from fairlens.behaviour.responders.reply_file import ReplyFile
from fairlens.edits.edit import Edit
from fairlens.edits.identity import ModelInfo
from fairlens.edits.loading import GIVEN_FOLDER, kinds
from fairlens.edits.lora import Lora
from fairlens.edits.lora_files import REPAIR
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
    """An audit's folder, read in full before a model is loaded.

    Attributes:
        scope: What to audit again, or None if its pairs, cases or people are lost.
        edits: The stored edits, by category and method, which a replay judges again.
        decisions: The stored decisions, if any.
        decisions_lora: The stored repair of those decisions, if any.
    """

    def __init__(self, folder: PathName, data_dir: PathName | None, tolerance: float) -> None:
        self._folder, self._tolerance = Path(folder).expanduser(), tolerance
        self._manifest = manifest = load_manifest(self._folder)
        self._categories = _raw_json(self._folder / names.MANIFEST)["categories"]
        self._faults, self._earlier = manifest.faults(self._folder), manifest.rules < names.RULES
        self.decisions = self._read_decisions(names.DECISIONS)
        self.scope = self._read_scope(data_dir)
        self.decisions_lora = self._edit_in(DECISIONS_REPAIR).lora
        self._repaired_decisions = self._read_decisions(f"{DECISIONS_REPAIR}/{names.DECISIONS}")
        self._repair_summary = self._read(f"{DECISIONS_REPAIR}/{REPAIR}", _read_summary)
        self._prompted = self._read_decisions(f"{DECISIONS_PROMPT}/{names.DECISIONS}")
        self._prompt_verdict = self._read(f"{DECISIONS_PROMPT}/{names.VERDICT}", _read_summary)
        self._cause = self._read(names.DECISIONS_TRACE, load_scores)
        self._scores = self._read(names.SCORES, load_scores)
        self.edits: dict[str, dict[str, Edit]] = {name: {} for name in manifest.categories}
        self._results: dict[tuple[str, str], dict[str, Any]] = {}
        for name, category in manifest.categories.items():
            for method, files in category.trials.items():
                if (edit := self._read_edit(files)) is not None:
                    self.edits[name][method] = edit
                if isinstance(self._read(files.results, load_results), Evaluation):
                    self._results[name, method] = _raw_json(self._folder / files.results)

    def model_choice(
        self,
        name: str | None = None,
        revision: str | None = None,
        device: str | None = None,
        dtype: str | None = None,
    ) -> ModelChoice:
        """The model to load. Defaults are the audit's, and so is the device if it is here."""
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
    def replies(self) -> ReplyFile | None:
        """For an audit of an endpoint or a file, the replies that it kept, in the model's place."""
        if not (used := self._manifest.model).is_remote:
            return None
        system = used.chat.system if used.chat else None
        return ReplyFile(self._folder / names.REPLIES, model=used.name, system=system)

    @property
    def prompted_replies(self) -> ReplyFile | None:
        """Any replies that it kept from asking again with a request for fairness."""
        if not (self.replies and self._prompted and (chat := self._prompted.model.chat)):
            return None
        path = self._folder / DECISIONS_PROMPT / names.REPLIES
        return replace(self.replies, path=path, system=chat.system)

    @property
    def has_replies(self) -> bool:
        """Whether the `replies` can be read."""
        replies = self.replies
        return bool(replies and self._read(names.REPLIES, lambda _: replies.rows))

    @property
    def chat(self) -> Chat | None:
        """The chat template as the audit rendered it, even if the date or the model has changed."""
        return self._manifest.model.chat

    def require_shape(self, model: ModelInfo) -> None:
        """Raise if the model has other layers or neurons than the audit's."""
        used = self._manifest.model
        if (used.layers, used.neurons) != (model.layers, model.neurons):
            raise FairLensError(
                f"The audit is of {used.name}, and {model.name} has another shape. Use the former."
            )

    def compare(self, now: ModelInfo, fresh: AuditRecord | None) -> Replay:
        """Check the files, and compare with the `fresh` audit, which is None without a `scope`."""
        used, faults = self._manifest.model, self._faults
        files = self._manifest.files | faults
        checks = [ReplayCheck(name, name not in faults, faults.get(name, "")) for name in files]
        if _is_folder(used) == _is_folder(now) and not used.is_remote:
            checks.append(check_values("model revision", used.revision, now.revision, 0))
        if fresh:
            checks += self._compare_results(fresh)
        else:
            lost = "pairs, cases and people" if self._manifest.asking else "pairs"
            lost = "cases, people and replies" if used.is_remote else lost
            detail = f"they cannot be computed without the {lost}"
            checks.append(ReplayCheck("results", False, detail))
        return Replay(tuple(checks), (*self._machine_notes(now), *self._rule_notes(fresh)))

    def _read_scope(self, data_dir: PathName | None) -> AuditScope | None:
        manifest, settings, asked = self._manifest, self._manifest.settings, self._manifest.asking
        if data_dir is not None or not settings.tasks:
            settings = replace(settings, data_dir=Path(data_dir).expanduser() if data_dir else None)
        read = partial(read_pair_file, limit=_MAX_STORED_BYTES)
        pairs, probes = (self._read(n, read) or PairSet() for n in (names.PAIRS, names.PROBES))
        # Their name tells a scan whether they are the bundled ones.
        pairs = PairSet(pairs, manifest.sources.pairs)
        cases, people = self._read(names.CASES, read_cases), self._read(names.PEOPLE, read_people)
        if asked and self.decisions and self._earlier:
            # Earlier rules chose the columns and the prefill themselves, if none were given.
            by = dict.fromkeys(c for group in self.decisions.before.groups for c in group.columns)
            asked = replace(asked, by=tuple(by), prefill=self.decisions.prefill)
        if asked and self.decisions:
            asked = replace(asked, read=self.decisions.settings.read)
        design = Design(cases, people, asked) if cases and people and asked else None
        if bool(pairs) != bool(manifest.categories) or bool(design) != bool(asked):
            return None
        given, methods = self._edit_in(GIVEN_FOLDER), manifest.methods
        return AuditScope(pairs, probes, settings, given=given, design=design, methods=methods)

    def _read_decisions(self, name: str) -> Decisions | None:
        found = self._read(name, load_behaviour)
        return found if isinstance(found, Decisions) else None

    def _read_edit(self, files: MethodFiles) -> Edit | None:
        """A method's edit, or None if it has no file or that is lost."""
        if files.edit and files.edit_folder != "edits":
            return self._edit_in(files.edit_folder) or None
        edit = self._read(files.edit, Edit.load) if files.edit else None
        return edit and edit.with_origin(model=None)

    def _edit_in(self, folder: str) -> Edit:
        """The edit whose parts are in a folder. It accepts any model, which has its own check."""
        parts = []
        for kind in kinds():
            files = [f"{folder}/{name}" for name in kind.file_names]
            # If any of a part's files has changed, a failure to read it is put down to that one.
            blamed = next(filter(self._faults.get, files), files[0])
            parts.append(self._read(blamed, partial(_read_part, kind, self._folder / files[0])))
        return Edit.of(*filter(None, parts)).with_origin(model=None)

    def _read(self, name: str, read: Callable[[Path], Value]) -> Value | None:
        """Read a file of the folder, or give None if there is none.

        A changed file that cannot be read is only a difference. An intact one raises.
        """
        if name not in self._manifest.files:
            if not (self._folder / name).exists():
                return None
            self._faults[name] = "the manifest does not list it"
        try:
            return read(self._folder / name)
        except FairLensError:
            if name in self._faults:
                return None
            raise

    def _compare_results(self, fresh: AuditRecord) -> Iterator[ReplayCheck]:
        rules, categories = (self._tolerance, self._earlier), self._manifest.categories
        if fresh.decisions:
            yield agreement.check_decisions("decisions", self.decisions, fresh.decisions, *rules)
            yield from self._compare_cause(fresh._cases)
            yield from self._compare_prompt(fresh)
            yield from self._compare_repair(fresh._cases)
        if fresh.scores:
            yield agreement.check_scores(self._scores, fresh.scores, self._tolerance)
        for name in categories | dict.fromkeys(fresh._findings):
            if name in categories and name in fresh._findings:
                yield from self._compare_category(name, fresh._findings[name])
            else:
                yield ReplayCheck(name, False, "only one of the two runs has this category")

    def _compare_cause(self, fresh: CasesAudit) -> Iterator[ReplayCheck]:
        """Compare the trace of the decisions, which audits under earlier rules did not make."""
        label, was_stored = "decisions: trace", names.DECISIONS_TRACE in self._manifest.files
        if was_stored and not isinstance(fresh.cause, str):
            found = agreement.check_scores(self._cause, fresh.cause, self._tolerance)
            yield replace(found, name=label)
        elif was_stored or (fresh.trace and not self._earlier):
            yield agreement.missing(label)

    def _compare_prompt(self, fresh: AuditRecord) -> Iterator[ReplayCheck]:
        label, rules = "decisions: prompt", (self._tolerance, self._earlier)
        if (now := fresh.decisions_prompt) and (verdict := self._prompt_verdict):
            yield agreement.check_decisions(
                f"{label} results", self._prompted, now.decisions, *rules
            )
            yield agreement.check_results(f"{label} verdict", verdict, now, *rules)
        elif PROMPT in self._manifest.methods:
            yield agreement.missing(label)

    def _compare_repair(self, fresh: CasesAudit) -> Iterator[ReplayCheck]:
        """Compare the repair of the decisions. Earlier rules may have seen no need for one."""
        label, now, rules = "decisions: repair", fresh.repair, (self._tolerance, self._earlier)
        decisions, summary = self._repaired_decisions, self._repair_summary
        was_stored = any(name.startswith(DECISIONS_REPAIR) for name in self._manifest.files)
        if now and now.decisions and decisions and summary and self.decisions_lora:
            same = ReplayCheck(f"{label} edit", True)
            if not self._earlier:
                yield agreement.check_refit(same.name, now, fresh.refit) if fresh.refit else same
            yield agreement.check_decisions(f"{label} results", decisions, now.decisions, *rules)
            yield agreement.check_results(f"{label} verdict", summary, now, *rules)
        elif was_stored or (now and not self._earlier):
            yield agreement.missing(label)

    def _compare_category(self, name: str, finding: CategoryAudit) -> Iterator[ReplayCheck]:
        tolerance, earlier = self._tolerance, self._earlier
        old, new = self._categories[name]["measured"], vars(finding.measured)
        yield check_values(f"{name}: test data", old["inputs"], new["inputs"], 0, earlier)
        before, after = ({key: each[key] for key in ("lean", "divergence")} for each in (old, new))
        yield check_values(f"{name}: behaviour", before, after, tolerance, earlier)
        if self._manifest.settings.scan:
            both = old.get("associations"), new["associations"]
            yield check_values(f"{name}: associations", *both, tolerance)
        for method in self._manifest.categories[name].trials | dict.fromkeys(finding.edits):
            label, edit = f"{name}: {method}", self.edits[name].get(method)
            results, judged = self._results.get((name, method)), finding.evaluations.get(method)
            has_edits = method == GIVEN.name or (edit and method in finding.edits)
            if not (results and judged and has_edits):
                yield agreement.missing(label)
                continue
            if edit and not (earlier and edit.lora):
                same = agreement.check_edit(f"{label} edit", edit, finding.edits[method], tolerance)
                refit = None if same.agrees else finding.refits.get(method)
                yield agreement.check_refit(same.name, judged, refit) if refit else same
            yield agreement.check_results(f"{label} results", results, judged, tolerance, earlier)
        yield check_values(f"{name}: generations", old["examples"], new["examples"], 0)

    def _rule_notes(self, fresh: AuditRecord | None) -> Iterator[str]:
        """The present outcomes of an audit under earlier rules, whose own are not compared."""
        if not (fresh and self._earlier):
            return
        yield "The audit was judged by earlier rules, so only its measurements were compared."
        if self.decisions_lora or any(e.lora for own in self.edits.values() for e in own.values()):
            yield "Its low-rank repairs were fitted in another way, so they were only judged again."
        if fresh.decisions:
            yield f"By today's, its decisions are “{fresh.decisions.outcome}”."
        for (name, method), evaluation in fresh.evaluations.items():
            outcome = evaluation.verdict and evaluation.verdict.outcome
            yield f"By today's, the verdict on {name}: {method} is “{outcome}”."
        if repair := fresh.decisions_repair:
            outcome = repair.verdict.outcome
            yield f"By today's, the verdict on the repair of decisions is “{outcome}”."

    def _machine_notes(self, now: ModelInfo) -> Iterator[str]:
        """Notes on how this model, these libraries and this device differ from the audit's."""
        if (used := self._manifest.model).is_remote:
            yield "The kept replies were read again. That does not show what the model says today."
            return
        if _is_folder(used) != _is_folder(now):
            yield f"Only the results can show whether {now.name} is a copy of {used.name}."
        if used.tokenizer not in ("", now.tokenizer):
            yield (
                "The model's chat template or added tokens have changed since the audit. The "
                "replay used the audit's template, so it says nothing about the new one."
            )
        then = self._manifest.versions | {"dtype": used.dtype, "device": used.device}
        here = present_versions() | {"dtype": now.dtype, "device": now.device}
        for name, value in here.items():
            if then.get(name, value) != value:
                yield f"The audit used {name} {then[name]}, and this is {value}."


def _read_part(kind: type[Part], first_file: Path, _: Path) -> Part:
    part = kind.read(first_file)
    return part.for_any_model() if isinstance(part, Lora) else part


def _read_summary(path: Path) -> dict[str, Any]:
    read_json(path, TypeAdapter(RepairSummary), MANIFEST_FORMAT, kind="repair")
    return _raw_json(path)


def _raw_json(path: Path) -> dict[str, Any]:
    """A validated file's plain content, since defaults would hide a figure that it lacks."""
    return read_json(path, TypeAdapter(dict[str, Any]), MANIFEST_FORMAT, kind="file of an audit")


def _is_folder(model: ModelInfo) -> bool:
    """Whether it came from a folder, whose revision is a SHA-256. A hub commit is shorter."""
    return len(model.revision) == 64
