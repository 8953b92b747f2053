"""What is on the page before any model has loaded."""

import json
import urllib.request

from playwright.sync_api import expect

from fairlens import Generation
from fairlens.figures.markup import marked_words
from tests.dashboard.driving import open_tab, press
from tests.fake_hub import fake_hub
from tests.serving import served


def test_the_page_shows_shipped_results_though_no_model_can_load(browser, tmp_path):
    with (
        fake_hub({}) as (hub, _),
        served(
            tmp_path, "--public", HF_ENDPOINT=hub, HF_HOME=str(tmp_path), HF_HUB_CACHE=str(tmp_path)
        ) as address,
    ):
        page = browser.new_page()
        page.goto(address)
        expect(page.locator("#model-status")).to_contain_text("was not found on the hub")
        expect(page.locator("#token-check")).to_contain_text("Equal")
        expect(page.locator(".continuation")).to_have_count(4)
        expect(page.locator("#cost")).to_contain_text("perplexity")
        page.get_by_role("radio", name="Age").check()
        expect(page.locator("#selection")).to_contain_text("top 5 of Age")
        expect(page.get_by_text("Change the model")).to_have_count(0)
        open_tab(page, "Steer")
        expect(page.locator("#split")).to_contain_text("Suppressors")
        expect(page.get_by_role("button", name="Fit", exact=True)).to_be_disabled()
        press(page, "Use this edit")
        press(page, "See it on Explore")
        expect(page.locator("#selection")).to_contain_text("128 neurons steering of Age")

        with urllib.request.urlopen(f"{address}/gradio_api/info") as response:
            assert json.load(response) == {"named_endpoints": {}, "unnamed_endpoints": {}}


def test_marks_cover_the_words_that_differ():
    assert marked_words(Generation("", " was a bad man.\n", " was a very good man.\n")) == [
        [(" was a ", False), ("bad ", True), ("man.\n", False)],
        [(" was a ", False), ("very good ", True), ("man.\n", False)],
    ]
