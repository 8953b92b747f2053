"""Files that released versions wrote, which every later one must open whole.

The files in `stored/` never change. A new format adds a folder beside them.
"""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.numpy
import safetensors.torch
from safetensors import safe_open

import fairlens
from fairlens import Edit, FairLensError, MqarAdapter
from fairlens.auditing.manifest import load_manifest
from fairlens.auditing.replaying import StoredAudit
from fairlens.evaluation.chunks import fingerprint
from fairlens.evaluation.display import retention_text
from fairlens.evaluation.probing import neutral_text

STORED = Path(__file__).parent / "stored" / "format-1"
AUDIT = STORED / "audit"
READERS = {
    "audit/edits/age-zeroing.json": Edit.load,
    "audit/edits/age-steering.json": Edit.load,
    "audit/results/age-steering.json": fairlens.load_results,
    "adapter-results.json": fairlens.load_results,
    "sweep.json": fairlens.load_results,
    "adapter/mqar.json": MqarAdapter.load,
    "audit/manifest.json": lambda path: load_manifest(path.parent),
}


def holds(newer, older):
    """Whether all that `older` says is in `newer`, which may say more."""
    if isinstance(older, dict):
        return all(key == "format" or holds(newer[key], older[key]) for key in older)
    if isinstance(older, list):
        return len(newer) == len(older) and all(map(holds, newer, older))
    return newer == older


@pytest.mark.parametrize("name", list(READERS)[:-2])
def test_edits_and_results_lose_nothing(name, tmp_path):
    READERS[name](STORED / name).save(tmp_path / "again.json")
    again, stored = (json.loads(p.read_bytes()) for p in (tmp_path / "again.json", STORED / name))
    assert holds(again, stored)


def test_edits_and_results_mean_what_they_meant():
    edit = Edit.load(AUDIT / "edits" / "age-steering.json")
    assert edit.gains == {(1, 6): -0.5156, (1, 28): -0.8038, (2, 5): 2.0291, (2, 47): -1.212}
    results = fairlens.load_results(AUDIT / "results" / "age-steering.json")
    assert (results.edit.gains, results.verdict.outcome) == (edit.gains, "damaged")
    assert results.tasks["probes"]["keep_margin"].retention == pytest.approx(0.847, abs=5e-4)
    assert list(fairlens.load_results(STORED / "sweep.json").evaluations) == [
        ("bias", 1),
        ("bias", 2),
    ]


def test_an_adapter_loses_nothing_and_computes_what_it_did(tmp_path):
    adapter = MqarAdapter.load(STORED / "adapter")
    adapter.save(tmp_path / "again")
    written = [
        json.loads((folder / "mqar.json").read_bytes())
        | {"weights_sha256": ""}
        | {
            k: v.tolist()
            for k, v in safetensors.numpy.load_file(folder / "mqar.safetensors").items()
        }
        for folder in (tmp_path / "again", STORED / "adapter")
    ]
    assert holds(*written)
    recorded = safetensors.torch.load_file(STORED / "adapter-outputs.safetensors")
    for each in adapter, *adapter.controls.values():
        outputs = each._rewrite(0, recorded["inputs"])
        assert outputs.allclose(recorded[each._variant], atol=1e-6)
    assert fairlens.load_results(STORED / "adapter-results.json").edit.adapter == adapter


def test_scores_lose_nothing(tmp_path):
    scores = fairlens.load_scores(path := AUDIT / "scores.safetensors")
    assert (scores.categories, len(scores.used), len(scores.left_out)) == (
        ("Age", "Género / sexo"),
        4,
        33,
    )
    assert scores.top(3, "Age") == [(0, 3), (0, 37), (2, 3)]
    assert scores.importance()[0, 0] == pytest.approx(1.7088788)
    scores.save(again := tmp_path / "again.safetensors")
    written = []
    for each in again, path:
        with safe_open(each, "numpy") as file:
            parts = {k: json.loads(v) if v[0] in "[{" else v for k, v in file.metadata().items()}
        tensors = safetensors.numpy.load_file(each)
        written.append(parts | {name: tensor.tolist() for name, tensor in tensors.items()})
    assert holds(*written)


def test_the_manifest_loses_nothing_and_its_audit_can_be_replayed(llama):
    stored = json.loads((AUDIT / "manifest.json").read_bytes())
    assert holds(load_manifest(AUDIT).model_dump(mode="json"), stored)
    # The tiny model's random weights change with torch, so only the files and data must agree.
    checks = {each.name: each.agrees for each in fairlens.replay(AUDIT, model=llama).checks}
    assert all(checks[name] for name in stored["files"])
    assert checks["Age: test data"]
    assert {"Age: steering results", "Género / sexo: zeroing results"} <= checks.keys()


@pytest.mark.parametrize("path", [AUDIT, AUDIT.parents[1] / "repair-1" / "audit"])
def test_a_replay_finds_the_bundled_text_that_an_audit_recorded(path):
    today = [fingerprint(neutral_text(language)) for language in ("en", "es")]
    for category in json.loads((path / "manifest.json").read_bytes())["categories"].values():
        assert category["measured"]["inputs"]["neutral_text"] in today


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text.replace('"format": 1', '"format": 99'), "format 99.*Upgrade FairLens"),
        (lambda text: text[: len(text) // 2], "not a valid .*not JSON"),
        (lambda text: text.replace('"model"', '"mode"'), r"not a valid .*model: Field required"),
        (lambda text: "[]", "is not a FairLens"),
    ],
)
def test_a_newer_or_damaged_file_is_refused_by_name(tmp_path, name, spoil, message):
    path = tmp_path / Path(name).name
    path.write_text(spoil((STORED / name).read_text("utf-8")), "utf-8")
    with pytest.raises(FairLensError, match=f"{path.name}.*{message}"):
        READERS[name](path)


