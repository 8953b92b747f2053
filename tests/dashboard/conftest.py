import pytest
from playwright.sync_api import expect

import fairlens
from fairlens.locate.reuse import keep_scores
from tests.serving import chromium, served

expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server_options():
    return []


@pytest.fixture(scope="module")
def server_environment():
    return {}


@pytest.fixture(scope="session")
def opening_scores(llama):
    """The tiny model's on the bundled pairs, which each of its servers would wait for."""
    return fairlens.score(llama, fairlens.load_pairs("builtin:en"), cache=False)


@pytest.fixture(scope="module")
def address(tmp_path_factory, server_options, server_environment, opening_scores):
    folder = tmp_path_factory.mktemp("server")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAIRLENS_CACHE_DIR", str(folder))
        keep_scores(opening_scores)
    with served(folder, "--device", "cpu", *server_options, **server_environment) as (address, _):
        yield address
    assert "Traceback" not in (folder / "server.log").read_text()


@pytest.fixture
def visit(browser, address):
    """Opens a page, which must raise no error, open no dialog and make no outside request."""
    contexts, faults = [], []

    def open_page():
        contexts.append(browser.new_context(viewport={"width": 1440, "height": 900}))
        page = contexts[-1].new_page()
        page.set_default_timeout(90_000)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda request: address in request.url or faults.append(request.url))
        page.goto(address)
        expect(page.locator("#header")).to_contain_text("CPU, float32")
        expect(page.locator("#scatter .point").first).to_be_attached()
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def page(visit):
    return visit()
