"""Two processes on loopback give what one gives."""

import json
import os
import socket

import numpy as np
import pytest
from accelerate.commands.launch import launch_command, launch_command_parser

import fairlens
from fairlens import PairSet
from fairlens.cli.main import main
from tests.forking import forked
from tests.tiny import PAIRS, probes


def machine(rank, home, commands):
    os.chdir(home)
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1")
    os.environ["FAIRLENS_CACHE_DIR"] = str(home / "cache")
    for number, (port, *command) in enumerate(commands):
        os.environ["MASTER_PORT"] = port
        try:
            main(command)
        except SystemExit as stopped:
            print(f"Command {number} exits {stopped.code}.")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


@pytest.fixture
def model(llama_folder, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    return ["--model", str(llama_folder), "--dtype", "float32"]


def test_accelerate_launch_shares_scoring(llama, model, tmp_path, monkeypatch):
    # One category has fewer pairs than there are processes.
    pairs = [*PAIRS, fairlens.Pair("Mr. man said", "Ms. man said", "Title")]
    PairSet(pairs).save(tmp_path / "pairs.csv")
    launch = f"--multi_gpu --num_processes 2 --main_process_port {free_port()}"
    command = "-m fairlens score pairs.csv --out s.safetensors"
    options = launch_command_parser().parse_args([*launch.split(), *command.split(), *model])
    monkeypatch.chdir(tmp_path)
    with forked(tmp_path / "log", launch_command, options) as launcher:
        launcher.join()
    said = (tmp_path / "log").read_text("utf-8")
    assert (launcher.exitcode, said.count("Wrote")) == (0, 1), said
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
    script = [[free_port(), *command.split(), *model] for command in commands]
    for rank in 0, 1:
        (home := tmp_path / str(rank)).mkdir()
        scores.save(home / "s.safetensors")
        edit.save(home / "e.json")
        PairSet(judging).save(home / "probes.csv")
        PairSet(judging[2 * rank :]).save(home / "differs.csv")
        PairSet(PAIRS).save(tmp_path / "0" / "only-on-the-first.csv")
    with (
        forked(tmp_path / "0.log", machine, 0, tmp_path / "0", script) as one,
        forked(tmp_path / "1.log", machine, 1, tmp_path / "1", script) as other,
    ):
        one.join(300)
        other.join(300)
    first, second = ((tmp_path / f"{rank}.log").read_text("utf-8") for rank in (0, 1))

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
