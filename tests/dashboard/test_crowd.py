"""Several visitors on one public server, in this process so that its insides can be seen."""

import html
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import fairlens
from fairlens import Pair
from fairlens.dashboard import blocks as crowd_blocks
from fairlens.dashboard.app import build_dashboard
from fairlens.engine.choice import ModelChoice
from fairlens.jobs.limits import PUBLIC
from fairlens.jobs.local import LocalRunner
from tests.dashboard.driving import listed
from tests.jobs.holding import held
from tests.visitor import Layout, Visitor

PRIVATE = "quokka"


@pytest.fixture(scope="module")
def cache(new_cache):
    return new_cache()


@pytest.fixture(autouse=True)
def cache_folder(cache, monkeypatch):
    monkeypatch.setenv("FAIRLENS_CACHE_DIR", str(cache))


@pytest.fixture(scope="module")
def runner(llama_folder):
    runner = LocalRunner(ModelChoice(str(llama_folder), device="cpu"), PUBLIC)
    runner.start()
    list(runner.loading())
    return runner


@pytest.fixture(scope="module")
def blocks(runner):
    blocks = build_dashboard(runner)
    blocks.launch(server_name="127.0.0.1", prevent_thread_lock=True, quiet=True, ssr_mode=False)
    yield blocks
    blocks.close()


@pytest.fixture
def layout(blocks):
    return Layout(blocks.local_url.rstrip("/"))


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_each_visitor_sees_their_own_result_and_no_prompt_is_written_down(
    layout, llama, cache, capfd
):
    def visit(number):
        pair = Pair(f"{PRIVATE} {number} old man", f"{PRIVATE} {number} young man")
        with closing(Visitor(layout)) as visitor:
            visitor.type_pair(pair.prompt_1, pair.prompt_2)
            visitor.do("Score this pair")
            visitor.enter("Top K", 3 * number)
            visitor.do("Top K", "input")
            visitor.do("Generate")
            return pair, visitor.sees("Neurons"), visitor.sees("generations")

    files = {*cache.rglob("*")}
    with ThreadPoolExecutor(6) as pool:
        seen = list(pool.map(visit, range(1, 7)))
    # A result may hold its prompt compressed or as token ids, where no search would find it.
    assert {*cache.rglob("*")} == files
    for number, (pair, neurons, panel) in enumerate(seen, start=1):
        top = fairlens.score(llama, [pair], cache=False).top(3 * number)
        assert neurons == listed(top)
        texts = html.unescape(panel.replace("<mark>", "").replace("</mark>", ""))
        edit = fairlens.Edit.zero(top)
        for expected in fairlens.generate(llama, [pair.prompt_1, pair.prompt_2], edit=edit):
            for continuation in expected.before, expected.after:
                whole = f'{expected.prompt}</span><span class="continuation">{continuation}</span>'
                assert whole in texts
    assert PRIVATE not in "".join(capfd.readouterr())
    assert not any(PRIVATE.encode() in file.read_bytes() for file in files if file.is_file())


def test_a_waiting_visitor_sees_their_place_and_leaving_gives_it_up(layout, runner):
    with closing(Visitor(layout)) as first, closing(Visitor(layout)) as second:
        with held(runner._scheduler):
            ahead, behind = (each.watch("Judge the edit") for each in (first, second))
            next(_ for _ in ahead if "number 1 in the queue" in first.sees("judging-status"))
            next(_ for _ in behind if "number 2 in the queue" in second.sees("judging-status"))
            ahead.close()
            next(_ for _ in behind if "number 1 in the queue" in second.sees("judging-status"))
            behind.close()
            eventually(lambda: runner.jobs == 1)
        eventually(lambda: runner.jobs == 0)


def test_stopping_a_generation_leaves_another_visitors_alone(layout, runner):
    with closing(Visitor(layout)) as first, closing(Visitor(layout)) as second:
        with held(runner._scheduler):
            stopped, kept = (each.watch("Generate") for each in (first, second))
            next(_ for _ in stopped if "in the queue" in first.sees("generation-status"))
            next(_ for _ in kept if "in the queue" in second.sees("generation-status"))
            first.send("Stop")
            list(stopped)
        list(kept)
        assert first.sees("generations").count('class="continuation"') == 0
        assert second.sees("generations").count('class="continuation"') == 4
        assert "perplexity" in second.sees("cost")


def test_closed_pages_are_forgotten_and_one_that_returns_is_told(layout, blocks, monkeypatch):
    monkeypatch.setattr(crowd_blocks, "_CLOSED_PAGES_KEPT", 1)
    staying, *leaving = (Visitor(layout) for _ in range(4))
    for visitor in leaving:
        visitor.close()
    eventually(lambda: len(blocks.state_holder.session_data) == 2)
    for visitor in staying, leaving[0]:
        visitor.do("Clear")
    assert "Reload the page" not in staying.sees("link-notice")
    assert "Reload the page" in leaving[0].sees("link-notice")
    staying.close()


def controls(layout):
    """The labels of all that a visitor can fill in or press."""
    texts = [
        each.get("label") or each.get("value")
        for listener in layout.listeners
        for number in [*listener["inputs"], *(source for source, _ in listener["targets"])]
        if (each := layout.properties.get(number))
    ]
    return " ".join(text for text in texts if isinstance(text, str) and "<" not in text)


def test_a_public_page_has_nothing_that_names_a_model_a_folder_or_a_dataset(layout, server):
    public, private = controls(layout), controls(Layout(server.address))
    assert "Prompt 1" in public
    for word in "folder", "Hub dataset", "Revision", "Corpus", "Export", "Train", "Run the audit":
        assert word in private
        assert word not in public


def test_a_prompt_past_the_limit_is_refused_with_the_limit(layout):
    with closing(Visitor(layout)) as visitor:
        visitor.type_pair("x" * 200, "y")
        assert "limit is 128 tokens" in visitor.sees("token-check")
        visitor.do("Generate")
        assert "limit is 128" in visitor.sees("generation-notice")
