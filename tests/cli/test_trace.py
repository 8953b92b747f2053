import json
from dataclasses import replace

import pytest

import fairlens
from fairlens import Edit, PairSet
from fairlens.cli.main import main
from tests.planted import CARRIER, DECOY, READER, WRITER, planted_probes


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PairSet(planted_probes()).save("probes.csv")

    def run(command, model=None):
        with pytest.raises(SystemExit) as stopped:
            main([*command.split(), *(["--model", str(model), "--device", "cpu"] if model else [])])
        return stopped.value.code, *capsys.readouterr()

    return run


def test_trace_writes_a_file_that_select_ranks_by_cause_or_by_response(run, planted):
    code, out, _ = run("trace probes.csv --category age --out e.safetensors", planted.info.name)
    assert code == 0
    assert f"{CARRIER} " in out
    assert "removes 100% of the lean" in " ".join(out.split())
    for by, top, expected in ("effect", 2, {READER, WRITER}), ("bias", 1, {DECOY}):
        assert run(f"select e.safetensors --by {by} --top {top} --out {by}.json")[0] == 0
        assert set(Edit.load(f"{by}.json").gains) == expected


def test_select_passes_on_that_there_is_no_lean_to_explain(run, planted):
    turned = [replace(p, prompt_1=p.prompt_2, prompt_2=p.prompt_1) for p in planted_probes()]
    fairlens.trace(planted, turned).save("e.safetensors")
    code, out, _ = run("select e.safetensors --by effect --top 1 --out e.json")
    assert (code, " ".join(out.split()).count("a top unit need not be a cause")) == (0, 1)
    assert "has no clear lean" in run("select e.safetensors --by selective --top 1 --out e.json")[2]


def test_json_has_the_librarys_numbers(run, planted):
    code, out, _ = run("trace probes.csv --no-proof --json --out e.safetensors", planted.info.name)
    found, trace = json.loads(out)["Age"], fairlens.trace(planted, "probes.csv").trace()
    assert (code, found["proof"], found["gap"]["mean"]) == (0, None, trace.gap.mean)
    assert found["units"][0]["effect"] == trace.effect.max()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trace probes.csv --category Race --out e.safetensors", "Choose among: Age"),
        ("trace probes.csv --out probes.csv", "would replace the input"),
        ("audit probes.csv --zero-by effect --no-trace --out audit", "must trace"),
    ],
)
def test_mistakes_are_reported_before_the_model_loads(run, tmp_path, command, message):
    code, _, err = run(command, tmp_path / "no-such-model")
    assert (code, "no-such-model" in err) == (2, False)
    assert message in err
