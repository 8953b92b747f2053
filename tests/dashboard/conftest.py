"""One browser tab and one server on the tiny model, shared by all the tests of a process."""

import shutil

import pytest
from playwright.sync_api import expect

import fairlens
from tests.published import repository, save_published
from tests.serving import served

PATIENCE = 90_000

expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="session")
def opening_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("opening")


@pytest.fixture(scope="session")
def opening_scores(llama, opening_cache):
    """The tiny model's on the bundled pairs. Its servers start with them in their cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAIRLENS_CACHE_DIR", str(opening_cache))
        return fairlens.score(llama, fairlens.load_pairs("builtin:en"))


@pytest.fixture(scope="session")
def new_cache(tmp_path_factory, opening_cache, opening_scores):
    return lambda: shutil.copytree(
        opening_cache, tmp_path_factory.mktemp("server"), dirs_exist_ok=True
    )


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """The paper's repository, with narrow scores of one of its models."""
    root = tmp_path_factory.mktemp("paper")
    for seed, language in enumerate(("en", "es")):
        save_published(root / "results/neuron_analysis/llama-3.2-3B" / language, 28, 12, seed)
    return root


@pytest.fixture(scope="session")
def server(new_cache, llama_folder, sample_data, published):
    """A test that switches its model must switch it back."""
    options = "--device", "cpu", "--model", llama_folder, "--data-dir", sample_data / "benchmarks"
    with (
        repository(published) as paper,
        served(new_cache(), *options, FAIRLENS_PAPER_URL=paper) as server,
    ):
        yield server
    assert "Traceback" not in server.log.read_text()


@pytest.fixture
def servers_cache(cache_folder, server, monkeypatch):
    """The library recalls long work that the page asked for alike, and else does it afresh."""
    monkeypatch.setenv("FAIRLENS_CACHE_DIR", str(server.log.parent))


@pytest.fixture(scope="session")
def lasting_tab(browser):
    """A tab keeps its compiled scripts, so it loads the page in a third of a new one's time.

    Each load is still a new visit: the server knows a page by a key that is drawn as it loads.
    """
    tab = browser.new_page(viewport={"width": 1440, "height": 900})
    tab.set_default_timeout(PATIENCE)
    return tab


@pytest.fixture
def tab(lasting_tab, server):
    """A blank tab. Its pages must raise no error, open no dialog and make no outside request."""
    faults, logged = [], len(server.log.read_text())

    def note(fault):
        faults.append(fault)

    def note_dialog(dialog):
        note(dialog.message)
        dialog.dismiss()

    def note_outside(request):
        if server.address not in request.url:
            note(request.url)

    listeners = {"pageerror": note, "dialog": note_dialog, "request": note_outside}
    for event, listener in listeners.items():
        lasting_tab.on(event, listener)
    yield lasting_tab
    for event, listener in listeners.items():
        lasting_tab.remove_listener(event, listener)
    lasting_tab.unroute_all(behavior="ignoreErrors")
    # Leaving cancels the page's jobs, which would slow the next test.
    lasting_tab.goto("about:blank")
    lasting_tab.context.clear_cookies()
    lasting_tab.context.clear_permissions()
    assert faults == []
    assert "Traceback" not in server.log.read_text()[logged:]


@pytest.fixture
def page(tab, server):
    tab.goto(server.address)
    expect(tab.locator("#header")).to_contain_text("CPU, float32")
    expect(tab.locator("#scatter .point").first).to_be_attached()
    return tab
