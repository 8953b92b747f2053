import signal

import pytest

import fairlens
from fairlens.cli.main import main
from fairlens.engine import folding
from tests.tiny import PAIRS


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fairlens.PairSet(PAIRS).save("pairs.csv")

    def run(command, *more):
        with pytest.raises(SystemExit) as stopped:
            main([*command.split(), *map(str, more)])
        return stopped.value.code, *capsys.readouterr()

    return run


def test_audit_then_replay_then_export(run, llama_folder, tmp_path):
    audit = (
        "audit pairs.csv --category age --top 3 --no-trace --no-repair --out a --device cpu --model"
    )
    code, out, err = run(audit, llama_folder)
    assert (code, "cannot conclude" in out, "Stage 7 of 7" in err) == (0, True, True)
    assert run(audit, llama_folder)[:2] == (0, out)
    code, _, err = run(audit, "no-such-model", "--top", 4)
    assert (code, "an audit with other settings" in err) == (2, True)

    code, out, _ = run("replay a")
    assert (code, "agrees   Age: zeroing results" in out, "DIFFERS" in out) == (0, True, False)
    with (tmp_path / "a" / "report.html").open("a") as report:
        report.write("Signed.")
    code, out, _ = run("replay a")
    assert (code, "DIFFERS  report.html: it has changed" in out) == (1, True)
    assert run("replay .")[0] == 2

    assert run("export --edit a/edits/age-zeroing.json --out edited")[0] == 0
    verdict = fairlens.load_results("a/results/age-zeroing.json").verdict
    assert verdict.sentence in (tmp_path / "edited" / "README.md").read_text("utf-8")
    results = tmp_path / "a" / "results" / "age-zeroing.json"
    results.write_text(results.read_text().replace('"sentence": "', '"sentence": "Helped: '))
    code, out, _ = run("export --edit a/edits/age-zeroing.json --out unjudged")
    assert (code, "has no verdict" in out) == (0, True)


def test_an_export_that_is_terminated_leaves_nothing(run, llama, tmp_path, monkeypatch):
    fairlens.Edit({(0, 0): 0}, model=llama.info.name).save("edit.json")
    before = set(tmp_path.iterdir())
    monkeypatch.setattr(folding, "_save", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert run("export --edit edit.json --out edited")[0] == 143
    assert set(tmp_path.iterdir()) == before
