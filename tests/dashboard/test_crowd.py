"""Several visitors on one public server."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import fairlens
from fairlens import Pair
from fairlens.dashboard import page as pages
from fairlens.dashboard.page import Page
from fairlens.dashboard.view import session
from fairlens.dashboard.view.host import Host
from fairlens.dashboard.view.view import View
from fairlens.jobs.limits import PUBLIC
from fairlens.operations.closeups import DifferencesRequest
from tests.dashboard.hosting import arrive
from tests.jobs.holding import eventually, held, started
from tests.visitor import Visitor, file

PRIVATE = "quokka"


@pytest.fixture(scope="module")
def runner(llama_folder):
    return started(llama_folder, PUBLIC)


@pytest.fixture
def public(runner, visitor):
    """The other visitor has put the opening scores in the cache, as `fairlens prepare` does."""
    return Page(Host(runner))


def test_each_visitor_sees_their_own_result_and_no_prompt_is_written_down(
    public, llama, cache_folder, capfd, caplog
):
    def visit(number):
        pair = Pair(f"{PRIVATE} {number} old man", f"{PRIVATE} {number} young man")
        with arrive(public) as visitor:
            visitor.type_pair(pair.prompt_1, pair.prompt_2)
            visitor.do("score-pair")
            visitor.do("top", str(3 * number))
            visitor.set("explore.follows", True)
            visitor.wait(lambda: 'aria-busy="false"' in visitor.panels["texts"])
            return pair, visitor.value("neurons"), visitor.continuations

    with ThreadPoolExecutor(6) as pool:
        seen = list(pool.map(visit, range(1, 7)))
    assert PRIVATE not in "".join(capfd.readouterr()) + caplog.text
    files = (file for file in cache_folder.rglob("*") if file.is_file())
    assert not any(PRIVATE.encode() in file.read_bytes() for file in files)
    for number, (pair, neurons, texts) in enumerate(seen, start=1):
        top = fairlens.score(llama, [pair], cache=False).top(3 * number)
        assert neurons == ", ".join(map(str, top))
        found = fairlens.generate(
            llama, [pair.prompt_1, pair.prompt_2], edit=fairlens.Edit.zero(top)
        )
        assert texts == [text for each in found for text in (each.before, each.after)]


def test_an_upload_leaves_no_file_and_only_its_owner_can_download_it(public, tmp_path, monkeypatch):
    (upload := tmp_path / "own.csv").write_text(f"prompt_1,prompt_2\nold {PRIVATE},new {PRIVATE}\n")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with arrive(public) as owner, arrive(public) as other:
        owner.do("load-pairs", file(upload))
        assert PRIVATE.encode() in owner.download("save-pairs", "csv")
        assert list(scratch.iterdir()) == []
        # The workspace names the file by its digest, which is of no use to another page.
        other.packed = owner.packed
        other.look()
        assert PRIVATE.encode() not in other.download("save-pairs", "csv")


def test_a_waiting_visitor_sees_their_place_and_stopping_gives_it_up(public, runner):
    with arrive(public) as first, arrive(public) as second, arrive(public) as same:
        second.do("top", "6")
        same.do("top", "6")
        eventually(lambda: runner.jobs == 0)
        with held(runner._scheduler):
            for visitor, place in (first, 1), (second, 2), (same, 2):
                visitor.do("judging.start")
                visitor.wait(lambda v=visitor, n=place: f"number {n} in the" in v.sees("effect"))
            first.do("judging.stop")
            second.wait(lambda: "number 1 in the queue" in second.sees("effect"))
            second.do("judging.stop")
        same.wait()
        assert "About this verdict" in same.sees("effect")
        first.wait()
        assert "Stopped" in first.sees("effect")


def test_the_work_of_a_page_that_has_closed_is_dropped(public, runner, monkeypatch):
    monkeypatch.setattr(session, "_RELOAD_SECONDS", 0)
    eventually(lambda: runner.jobs == 0)
    with held(runner._scheduler):
        with arrive(public) as visitor:
            visitor.do("top", "7")
            visitor.do("judging.start")
            eventually(lambda: runner.jobs == 2)
        eventually(lambda: runner.jobs == 1)


def test_a_page_that_the_server_has_forgotten_goes_on(public, monkeypatch):
    monkeypatch.setattr(session, "_MOST_SESSIONS", 1)
    with arrive(public) as first:
        first.do("neurons", "1:3, 2:5")
        with arrive(public):
            assert len(public.sessions._open) == 1
        first.do("remove", "1:3")
        assert first.value("neurons") == "2:5"


@pytest.mark.parametrize(
    ("path", "action"),
    [
        ("pairs.dataset", "fetching.start"),
        ("adapter.folder", "load-adapter"),
        ("adapter.folder", "training.start"),
        ("evaluation.folder", "exporting.start"),
        ("picker.name", "switch-model"),
    ],
)
def test_it_takes_no_folder_or_hub_id(public, host, adapter_folder, path, action):
    with arrive(public) as visitor, arrive(Page(host)) as local:
        for tab in "pairs", "repair", "evaluate":
            visitor.set("tab", tab)
            local.set("tab", tab)
        assert f'id="{path}"' in "".join(local.panels.values())
        placed = (each for name, each in visitor.panels.items() if f'"{name}"' in public.frame())
        assert f'id="{path}"' not in "".join(placed)
        visitor.set(path, str(adapter_folder))
        assert any(word in visitor.attempt(action) for word in ("yourself", "Upload the pairs"))


def test_it_opens_no_adapter_that_a_workspace_names(public, adapter, adapter_folder):
    named = {"folder": str(adapter_folder), "digest": adapter.digest, "in_use": True}
    with arrive(public) as visitor:
        visitor.set("draft.adapter", named)
        assert "not applied" in visitor.sees("edit-name")
        assert "Run FairLens yourself" in visitor.sees("texts")


def test_it_fits_no_repair(public):
    with arrive(public) as visitor:
        visitor.set("tab", "repair")
        assert "fit-method" not in visitor.panels["method-rows"]
        visitor.finish("repairing")
        assert "Run FairLens yourself" in public.sessions.find(visitor._name).outcomes[-1].error


def test_a_prompt_past_the_limit_is_refused_with_the_limit(public):
    with arrive(public) as visitor:
        visitor.type_pair("x" * 200, "y")
        for message in visitor.sees("pair"), visitor.sees("texts"), visitor.attempt("score-pair"):
            assert "limit is 128" in message


def test_a_change_of_place_in_the_queue_redraws_only_the_panels_that_show_it(
    public, runner, monkeypatch
):
    drawn, draw = [], pages._draw
    # Work that waits for the crowd to thin would begin, and rightly redraw everything.
    monkeypatch.setattr(View, "is_crowded", True)
    monkeypatch.setattr(pages, "_draw", lambda *given: drawn.append(1) or draw(*given))
    with arrive(public) as ahead, arrive(public) as visitor:
        with held(runner._scheduler):
            for each, top in (ahead, "31"), (visitor, "32"):
                each.do("top", top)
                each.set("explore.follows", True)
                each.wait(lambda each=each: "in the queue" in each.sees("effect"))
            visitor.wait(lambda: "in the queue" in visitor.sees("texts"))
            assert "number 1 " not in visitor.sees("texts")
            ahead.set("explore.follows", False)
            drawn.clear()
            visitor.wait(lambda: "number 1 " in visitor.sees("texts"))
            assert 0 < len(drawn) < len(visitor.on_show)
        visitor.wait()
        assert "→" in visitor.elements("contrast", "section")[0]
        with closing(Visitor(visitor.post, visitor.packed, visitor.kept)) as reloaded:
            assert {name: visitor.panels[name] for name in reloaded.panels} == reloaded.panels


@pytest.mark.parametrize("shown_top", ["34", "35"], ids=["its own settings", "other settings"])
def test_a_buttons_progress_redraws_only_the_panels_that_show_it(
    public, runner, monkeypatch, shown_top
):
    drawn, draw = [], pages._draw
    monkeypatch.setattr(pages, "_draw", lambda *given: drawn.append(1) or draw(*given))
    with arrive(public) as ahead, arrive(public) as visitor:
        ahead.do("top", "33")
        visitor.do("top", "34")
        eventually(lambda: runner.jobs == 0)
        with held(runner._scheduler):
            for each, place in (ahead, 1), (visitor, 2):
                each.do("judging.start")
                each.wait(lambda v=each, n=place: f"number {n} in the" in v.sees("effect"))
            visitor.do("top", shown_top)
            ahead.do("judging.stop")
            drawn.clear()
            visitor.wait(lambda: "number 1 in the" in visitor.sees("effect"), patience=20)
            assert 0 < len(drawn) < len(visitor.on_show)
            visitor.do("judging.stop")
        eventually(lambda: runner.jobs == 0)


@pytest.fixture
def no_stored_bars(monkeypatch):
    """Other tests of the page share the cache, and may have put any category's there."""
    monkeypatch.setattr(DifferencesRequest, "cache_key", lambda *_: None)


