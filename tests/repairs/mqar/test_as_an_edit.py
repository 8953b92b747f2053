"""An adapter in the commands that take an edit."""

import json
import pickle
from pathlib import Path

import pytest
import torch

import fairlens
from fairlens import Edit, FairLensError, MqarAdapter, PairSet
from fairlens.cli.main import main
from fairlens.edits.edit import as_edit
from tests.tiny import PAIRS, probes

CONTROLS = ["MQAR without its discriminator", "linear erasure"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, llama, adapter):
    monkeypatch.chdir(tmp_path)
    adapter.save("adapter")
    Edit({(2, 5): 30.0}, model=llama.info.name).save("edit.json")

    def run(command):
        with pytest.raises(SystemExit) as stopped:
            main([*command.split(), "--model", llama.info.name, "--device", "cpu"])
        return stopped.value.code, *capsys.readouterr()

    return run


def test_train_writes_the_librarys_adapter(run, adapter):
    command = "mqar train --corpus builtin:en --tokens 1500 --steps 24 --levels 16 --no-controls"
    code, out, _ = run(f"{command} --out new")
    assert (code, MqarAdapter.load("new"), MqarAdapter.load("new").controls) == (0, adapter, {})
    assert f"{adapter.parameters:,} parameters, for gender, race, religion" in out


def test_generate_takes_an_adapter_alone_or_with_neurons(run, llama, adapter):
    texts, neurons = [], Edit.load("edit.json")
    for named, edit in [
        ("adapter", adapter),
        ("edit.json", neurons),
        ("adapter --edit edit.json", neurons.with_adapter(adapter)),
    ]:
        code, out, _ = run(f"generate woman --edit {named} --max-new-tokens 12 --json")
        [expected] = fairlens.generate(llama, "woman", edit=edit, max_new_tokens=12)
        assert (code, json.loads(out)[0]["after"]) == (0, expected.after)
        texts.append(expected.after)
    assert len({expected.before, *texts}) == 4


def test_a_strength_blends_the_rewritten_input_with_the_original(adapter, tmp_path):
    weak, values = Edit.of(adapter).at_strength(0.25).adapter, torch.randn(5, 32)
    whole, part = (next(iter(each.hooks().values()))(values) for each in (adapter, weak))
    assert not torch.allclose(whole, values, atol=1e-2)
    assert torch.allclose(part, 0.25 * whole + 0.75 * values, atol=1e-6)
    assert all("25% strength" in each.description for each in weak.controls.values())
    weak.save(tmp_path / "weak")
    assert MqarAdapter.load(tmp_path / "weak") == pickle.loads(pickle.dumps(weak)) != adapter
    configs = [json.loads(each.files()["mqar.json"]) for each in (adapter, weak)]
    assert [(each["format"], each.get("strength")) for each in configs] == [(2, 1), (2, 0.25)]


def test_the_verdict_compares_with_the_adapters_controls(run, llama, adapter):
    PairSet(probes()).save("probes.csv")
    code, out, _ = run("evaluate --edit adapter --probes probes.csv --out results.json")
    results = fairlens.load_results("results.json")
    assert (code, list(results.verdict.controls), results.edit.adapter) == (0, CONTROLS, adapter)
    assert "hides groups from attention by design" in out
    # Each has answers of its own in the cache.
    erased = fairlens.judge(llama, adapter.controls[CONTROLS[1]], probes="probes.csv")
    assert erased.stereotype_change == pytest.approx(results.verdict.controls[CONTROLS[1]])
    assert erased.stereotype_change != pytest.approx(results.verdict.stereotype_change)
    both = Edit.load("edit.json").with_adapter(adapter.controls[CONTROLS[1]])
    assert "without its controls" in fairlens.judge(llama, both, probes="probes.csv").caveats[1]
    with pytest.raises(FairLensError, match="only names its adapter"):
        fairlens.judge(llama, results.edit, probes="probes.csv")


def test_a_control_swaps_one_part_of_a_combined_edit(llama, adapter):
    both = Edit.zero([(1, 2)]).with_adapter(adapter)
    controls = both.controls(llama.info, 0)
    kept = [(each.gains == both.gains, each.adapter == adapter) for each in controls.values()]
    assert kept == [(False, True)] * 5 + [(True, False)] * 2
    assert list(as_edit(adapter).controls(llama.info, 0)) == CONTROLS


def test_an_audit_judges_keeps_and_replays_the_given_edit(run, llama, adapter, tmp_path):
    PairSet(PAIRS[1:2]).save("pairs.csv")
    code, out, _ = run(
        "audit pairs.csv --top 2 --no-trace --no-repair --edit adapter --edit edit.json --out audit"
    )
    assert (code, MqarAdapter.load("audit/given")) == (0, adapter)
    assert as_edit([Path("audit/given")]) == Edit.load("edit.json").with_adapter(adapter)
    assert "Did the given edit help?" in out
    assert "MQAR adapter and 1 neuron scaled" in (tmp_path / "audit/report.html").read_text("utf-8")
    assert (
        "an audit of another edit"
        in run("audit pairs.csv --top 2 --no-trace --no-repair --out audit")[2]
    )
    checks = {each.name: each.agrees for each in fairlens.replay("audit", model=llama).checks}
    assert {*checks.values(), checks["Gender: given results"]} == {True}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("export --edit adapter --out model", "cannot be folded into weights"),
        ("generate A --edit .", "or mqar.json"),
        ("generate A --edit adapter --edit adapter/../adapter", "2 adapters are named"),
        ("evaluate --edit adapter --out adapter/mqar.json", "would replace the input"),
        ("mqar train --corpus builtin:en --out adapter", "holds an earlier adapter"),
        ("mqar train --corpus none.txt --out new", "Cannot read none.txt"),
        ("mqar train --levels 1 --out new", "levels is 1"),
    ],
)
def test_a_mistake_is_explained(run, command, message):
    code, _, err = run(command)
    assert (code, message in err) == (2, True)
