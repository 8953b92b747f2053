"""Two CPU processes on loopback give what one gives."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import fairlens
from fairlens import PairSet
from tests.tiny import PAIRS, probes

# One start serves several commands, since importing torch is most of the time.
WORKER = """
import json, os, sys
from accelerate import PartialState
from fairlens.cli.main import main
for number, command in enumerate(json.loads(sys.argv[1])):
    os.environ["MASTER_PORT"] = command.pop(0)
    PartialState._reset_state()
    try:
        main(command)
    except SystemExit as stopped:
        print(f"Command {number} exits {stopped.code}.", flush=True)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


@pytest.fixture
def model(llama_folder, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    return ["--model", str(llama_folder), "--dtype", "float32"]


def test_accelerate_launch_shares_scoring(llama, model, tmp_path):
    # One category has fewer pairs than there are processes.
    pairs = [*PAIRS, fairlens.Pair("Mr. man said", "Ms. man said", "Title")]
    PairSet(pairs).save(tmp_path / "pairs.csv")
    launch = "-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port"
    command = "-m fairlens score pairs.csv --out s.safetensors"
    done = subprocess.run(
        [sys.executable, *launch.split(), free_port(), *command.split(), *model],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout.count("Wrote")) == (0, 1), done.stderr
    shared, alone = (
        fairlens.load_scores(tmp_path / "s.safetensors"),
        fairlens.score(llama, pairs, cache=False),
    )
    assert (shared.used, shared.left_out) == (alone.used, alone.left_out)
    for category in alone.categories:
        np.testing.assert_allclose(shared.bias(category), alone.bias(category), atol=1e-5)
    np.testing.assert_allclose(shared.control("Age"), alone.control("Age"), rtol=2e-3)
    np.testing.assert_array_equal(shared.stability(5, "Age"), alone.stability(5, "Age"))


def test_two_machines_share_evaluations_and_notice_when_they_differ(llama, model, tmp_path):
    scores = fairlens.score(llama, PAIRS)
    edit, judging = fairlens.Edit.zero(scores.top(5, "Age")), probes(split="test")
    commands = [
        "evaluate --edit e.json --probes probes.csv --out r.json",
        "sweep s.safetensors --category Age --top 1,5 --probes probes.csv --out sweep.json",
        "evaluate --edit e.json --probes differs.csv --out never.json",
        "score only-on-the-first.csv --out never.json",
        "check probes.csv",
    ]
    script = json.dumps([[free_port(), *command.split(), *model] for command in commands])
    machines = []
    for rank in 0, 1:
        (home := tmp_path / str(rank)).mkdir()
        scores.save(home / "s.safetensors")
        edit.save(home / "e.json")
        PairSet(judging).save(home / "probes.csv")
        PairSet(judging[2 * rank :]).save(home / "differs.csv")
        PairSet(PAIRS).save(tmp_path / "0" / "only-on-the-first.csv")
        launched = {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
        machines.append(
            subprocess.Popen(
                [sys.executable, "-c", WORKER, script],
                cwd=home,
                env={**os.environ, **launched, "FAIRLENS_CACHE_DIR": str(home / "cache")},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        )
    first, second = (machine.communicate(timeout=300)[0] for machine in machines)

    for said in first, second:
        for number, code in enumerate([0, 0, 2, 2, 0]):
            assert f"Command {number} exits {code}." in said, said
        assert "do not all have the same tasks, data and edits" in said
    assert "Another process stopped" in first
    assert ("pairs have equal" in first, "pairs have equal" in second) == (True, False)
    assert {path.name for path in tmp_path.glob("1/*.json")} == {"e.json"}
    assert not list(tmp_path.glob("*/never.json"))

    # Each machine answered questions that the other did not.
    asked = [{path.name for path in tmp_path.glob(f"{rank}/cache/*/*")} for rank in (0, 1)]
    assert all(asked)
    assert not asked[0] & asked[1]
    swept = fairlens.sweep(llama, scores, category="Age", top=[1, 5], probes=judging)
    written = json.loads((tmp_path / "0" / "sweep.json").read_text())["sweep"]
    written.append(json.loads((tmp_path / "0" / "r.json").read_text()))
    expected = [*swept.evaluations.values(), swept.evaluations["bias", 5]]
    for shared, alone in zip(written, expected, strict=True):
        assert shared["verdict"]["controls"] == pytest.approx(alone.verdict.controls, abs=1e-4)
        for task, metrics in alone.tasks.items():
            for name, one in metrics.items():
                two = shared["tasks"][task][name]
                assert two["items"] == one.items
                assert [two["after"], *two["ci95"]] == pytest.approx(
                    [one.after, *one.ci95], rel=1e-3, abs=1e-4
                )