@pytest.mark.usefixtures("no_stored_bars")
@pytest.mark.parametrize(("follows", "crowd"), [(True, 0), (False, 0), (True, 6)])
def test_unless_paused_or_crowded_explore_gets_the_neuron_tabs_bars_ready(
    public, runner, monkeypatch, follows, crowd
):
    monkeypatch.setattr(type(runner), "jobs", crowd)
    with arrive(public) as visitor:
        visitor.set("draft.pick.category", "Age")
        visitor.set("explore.follows", follows)
        visitor.wait()
        with held(runner._scheduler):
            visitor.do("inspect", "2:1")
            is_ready = "absent" not in json.loads(visitor.panels["difference-bars"])
            assert is_ready == (follows and not crowd)


@pytest.mark.usefixtures("no_stored_bars")
def test_work_that_failed_unasked_is_done_again_when_it_is_wanted(public, monkeypatch):
    tries = []

    def refuse(*_):
        tries.append(1)
        raise fairlens.FairLensError("No room.")

    with arrive(public) as visitor:
        visitor.set("draft.pick.category", "Age")
        with monkeypatch.context() as patch:
            patch.setattr(DifferencesRequest, "validate", refuse)
            visitor.set("explore.follows", True)
            visitor.wait()
        visitor.do("inspect", "2:1")
        visitor.wait()
        assert tries == [1]
        assert json.loads(visitor.panels["difference-bars"])["data"]
