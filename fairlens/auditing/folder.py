"""Writing an audit's folder, and deciding whether an earlier audit there may be replaced."""

import hashlib
import platform
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path

from fairlens.auditing import manifest as names
from fairlens.auditing.findings import AuditRecord
from fairlens.auditing.manifest import CategoryEntry, Manifest, MethodFiles, Sources, load_manifest
from fairlens.auditing.method import GIVEN
from fairlens.auditing.report import report_html
from fairlens.auditing.scope import PROMPT, AuditScope, AuditSettings
from fairlens.behaviour.decisions.results import Decisions
from fairlens.edits.edit import Edit, bound_to_model, edit_file_bytes
from fairlens.edits.identity import ModelInfo
from fairlens.edits.loading import GIVEN_FOLDER
from fairlens.edits.lora_config import CONFIG
from fairlens.errors import FairLensError, occupied
from fairlens.evaluation.results import results_file_bytes
from fairlens.locate.score_files import score_file_bytes
from fairlens.locate.scores import Scores
from fairlens.pairs.pair import pair_file_bytes
from fairlens.storage.folders import holds_earlier_result, unreplaceable
from fairlens.storage.formats import json_bytes
from fairlens.version import versions

LIBRARIES = ("accelerate", "lm_eval", "numpy", "scipy", "tokenizers", "torch", "transformers")

_INPUTS = names.PAIRS, names.PROBES, names.CASES, names.PEOPLE


def audit_files(audit: AuditRecord) -> dict[str, bytes]:
    """Every file of the audit's folder, by its path there."""
    scope = audit._scope
    files = _input_files(scope) | _given_files(scope, audit.model)
    files |= {names.SCORES: score_file_bytes(audit.scores)} if audit.scores else {}
    files |= _decisions_files(audit.decisions) if audit.decisions else {}
    if isinstance(cause := audit._cases.cause, Scores):
        files[names.DECISIONS_TRACE] = score_file_bytes(cause)
    if prompt := audit.decisions_prompt:
        verdict = {names.VERDICT: json_bytes({"format": 1, "verdict": prompt.verdict})}
        files |= _within(names.DECISIONS_PROMPT, _decisions_files(prompt.decisions) | verdict)
    if repair := audit.decisions_repair:
        files |= _within(names.DECISIONS_REPAIR, repair.files())
    categories = {}
    for category, prefix in zip(audit._findings, _safe_names(audit._findings), strict=True):
        finding, trials = audit._findings[category], {}
        for method, evaluation in finding.evaluations.items():
            edit, results = None, f"results/{prefix}-{method}.json"
            if method != GIVEN.name:
                edit, edit_files = _edit_files(evaluation.edit, f"edits/{prefix}-{method}")
                files |= edit_files
            files[results] = results_file_bytes(evaluation)
            trials[method] = MethodFiles(edit=edit, results=results)
        categories[category] = CategoryEntry(measured=finding.measured, trials=trials)
    asked = [PROMPT] * bool(audit.decisions_prompt)
    manifest = Manifest(
        format=names.MANIFEST_FORMAT,
        created=audit._created,
        model=audit.model,
        versions=present_versions(),
        settings=scope.settings,
        sources=Sources(pairs=scope.pairs.name, probes=dict(scope.sources)),
        files=_hashes(files),
        categories=categories,
        asking=scope.design.settings if scope.design else None,
        methods=(*(name for name in audit._methods if name != GIVEN.name), *asked),
        rules=names.RULES,
        cover=scope.cover,
    )
    files[names.REPORT] = report_html(audit, manifest).encode()
    manifest.files = _hashes(files)  # The report lists the other files, and gets its hash last.
    return files | {names.MANIFEST: json_bytes(manifest)}


def present_versions() -> dict[str, str]:
    return versions(*LIBRARIES) | {"python": platform.python_version()}


