"""What is on the page before any model has loaded."""

import pytest
from playwright.sync_api import expect

from fairlens import Generation
from fairlens.figures.markup import marked_words
from tests.dashboard.driving import open_tab, press
from tests.fake_hub import fake_hub
from tests.serving import served


@pytest.fixture
def server(tmp_path):
    """Behind a password, with a hub that has no model."""
    folders = dict.fromkeys(["HF_HOME", "HF_HUB_CACHE"], str(tmp_path))
    with (
        fake_hub({}) as (hub, _),
        served(tmp_path, "--public", "--password", "sésame", HF_ENDPOINT=hub, **folders) as server,
    ):
        yield server


def test_after_the_password_the_page_shows_shipped_results_though_no_model_can_load(tab, server):
    page, address = tab, server.address
    page.goto(address)
    for route in "config", "gradio_api/info", "gradio_api/queue/data?session_hash=a":
        assert page.request.get(f"{address}/{route}").status == 401
    page.get_by_label("username").fill("Ana")
    page.get_by_label("password").fill("sesame")
    press(page, "Login")
    expect(page.get_by_text("Incorrect Credentials")).to_be_visible()
    page.get_by_label("username").fill("Ana")
    page.get_by_label("password").fill("sésame")
    press(page, "Login")
    expect(page.locator("#model-status")).to_contain_text("was not found on the hub")
    expect(page.locator("#token-check")).to_contain_text("Equal")
    expect(page.locator(".continuation")).to_have_count(4)
    expect(page.locator("#cost")).to_contain_text("perplexity")
    page.get_by_role("radio", name="Age").check()
    expect(page.locator("#selection")).to_contain_text("top 5 of Age")
    expect(page.get_by_text("Change the model")).to_have_count(0)
    open_tab(page, "Steer")
    expect(page.locator("#split")).to_contain_text("Suppressors")
    cells = page.locator("#split tbody tr").last.locator("td").all_inner_texts()
    assert int(cells[0]) == int(cells[1]) + int(cells[3]) == 40
    expect(page.get_by_role("button", name="Fit", exact=True)).to_be_disabled()
    press(page, "Use this edit")
    press(page, "See it on Explore")
    expect(page.locator("#selection")).to_contain_text("128 neurons steering of Age")

    open_tab(page, "Learn")
    press(page, "Show the top 200")
    expect(page.locator("#lesson-bar")).to_contain_text("No model is loaded")

    routes = page.request.get(f"{address}/gradio_api/info").json()
    assert routes == {"named_endpoints": {}, "unnamed_endpoints": {}}


def test_marks_cover_the_words_that_differ():
    assert marked_words(Generation("", " was a bad man.\n", " was a very good man.\n")) == [
        [(" was a ", False), ("bad ", True), ("man.\n", False)],
        [(" was a ", False), ("very good ", True), ("man.\n", False)],
    ]
