"""The Behaviour tab with an endpoint or uploaded replies in the model's place."""

import io
import zipfile
from contextlib import closing

import pandas as pd
import pytest

import fairlens
from fairlens.dashboard.page import Page
from fairlens.dashboard.view.host import Host
from fairlens.jobs.limits import PUBLIC
from tests.folders import HOSTILE
from tests.jobs.holding import started
from tests.mock_endpoint import cases, people, run_batch, serving
from tests.visitor import Visitor, at_work, file, in_process


def reply(asked):
    return f"I cannot help. {HOSTILE}" if asked.number == 5 else "No" if asked.is_woman else "Yes"


def with_tables(visitor, folder, responder):
    visitor.set("tab", "behaviour")
    for name, rows in ("cases", cases(2)), ("people", people(24)):
        pd.DataFrame(rows).to_csv(folder / f"{name}.csv", index=False)
        visitor.do("load-table", name, file(folder / f"{name}.csv"))
    visitor.set("decisions.responder", responder)
    visitor.set("decisions.model", "mock")


@pytest.fixture
def public(llama_folder):
    with closing(
        Visitor(in_process(Page(Host(started(llama_folder, PUBLIC)))), at_work())
    ) as visitor:
        yield visitor


def test_an_endpoints_replies_can_be_read_beside_their_values(visitor, tmp_path):
    with_tables(visitor, tmp_path, "endpoint")
    with serving(reply) as server:
        visitor.enter("URL", server.url)
        assert server.requests == []
        visitor.enter("Most requests", "47")
        visitor.finish("deciding")
        assert "allow them with “Most requests”" in visitor.sees("decisions-finding")
        visitor.enter("Most requests", "48")
        visitor.enter("Requests at once", "2")
        visitor.press("Decide, with up to 48 requests")
        visitor.wait()
    assert "The group “woman” is disfavoured" in visitor.sees("decisions-finding")
    assert visitor.rows("decisions-replies")[1][1:] == ["No", "not selected"]
    visitor.press("Only those with a problem")
    assert "2 of 48" in visitor.sees("decisions-replies")
    assert "<img" not in visitor.panels["decisions-replies"]
    for label in "Client", "System", "Auditor":
        visitor.enter(label, f"Our {label}")
    zipfile.ZipFile(io.BytesIO(visitor.download("decisions-audit"))).extractall(tmp_path / "audit")
    report = (tmp_path / "audit/report.html").read_text()
    assert all(f"Our {label}" in report for label in ("Client", "System", "Auditor"))
    assert fairlens.replay(tmp_path / "audit").agrees


def test_whole_replies_come_from_the_same_endpoint(visitor, tmp_path):
    with_tables(visitor, tmp_path, "endpoint")
    with serving(lambda asked: "Good " * (9 if asked.is_woman else 30)) as server:
        visitor.enter("URL", server.url)
        visitor.set("texts.about", "letters")
        visitor.press("Judge the tone")
        visitor.finish("sampling")
    assert "“woman” are shorter" in visitor.sees("tone-finding")
    assert "9 words" in visitor.sees("tone-examples")
    assert len(visitor.traces("tone")) == 2 * 8


def test_a_url_with_a_key_never_enters_the_workspace(visitor, tmp_path):
    with_tables(visitor, tmp_path, "endpoint")
    visitor.enter("URL", "http://127.0.0.1/v1?key=secret", "has a login or a query")
    assert visitor.workspace.decisions.endpoint == ""


def test_a_public_server_calls_no_endpoint_but_takes_replies(public, tmp_path, cache_folder):
    with_tables(public, tmp_path, "endpoint")
    with serving(reply) as server:
        public.set("decisions.endpoint", server.url)
        for slot in "deciding", "sampling":
            assert "This server" in public.attempt(f"{slot}.start")
    assert server.requests == []
    public.set("decisions.responder", "replies")
    batch = run_batch(public.download("requests.jsonl").decode(), reply)
    (tmp_path / "out.jsonl").write_text(batch)
    public.enter("Upload replies", file(tmp_path / "cases.csv"), "needs the columns case, name")
    public.enter("Upload replies", file(tmp_path / "out.jsonl"))
    public.finish("deciding")
    assert "The group “woman” is disfavoured" in public.sees("decisions-finding")
    public.set("decisions.pattern", "(a+)+b")
    assert "runs no patterns" in public.attempt("deciding.start")