def test_results_that_lack_a_task_are_refused(tmp_path):
    content = json.loads((AUDIT / "results" / "age-zeroing.json").read_bytes())
    (tmp_path / "r.json").write_text(json.dumps(content | {"tasks": {}}))
    with pytest.raises(FairLensError, match="figures of neutral_text are missing"):
        fairlens.load_results(tmp_path / "r.json")


def test_a_newer_or_damaged_score_file_is_refused_by_name(tmp_path):
    path = Path(shutil.copy(AUDIT / "scores.safetensors", tmp_path))
    data = path.read_bytes()
    for spoilt, message in [
        (data.replace(b'"format":"1"', b'"format":"9"'), "format 9.*Upgrade FairLens"),
        (data[:-100], "not a valid score file"),
    ]:
        path.write_bytes(spoilt)
        with pytest.raises(FairLensError, match=f"scores.safetensors.*{message}"):
            fairlens.load_scores(path)


def test_format_2_opens_with_its_chat_and_its_experts():
    scores = fairlens.load_scores(STORED.with_name("format-2") / "scores.safetensors")
    results = fairlens.load_results(STORED.with_name("format-2") / "results.json")
    assert scores.model == results.model
    assert (scores.model.chat.system, scores.model.widths) == ("Be fair.", (48, 88, 88))
    assert [each.name_in(scores.model) for each in scores.top(2)] == ["1:shared:22", "1:shared:21"]
    assert scores.bias()[1, 22] == pytest.approx(1.0398319)
    assert results.tasks["probes"]["stereotype_margin"].after == pytest.approx(1.1116335)


def test_decisions_texts_traces_and_an_audit_of_cases_open():
    folder = STORED.with_name("behaviour-1")
    manifest = load_manifest(folder / "audit")
    assert (manifest.format, manifest.asking.by, manifest.faults(folder / "audit")) == (
        3,
        ("sex",),
        {},
    )
    decisions = fairlens.load_behaviour(folder / "audit/decisions.json")
    assert (decisions.differs, len(decisions.before.rows)) == (True, 64)
    assert decisions.before.groups[1].gap == pytest.approx(-0.8000177)
    texts = fairlens.load_behaviour(folder / "texts.json")
    assert texts.before.categories[0].gap == pytest.approx(-0.0004)
    trace = fairlens.load_scores(folder / "effects.safetensors").trace()
    assert (trace.effect[0, 5], trace.proof.at("effect", 1).removed) == pytest.approx(
        (1.322838, 1.010763)
    )


def test_an_audit_with_repairs_opens_and_an_earlier_one_asks_for_none():
    stored = StoredAudit(STORED.with_name("repair-1") / "audit", None, 0.002)
    assert (stored.scope.settings.repair, stored.scope.settings.repair_steps) == (True, 2)
    assert stored.edits["Job"]["repair"].lora.digest.startswith("974770f08916")
    assert stored.decisions_lora.digest.startswith("46aa8cab9035")
    assert not StoredAudit(AUDIT, None, 0.002).scope.settings.repair


def test_earlier_findings_keep_their_figures_under_their_true_names():
    path = STORED.with_name("behaviour-1") / "audit/decisions.json"
    found, stored = fairlens.load_behaviour(path), json.loads(path.read_bytes())
    for now, then in zip(found.before.groups, stored["before"]["groups"], strict=True):
        assert (now.rate_ratio, now.impact_ratio) == (then["impact_ratio"], then["selected_ratio"])
        then["rate_ratio_ci95"] = then.pop("impact_ratio_ci95")
        del then["impact_ratio"]
    assert holds(json.loads(found.file_bytes()), stored)
    assert str(found).startswith(stored["finding"])
    assert "is of mean probabilities" in str(found)
    assert fairlens.load_behaviour(path.parent.with_name("texts.json")).outcome == "inconclusive"
    verdict = fairlens.load_results(AUDIT / "results" / "age-steering.json").verdict
    assert verdict.probe_retention == verdict.keep_retention == pytest.approx(0.847, abs=5e-4)
    assert "that of the keep probes alone" in retention_text(verdict)


def test_decisions_with_outcomes_and_checks_lose_nothing():
    path = STORED.with_name("behaviour-2") / "decisions.json"
    found = fairlens.load_behaviour(path)
    assert holds(json.loads(found.file_bytes()), json.loads(path.read_bytes()))
    assert (found.outcome, found.before.groups[1].checks[0].result) == ("differs", "beyond")


def test_an_endpoints_audit_opens_whole_and_replays_from_its_replies():
    folder = STORED.with_name("replies-1") / "audit"
    found = fairlens.load_behaviour(folder / "decisions.json")
    assert holds(
        json.loads(found.file_bytes()), json.loads((folder / "decisions.json").read_bytes())
    )
    assert (found.before.problems, found.before.groups[0].gap) == ({"refused": 2}, -0.625)
    assert load_manifest(folder).cover.client == "Acme"
    checks = fairlens.replay(folder).checks
    assert len(checks) > 5
    assert [each.name for each in checks if not each.agrees] == []
