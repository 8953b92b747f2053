"""The migration of older manifests, on each one that a released version wrote."""

import json
from pathlib import Path

import pytest

from fairlens.auditing.manifest import load_manifest
from fairlens.auditing.method import RepairMethod
from fairlens.auditing.replaying import StoredAudit
from fairlens.operations.methods import METHODS, audited_methods

STORED = Path(__file__).parents[1] / "stored"
# For each stored audit: its rules, whether it traced, and the methods that it tried.
AUDITS = {
    "format-1": (1, False, ["zeroing", "steering"]),
    "behaviour-1": (1, True, ["zeroing", "steering"]),
    "repair-1": (1, False, ["zeroing", "steering", "repair"]),
    "replies-1": (2, False, []),
}


class LaterMethod(RepairMethod):
    name = title = phrase = "later"


@pytest.mark.parametrize(
    "path", sorted(STORED.rglob("manifest.json")), ids=lambda path: path.parents[1].name
)
def test_an_older_audit_is_replayed_with_only_the_stages_that_it_had(path, monkeypatch):
    monkeypatch.setitem(METHODS, LaterMethod.name, LaterMethod())
    manifest, scope = load_manifest(path.parent), StoredAudit(path.parent, None, 0).scope
    tried = [method.name for method in audited_methods(scope)]
    assert (manifest.rules, scope.settings.trace, tried) == AUDITS[path.parents[1].name]
    assert manifest.faults(path.parent) == {}
    stored = json.loads(path.read_bytes())
    assert all({*entry["trials"]} <= {*tried} for entry in stored["categories"].values())
    assert (manifest.asking is None) == (stored.get("asking") is None)
