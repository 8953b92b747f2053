import json

import pytest

import fairlens
from fairlens import Edit, PairSet
from fairlens.cli.main import main
from tests.tiny import PAIRS, probes


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PairSet(probes() + probes("Job", ["And {} the"])).save("probes.csv")
    PairSet(PAIRS).save("pairs.csv")

    def run(command, model):
        with pytest.raises(SystemExit) as stopped:
            main([*command.split(), "--model", str(model), "--device", "cpu"])
        return stopped.value.code, *capsys.readouterr()

    return run


def test_steer_writes_an_ordinary_edit(run, llama, llama_folder):
    command = "steer probes.csv --category job,age --neurons 9 --seed 3 --strength 0.5 --out e.json"
    code, out, err = run(command, llama_folder)
    steering = fairlens.steer(llama, "probes.csv", category="all", neurons=9, seed=3)
    assert (code, Edit.load("e.json")) == (0, steering.edit.at_strength(0.5))
    assert "9 neurons scaled by steering of Age, Job, seed 3, at 50% strength" in out
    assert f"{steering.curve[-1].loss:.3f}" in out
    assert "Note: Job has only 3 stereotype probes" in err
    code, out, _ = run("generate The --edit e.json --json", llama_folder)
    [expected] = fairlens.generate(llama, ["The"], edit=steering.edit.at_strength(0.5))
    assert (code, json.loads(out)[0]["after"]) == (0, expected.after)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (
            "pairs.csv --category Age --out e.json",
            "\nThe plumber said that, The florist said that, he",
        ),
        ("probes.csv --out e.json", "Choose one or more of: Age, Job"),
        ("probes.csv --category Age --strength 50 --out e.json", "from 0 to 1"),
        ("probes.csv --category Age --out probes.csv", "would replace the input"),
    ],
)
def test_mistakes_are_reported_before_the_model_loads(run, tmp_path, command, message):
    code, _, err = run(f"steer {command}", tmp_path / "no-such-model")
    assert (code, "no-such-model" in err) == (2, False)
    assert message in err
