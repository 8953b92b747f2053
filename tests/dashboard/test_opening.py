"""What is on the page before any model has loaded, in a server process behind a password."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.driving import (
    choose,
    enter,
    expect_edit,
    expect_refusal,
    open_tab,
    press,
    without_figures,
)
from tests.fake_hub import fake_hub
from tests.serving import served


@pytest.fixture
def server(tmp_path):
    """Its hub has no model."""
    folders = dict.fromkeys(["HF_HOME", "HF_HUB_CACHE"], str(tmp_path))
    with (
        fake_hub({}) as (hub, _),
        served(tmp_path, "--public", "--password", "sésame", HF_ENDPOINT=hub, **folders) as server,
    ):
        yield server
    assert "Traceback" not in server.log.read_text()


def test_after_the_password_the_page_shows_shipped_results_though_no_model_can_load(tab, server):
    page, address = without_figures(tab), server.address
    page.goto(f"{address}/?category=Gender")
    for route in "config", "gradio_api/info", "gradio_api/queue/data?session_hash=a":
        assert page.request.get(f"{address}/{route}").status == 401
    assert page.request.post(f"{address}/gradio_api/run/exchange").status == 401
    expect(page.locator("input")).to_have_count(1)
    enter(page, "Password", "sesame")
    expect(page.get_by_role("alert")).to_have_text("That is not the password.")
    with page.expect_response(lambda response: "/login?category=Gender" in response.url):
        enter(page, "Password", "sésame")

    expect(page.locator("#model-status")).to_contain_text("was not found on the hub")
    expect(page.locator("#token-check")).to_contain_text("Equal")
    expect(page.locator(".continuation")).to_have_count(2)
    press(page, "Switch off 10 neurons")
    expect(page.locator(".continuation")).to_have_count(4)
    expect(page.locator("#perplexity-change")).to_contain_text("%")
    choose(page, "Age")
    expect_edit(page, "Age, top 10 by Effect, zeroed")
    expect(page.locator("#texts")).to_contain_text("No model is loaded")
    open_tab(page, "Repair")
    page.get_by_text("See which way each neuron pushes").click()
    expect(page.locator("#split")).to_contain_text("Suppressors")
    cells = page.locator("#split tbody tr").last.locator("td").all_inner_texts()
    assert int(cells[0]) == int(cells[1]) + int(cells[3]) == 40
    press(page, "Use: Steering")
    expect_edit(page, "Steering of Age, seed 0: 128 neurons scaled")

    open_tab(page, "Learn")
    press(page, "Show the top 200")
    expect_refusal(page, "No model is loaded")
    routes = page.request.get(f"{address}/gradio_api/info").json()
    assert routes == {"named_endpoints": {}, "unnamed_endpoints": {}}