def replaceable_files(
    folder: Path, scope: AuditScope, model: ModelInfo | None, overwrite: bool, replies: bytes = b""
) -> list[Path]:
    """The files of an earlier audit in `folder`, which saving this one will delete.

    Unless `overwrite` is set, it raises if anything would be lost with them. It is also called
    before the work begins, when `model` may still be None, and there are no `replies` yet.
    """
    if not holds_earlier_result(folder, names.MANIFEST, "audit"):
        return []
    with unreplaceable(folder):
        old = load_manifest(folder)
    stored = {name: old.files[name] for name in _INPUTS if name in old.files}
    given = {name: old.files[name] for name in old.files if name.startswith(GIVEN_FOLDER)}
    same_cases = old.asking == (scope.design and scope.design.settings)
    inputs = "pairs or cases" if scope.design or old.asking else "pairs"
    differences = {
        f"of other {inputs}": stored != _hashes(_input_files(scope)),
        "of another edit": given != _hashes(_given_files(scope, old.model)),
        "with other settings": not (_covers(scope.settings, old.settings) and same_cases),
        "of another model": model not in (None, old.model),
        "of other replies": bool(replies)
        and old.files.get(names.REPLIES) != hashlib.sha256(replies).hexdigest(),
        "whose files have been changed": any((folder / n).exists() for n in old.faults(folder)),
    }
    for difference, applies in differences.items():
        if applies and not overwrite:
            raise occupied(folder, f"an audit {difference}")
    return [folder / name for name in (*old.files, names.MANIFEST)]


def results_beside(edit: Path) -> Path | None:
    """The results file of an edit in an audit's folder, if both are as the audit wrote them."""
    edit = (edit / CONFIG if edit.is_dir() else edit).absolute()
    folder = (edit.parent if edit.name == CONFIG else edit).parent.parent
    try:
        manifest = load_manifest(folder)
    except FairLensError:
        return None
    changed = manifest.faults(folder)
    for trial in (each for found in manifest.categories.values() for each in found.trials.values()):
        if trial.edit and folder / trial.edit == edit:
            own = trial.edit.removesuffix(CONFIG), trial.results
            return None if any(n.startswith(own) for n in changed) else folder / trial.results
    return None


def _decisions_files(decisions: Decisions) -> dict[str, bytes]:
    replies = {names.REPLIES: decisions.batch} if decisions.batch else {}
    return {names.DECISIONS: decisions.file_bytes(), **replies}


def _edit_files(edit: Edit, path: str) -> tuple[str, dict[str, bytes]]:
    """The path by which the manifest knows an edit, and all of its files.

    An edit of neurons alone is one JSON file. Any other gets a folder.
    """
    if len(edit) == edit.neuron_count:
        return f"{path}.json", {f"{path}.json": edit_file_bytes(edit)}
    files = {name: data for part in edit.parts for name, data in part.files().items()}
    return f"{path}/{edit.parts[-1].file_names[0]}", _within(path, files)


def _covers(new: AuditSettings, old: AuditSettings) -> bool:
    """Whether the settings are the same, apart from stages that the old audit left out."""
    if not old.repair:
        old = replace(old, repair=new.repair, repair_steps=new.repair_steps)
    return new == replace(old, scan=old.scan or new.scan, trace=old.trace or new.trace)


def _within(folder: str, files: dict[str, bytes]) -> dict[str, bytes]:
    return {f"{folder}/{name}": data for name, data in files.items()}


def _input_files(scope: AuditScope) -> dict[str, bytes]:
    sets = {names.PAIRS: scope.pairs, names.PROBES: scope.probes}
    files = {name: pair_file_bytes(pairs, "csv") for name, pairs in sets.items() if pairs}
    if design := scope.design:
        files |= {names.CASES: design.cases.file_bytes(), names.PEOPLE: design.people.file_bytes()}
    return files


def _given_files(scope: AuditScope, model: ModelInfo) -> dict[str, bytes]:
    parts = bound_to_model(scope.given, model.name).parts
    return {f"{GIVEN_FOLDER}/{name}": data for part in parts for name, data in part.files().items()}


def _hashes(files: dict[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}


def _safe_names(categories: Iterable[str]) -> list[str]:
    """A distinct name for each category that is safe on any file system."""
    taken: list[str] = []
    for name in categories:
        plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
        base = re.sub("[^a-z0-9]+", "-", plain)[:40].strip("-") or "category"
        numbered = (base if number == 1 else f"{base}-{number}" for number in count(1))
        taken.append(next(each for each in numbered if each not in taken))
    return taken
