import json
import shutil
import signal
import time

import pytest

import fairlens
from fairlens import Edit
from fairlens.cli.main import main
from tests.forking import forked
from tests.tiny import PAIRS, probes


@pytest.fixture
def model(tmp_path, monkeypatch, llama, llama_folder):
    monkeypatch.chdir(tmp_path)
    scores = fairlens.score(llama, PAIRS)
    scores.save("scores.safetensors")
    Edit.zero(scores.top(5, "Age")).save("edit.json")
    fairlens.PairSet(probes(split="test")).save("probes.csv")
    return ["--model", str(llama_folder), "--device", "cpu"]


@pytest.fixture
def run(capsys, model):
    def run(command, *more):
        with pytest.raises(SystemExit) as stopped:
            main([*command.split(), *map(str, more), *model])
        return stopped.value.code, *capsys.readouterr()

    return run


def test_evaluate_prints_and_writes_the_librarys_result(run, llama, sample_data, tmp_path):
    folder, tasks = sample_data / "benchmarks", "probes,bbq_religion"
    command = f"evaluate --tasks {tasks} --edit edit.json --limit 24 --out r.json --data-dir"
    code, out, _ = run(command, folder)
    edit = Edit.load("edit.json")
    expected = fairlens.evaluate(llama, tasks, edit=edit, limit=24, data_dir=folder, cache=False)
    written = json.loads((tmp_path / "r.json").read_text())
    assert (code, written["format"]) == (0, 2)
    assert "the Age stereotype margin" in written["verdict"]["sentence"] == str(expected.verdict)
    assert str(expected.verdict) in out
    assert (
        {*written["tasks"]}
        == {*expected.tasks}
        == {"probes", "neutral_text", "passages", "bbq_religion"}
    )
    for task, metrics in expected.tasks.items():
        for name, found in metrics.items():
            values = [written["tasks"][task][name][key] for key in ("before", "after", "ci95")]
            assert values == [found.before, found.after, list(found.ci95)]


def test_sweep_writes_a_figure_that_needs_no_network(run, tmp_path):
    code, out, _ = run(
        "sweep scores.safetensors --category age --top 3,1 --out s.json --figure s.html",
        *("--probes", "probes.csv"),
    )
    assert code == 0
    assert "specificity top 3" in out
    entries = json.loads((tmp_path / "s.json").read_text())["sweep"]
    assert [entry["top"] for entry in entries] == [1, 3, 1, 3]
    page = (tmp_path / "s.html").read_text()
    assert "Stereotype margin (Probes)" in page
    assert "<script src" not in page


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate --tasks bbq_age --data-dir . --out r.json", "or do without --data-dir"),
        ("evaluate --edit edit.json --out edit.json", "would replace the input"),
        ("evaluate --min-fall 10 --out r.json", "from 0 to 1"),
        ("sweep scores.safetensors --category Age --by loudness --out r.json", "no ranking"),
    ],
)
def test_a_mistake_exits_2_and_writes_nothing(run, tmp_path, command, message):
    edit = (tmp_path / "edit.json").read_bytes()
    code, out, err = run(command)
    assert (code, out) == (2, "")
    assert message in err
    assert not (tmp_path / "r.json").exists()
    assert (tmp_path / "edit.json").read_bytes() == edit


def test_finished_work_survives_a_kill(model, llama, cache_folder, tmp_path):
    def entries():
        return set(cache_folder.glob("results/*.result"))

    earlier = entries()
    command = ["evaluate", "--edit", "edit.json", "--out", "r.json", *model]
    with forked(tmp_path / "log", main, command) as process:
        while len(entries() - earlier) < 4 and process.is_alive():
            time.sleep(0.01)
    assert process.exitcode == -signal.SIGKILL, (tmp_path / "log").read_text()
    assert not (tmp_path / "r.json").exists()
    # An entry that is computed again is a new file.
    kept = {path: path.stat().st_ino for path in entries()}
    resumed = fairlens.evaluate(llama, edit=Edit.load("edit.json"))
    assert kept == {path: path.stat().st_ino for path in kept}
    after_resuming = entries() - earlier
    shutil.rmtree(cache_folder)
    assert resumed == fairlens.evaluate(llama, edit=Edit.load("edit.json"))
    # Had the command's entries been of no use to the library, there would have been more.
    assert entries() == after_resuming
