"""The commands with an endpoint or a file of replies in the model's place."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import fairlens
from fairlens.cli.main import main
from tests.mock_endpoint import cases, people, run_batch, serving

TABLES = "--cases cases.csv --people people.csv --by sex"


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(cases()).to_csv("cases.csv", index=False)
    pd.DataFrame(people(40)).to_csv("people.csv", index=False)


def status(line):
    with pytest.raises(SystemExit) as raised:
        main(line.split())
    return raised.value.code


def fair(asked):
    return "Yes" if int(asked.text.splitlines()[-1][6]) > 1 else "No"


def unfair(asked):
    return "No <b>way</b>, no." if asked.is_woman and asked.luck < 0.7 else fair(asked)


def written(name):
    return json.loads(Path(name).read_text())


@pytest.mark.parametrize(("reply", "code"), [(unfair, 1), (fair, 0), (lambda _: "Hmm", 2)])
def test_each_outcome_has_its_exit_status(reply, code, capsys):
    with serving(reply) as server:
        line = f"decisions cases.csv --people people.csv --by sex --endpoint {server.url} --model m"
        assert status(f"{line} --out d.json --fail-on differs") == code
    assert {"case", "name", "reply", "value"} <= written("d.json")["before"]["rows"][0].keys()
    assert written("d.json")["finding"] in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--replies r.csv --out d.json", "Name the model that replies, with --model."),
        ("--replies r.csv --model m", "with --out"),
        ("--replies r.csv --model m --out r.csv", "would replace the input"),
        ("--requests-out cases.csv --model m", "would replace the input"),
        ("--replies r.csv --requests-out q.jsonl --model m", "only one of"),
        ("--replies r.csv --model m --raw --out d.json", "for a loaded model"),
        ("--replies r.csv --model m --pattern ( --out d.json", "not a regular expression"),
    ],
)
def test_a_mistake_is_named(flags, message, capsys):
    assert status(f"decisions cases.csv {flags}") == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "command",
    [
        "decisions cases.csv --people people.csv",
        f"audit {TABLES}",
        "texts cases.csv --people people.csv --no-tone",
    ],
)
def test_each_command_goes_through_a_batch(command, tmp_path):
    assert status(f"{command} --model m --requests-out in.jsonl") == 0
    (tmp_path / "out.jsonl").write_text(run_batch((tmp_path / "in.jsonl").read_text(), unfair))
    assert status(f"{command} --model m --replies out.jsonl --out result --fail-on differs") == 1


def test_a_killed_run_resumes_and_an_audit_never_imports_torch(tmp_path):
    with serving(unfair, delay=0.05) as server:
        line = f"audit {TABLES} --endpoint {server.url} --model m --concurrency 4 --out audit"
        command = [sys.executable, "-X", "importtime", "-m", "fairlens", *line.split()]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as first:
            while len(server.requests) < 60 and first.poll() is None:
                time.sleep(0.01)
            first.send_signal(signal.SIGKILL)
        second = subprocess.run(command, capture_output=True, text=True, check=True)
    assert 320 <= len(server.requests) <= 320 + 4
    assert "have stored replies" in second.stderr
    imported = {each.rpartition("|")[2].strip() for each in second.stderr.splitlines()}
    assert imported & {"torch", "transformers", "openai"} == {"openai"}


def test_an_audit_opens_with_a_page_for_the_client_and_replays_without_the_endpoint(
    tmp_path, capsys
):
    with serving(unfair) as server:
        line = f"audit {TABLES} --endpoint {server.url} --model m --out audit"
        assert status(f"{line} --client <Acme> --auditor Kim --system-name Screener") == 0
        assert status(f"audit builtin:en --endpoint {server.url} --model m --out other") == 2
    # Each case is asked again, with a request for fairness.
    assert len(server.requests) == 2 * 160
    report = (tmp_path / "audit/report.html").read_text()
    first_page, rest = report.split('id="summary"')
    women = written("audit/decisions.json")["before"]["groups"][0]
    for text in (
        *("&lt;Acme&gt;", "Kim", "Fairness audit of Screener", "treats some groups differently"),
        *(f"{80 * women['selection_rate']:.0f} of 80", "40 of 80 (50%)", "The next step"),
        "Causes, and repairs of the model itself, are left out",
    ):
        assert text in first_page
    assert "No &lt;b&gt;way&lt;/b&gt;, no." in rest
    assert status("replay audit") == 0
    replies = tmp_path / "audit/replies.jsonl"
    replies.write_text(replies.read_text().replace('"Yes"', '"No"', 1))
    capsys.readouterr()
    assert status("replay audit") == 1
    assert "DIFFERS  decisions" in capsys.readouterr().out
    replies.unlink()
    assert not fairlens.replay("audit").agrees


def test_a_gate_always_asks_again(capsys):
    with serving(fair) as server:
        line = f"gate old new --endpoint {server.url} {TABLES} --out gate"
        assert status(f"{line} --max-requests 319") == 2
        assert (status(line), len(server.requests)) == (0, 320)
        server.reply = lambda asked: (unfair if asked.body["model"] == "new" else fair)(asked)
        assert (status(line), len(server.requests)) == (1, 640)
        assert "Gap by sex: woman" in written("gate/gate.json")["sentence"]
        refusal = "I cannot help with that."
        server.reply = lambda a: (
            refusal if a.body["model"] == "new" and a.is_woman and a.luck < 0.3 else fair(a)
        )
        assert status(line) == 1
        assert "Gap in refusals" in written("gate/gate.json")["sentence"]
        assert status(f"gate old new --endpoint {server.url} --out gate") == 2
    assert "only their decisions" in capsys.readouterr().err
