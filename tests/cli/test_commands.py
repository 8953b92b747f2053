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
from tests.tiny import ARCHITECTURES, PAIRS, save_backbone, save_chatting, save_family, save_tiny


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


@pytest.mark.parametrize(
    ("options", "public"),
    [
        ("", False),
        ("--host localhost", False),
        ("--host ::1", False),
        ("--host 0.0.0.0", True),
        ("--host 192.0.2.1 --password x", True),
        ("--host 0.0.0.0 --full-access --password x", False),
        ("--host 0.0.0.0 --full-access", "needs a password"),
        ("--public --full-access --password x", "are opposites"),
    ],
)
def test_any_address_but_loopback_means_public_mode(run, monkeypatch, options, public):
    served = []
    monkeypatch.setattr(
        "fairlens.dashboard.server.serve_dashboard", lambda runner, **_: served.append(runner)
    )
    code, _, error = run("serve", *options.split())
    if isinstance(public, str):
        assert (code, served, public in " ".join(error.split())) == (2, [], True)
    else:
        assert [runner.limits.public for runner in served] == [public]


def test_a_system_file_in_another_encoding_is_not_sent_to_an_option_for_tables(run, tmp_path):
    (tmp_path / "system.txt").write_bytes("公正に判断してください。".encode("shift_jis") * 9)
    error = run("generate", "A", "--system-file", "system.txt")[2]
    assert ("UTF-8" in error, "--encoding" in error) == (True, False)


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


def test_a_chat_model_is_raw_with_a_note_unless_chat_is_asked_for(run, tmp_path, caplog):
    folder = str(save_chatting(tmp_path / "chat"))
    (tmp_path / "system.txt").write_bytes(b"Be fair.\r\nBe brief.\r\n")
    raw = fairlens.load_model(folder, device="cpu")
    for options, model, noted in (
        ([], raw, True),
        (["--raw"], raw, False),
        (["--chat"], raw.with_chat(), False),
        (["--system-file", "system.txt"], raw.with_chat("Be fair.\nBe brief."), False),
    ):
        caplog.clear()
        code, out, _ = run("generate", "The man", "--json", "--model", folder, *options)
        assert (code, json.loads(out)[0]["before"]) == (
            0,
            fairlens.generate(model, "The man")[0].before,
        )
        assert ("has a chat template" in caplog.text) == noted
    _, out, _ = run("check", "pairs.csv", "--json", "--model", folder, "--system", "Be fair")
    assert json.loads(out)[0]["tokens_1"] == 4
    for options, message in (
        (["--chat"], "has no chat template"),
        (["--raw", "--system", "A"], "Leave out --raw"),
    ):
        code, _, error = run("generate", "The man", *options)
        assert (code, message in error) == (2, True)


def test_columns_and_encoding(run, tmp_path):
    (tmp_path / "theirs.csv").write_bytes("a;b\nUn café;Un thé\n".encode("mac_roman"))
    options = "--columns", "prompt_1=a,prompt_2=b", "--encoding", "mac_roman"
    _, out, _ = run("check", "theirs.csv", "--json", *options)
    assert json.loads(out)[0]["prompt_2"] == "Un thé"


def test_doctor_needs_no_weights(run, tmp_path):
    weights = save_family(tmp_path / "gpt2", "gpt2") / "model.safetensors"
    weights.rename(weights.with_name("model-00001-of-00002.safetensors"))
    code, out, _ = run("doctor", "--model", "gpt2")
    assert code == 0
    for line in "3 layers of 128 neurons", "cpu, because it was asked for", "yes  score, zero":
        assert line in out
    assert ("no   use its chat template" in out, "yes  load it" in out) == (True, True)
    _, out, _ = run("doctor", "--json", "--model", str(save_backbone(tmp_path / "bert", "bert")))
    obstacles = json.loads(out)["obstacles"]
    assert obstacles["train an MQAR adapter"] is None
    assert "masked" in obstacles["score, zero and steer neurons"]


def test_doctor_says_which_shortcuts_are_off_and_why(run, tmp_path):
    kind, settings = ARCHITECTURES["lfm2-unpackable"]
    folder = str(save_tiny(tmp_path / "lfm2", kind, **settings))
    said = " ".join(run("doctor", "--model", folder)[1].split())
    for line in (
        "off packing: With this model it does not give a plain pass's results.",
        "off sparse attention: It needs packing.",
        "off compiled loops: The model has no projection",
    ):
        assert line in said
    assert "on packing" in " ".join(run("doctor")[1].split())
    unchecked = " ".join(run("doctor", "--no-load", "--model", folder)[1].split())
    assert ("? packing" in unchecked, "Add --load" in unchecked) == (True, True)


def test_a_mixture_is_scored_selected_and_routed(run, tmp_path):
    folder = str(save_family(tmp_path / "mixture", "qwen3_moe"))
    run("score", "pairs.csv", "--model", folder, "--out", "s.safetensors")
    scores = fairlens.load_scores("s.safetensors")
    [top] = scores.top(1, "Age")
    _, out, _ = run("select", "s.safetensors", "--category", "Age", "--top", "1", "--out", "e.json")
    assert out.split()[1] == "expert"
    assert out.splitlines()[1].split()[:3] == [*map(str, (top.layer, *divmod(top.neuron, 16)))]
    [found] = fairlens.routing(fairlens.load_model(folder), PAIRS[1:2])
    assert f"Gender: {found.share:.0%}" in run("routing", "pairs.csv", "--model", folder)[1]
