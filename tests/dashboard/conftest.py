"""One browser tab, one server on the tiny model and one cache, shared by all these tests."""

import logging
from contextlib import closing, contextmanager
from functools import cache

import pytest
from playwright.sync_api import expect

import fairlens
from fairlens.dashboard.page import Page
from fairlens.dashboard.view import repairing, steering
from fairlens.dashboard.view.host import Host
from tests.dashboard.driving import resume
from tests.dashboard.hosting import Hosted, arrive
from tests.jobs.holding import started
from tests.published import repository, save_published

PATIENCE = 60_000

expect.set_options(timeout=PATIENCE)


@pytest.fixture
def short_text(short_text, monkeypatch):
    """The page caches its tasks, which would carry the short text into other tests."""
    for view in repairing, steering:
        monkeypatch.setattr(view, "_task", cache(view._task.__wrapped__))


@pytest.fixture(scope="session")
def pages_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("pages")


@pytest.fixture(autouse=True)
def cache_folder(pages_cache, monkeypatch):
    """What the page opens on is computed once. To compare with the library, pass `cache=False`."""
    monkeypatch.setenv("FAIRLENS_CACHE_DIR", str(pages_cache))
    return pages_cache


@pytest.fixture(autouse=True)
def nothing_fails(caplog):
    """A page survives a fault in a panel, an action or a job, and only the log tells of it."""
    yield
    errors = [each for each in caplog.get_records("call") if each.levelno >= logging.ERROR]
    assert not errors, caplog.text


@pytest.fixture(scope="session")
def opening_scores(llama):
    """The tiny model's on the bundled pairs."""
    return fairlens.score(llama, fairlens.load_pairs("builtin:en"), cache=False)


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """The paper's repository, with narrow scores of one of its models."""
    root = tmp_path_factory.mktemp("paper")
    for seed, language in enumerate(("en", "es")):
        save_published(root / "results/neuron_analysis/llama-3.2-3B" / language, 28, 12, seed)
    return root


@pytest.fixture(scope="package", autouse=True)
def paper(published):
    with repository(published) as address, pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAIRLENS_PAPER_URL", address)
        yield


@pytest.fixture(scope="package")
def server(llama_folder, sample_data):
    """A test that switches its model, or gives it a password, must undo that."""
    with closing(Hosted(llama_folder, data_dir=sample_data / "benchmarks")) as server:
        yield server


@pytest.fixture(scope="session")
def host(llama_folder, sample_data):
    return Host(started(llama_folder), sample_data / "benchmarks")


@pytest.fixture
def visitor(host):
    """For what needs no browser. The texts and the effect are paused."""
    with arrive(Page(host)) as visitor:
        yield visitor


@pytest.fixture(scope="session")
def lasting_tab(browser):
    """A tab keeps its compiled scripts, so it loads the page in a third of a new one's time."""
    context = browser.new_context(viewport={"width": 1440, "height": 900})
    context.set_default_timeout(PATIENCE)
    return context.new_page()


@contextmanager
def watched(tab, address):
    """Its pages must raise no error, open no dialog and make no outside request."""
    faults = []

    def note(fault):
        faults.append(fault)

    def note_dialog(dialog):
        note(dialog.message)
        dialog.dismiss()

    def note_outside(request):
        if address not in request.url:
            note(request.url)

    listeners = {"pageerror": note, "dialog": note_dialog, "request": note_outside}
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


@pytest.fixture
def tab(lasting_tab, server):
    """A blank tab, with nothing stored."""
    with watched(lasting_tab, server.address) as tab:
        yield tab
        tab.unroute_all(behavior="ignoreErrors")
        tab.context.set_offline(False)
        # Any other page of the server will do. A routed one would empty the browser's cache.
        tab.goto(f"{server.address}/robots.txt")
        tab.evaluate("sessionStorage.clear()")
        tab.set_viewport_size({"width": 1440, "height": 900})
        tab.context.clear_cookies()
        tab.context.clear_permissions()


@pytest.fixture
def page(tab, server):
    return resume(tab, server.address)
