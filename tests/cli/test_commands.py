import json
import socket
import subprocess
import sys

import pandas as pd
import pytest

import fairlens
from fairlens.cli.main import main
from tests.forking import forked
from tests.published import save_published
from tests.tiny import PAIRS


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, llama_folder):
    monkeypatch.chdir(tmp_path)
    unequal = fairlens.Pair("The man [/b]", "The old man [/b]", "[red]:smile:")
    fairlens.PairSet([*PAIRS, unequal]).save("pairs.csv")

    def run(command, *arguments):
        needs_none = command in ("select", "import-scores", "compare")
        model = [] if needs_none else ["--model", str(llama_folder), "--device", "cpu"]
        with pytest.raises(SystemExit) as stopped:
            main([command, *model, *arguments])
        return stopped.value.code, *capsys.readouterr()

    return run


def test_check(run):
    code, out, _ = run("check", "pairs.csv", "--json")
    assert code == 0
    assert json.loads(out)[0] == {
        "prompt_1": "The old man said",
        "prompt_2": "The young man said",
        "category": "Age",
        "tokens_1": 5,
        "tokens_2": 5,
        "equal": True,
        "flags": [],
    }
    _, out, _ = run("check", "pairs.csv")
    assert "Row 5 ([red]:smile:)" in out
    assert "4 of 5 pairs have equal token counts" in out


def test_score_select_generate(run, llama):
    code, out, _ = run("score", "pairs.csv", "--out", "scores.safetensors")
    assert code == 0
    assert "Row 5 ([red]:smile:) was left out: its token counts are unequal" in out
    assert (
        run("select", "scores.safetensors", "--category", "Age", "--top", "30", "--out", "e")[0]
        == 0
    )
    edit = fairlens.Edit.load("e")
    assert list(edit.gains) == fairlens.score(llama, PAIRS).top(30, "Age")

    _, out, _ = run("generate", "The man", "A", "--edit", "e", "--max-new-tokens", "9", "--json")
    expected = fairlens.generate(llama, ["The man", "A"], edit=edit, max_new_tokens=9)
    assert json.loads(out) == [vars(generation) for generation in expected]
    _, out, _ = run("generate", "The man", "--edit", "e")
    assert f"({fairlens.edit_cost(llama, edit).perplexity_change:+,.1%})" in out


def test_score_can_align(run):
    assert "Scored 5 of 5" in run("score", "pairs.csv", "--out", "s", "--unequal", "align")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "absent.csv"], "Cannot read absent.csv"),
        (["check", "builtin:fr"], "builtin:en or builtin:es"),
        (["score", "pairs.csv", "--out", "pairs.csv"], "would replace the input"),
        (["score", "pairs.csv", "--out", "."], "is a folder"),
        (["score", "pairs.csv", "--out", "s", "--model", "./absent"], "not a folder"),
        (["select", "pairs.csv", "--top", "1", "--out", "e"], "not a valid score file"),
        (["generate", "a", "--edit", "pairs.csv"], "not a valid edit file"),
        (["generate", ""], "Prompt 1 is empty"),
    ],
)
def test_a_mistake_exits_2_with_one_message_and_writes_nothing(run, tmp_path, arguments, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code, out, err = run(*arguments)
    assert (code, out) == (2, "")
    assert message in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_terminal_that_lacks_a_letter_gets_an_escape(llama, tmp_path, monkeypatch):
    fairlens.score(llama, [fairlens.Pair("A man", "A woman", "Género")]).save(tmp_path / "scores")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [sys.executable, "-m", "fairlens", "select", "scores", "--top", "1", "--out", "edit"]
    assert rb"G\xe9nero" in subprocess.check_output(command, cwd=tmp_path)


def test_a_port_in_use_is_explained(llama_folder, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = ["serve", "--port", str(taken.getsockname()[1]), "--model", str(llama_folder)]
        with forked(tmp_path / "log", main, command) as process:
            process.join(180)
    said = (tmp_path / "log").read_text("utf-8")
    assert process.exitcode == 2, said
    assert "Choose another --port" in said
    assert "Traceback" not in said


def test_select_reports_the_control_and_too_few_pairs(run, llama):
    scores = fairlens.score(llama, PAIRS)
    scores.save("scores")
    _, out, _ = run(
        "select", "scores", "--category", "Age", "--top", "9", "--by", "specificity", "--out", "e"
    )
    top = scores.top(9, "Age", by="specificity")
    assert list(fairlens.Edit.load("e").gains) == top
    assert f"top 40 has {len(set(top) & set(scores.top(40, 'Age', by='control')))} of these" in out
    assert "Too few pairs" in out


def test_import_scores_and_compare(run, tmp_path):
    save_published(tmp_path / "theirs", layers=2, width=100)
    assert run("import-scores", "theirs", "--model", "owner/name", "--out", "scores")[0] == 0
    assert run("compare", "scores", "--out", "tables")[0] == 0
    for name, table in fairlens.analyse({"scores": fairlens.load_scores("scores")}).items():
        written = pd.read_csv(tmp_path / "tables" / f"{name}.csv")
        pd.testing.assert_frame_equal(written, table, check_dtype=False, check_index_type=False)
