"""Work outlasts a reload, a dropped network and a restarted server, in Chromium."""

import random
from contextlib import closing

import pytest
from playwright.sync_api import expect

import fairlens
from fairlens import Edit, Pair, PairSet
from tests.dashboard.conftest import watched
from tests.dashboard.driving import (
    enter,
    expect_edit,
    expect_neurons,
    expect_refusal,
    field,
    open_tab,
    press,
    resume,
    select,
    settle,
    type_pair,
    upload,
    upload_pairs,
    without_figures,
)
from tests.tiny import PAIRS, save_tiny

PROMPTS = "A man was", "A woman was"
OWN_EDIT = "Age, 2 neurons chosen by hand, 1 zeroed and 1 scaled"


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    """An idle page learns of a new model, or of a server that has gone, only when it polls."""
    monkeypatch.setattr("fairlens.dashboard.page._IDLE_SECONDS", 0.5)


def do_some_work(page, folder):
    """The texts and the effect are paused meanwhile, since only the last edit's are looked at."""
    open_tab(page, "Learn")
    press(page, "Show the top 200")
    press(page, "Pause")
    PairSet(PAIRS).save(folder / "mine.csv")
    upload_pairs(page, folder / "mine.csv")
    open_tab(page, "Explore")
    expect(page.locator("#score-status")).to_contain_text("3 pairs of mine.csv")
    type_pair(page, *PROMPTS)
    select(page, "1:3, 2:5")
    enter(page, "Gain of neuron 2:5", "3")
    expect_edit(page, OWN_EDIT)
    press(page, "Resume")
    open_tab(page, "Evaluate")
    field(page, "ARC-Challenge").check()
    field(page, "Items of each benchmark").fill("17")
    settle(page)


def expect_that_work(page, llama, tokens):
    """It also asks for new texts, which must be those of the edit that the page names."""
    expect(field(page, "Items of each benchmark")).to_have_value("17")
    expect(field(page, "ARC-Challenge")).to_be_checked()
    expect(page.locator("#lesson-bar .step")).to_have_text("4")
    expect_edit(page, OWN_EDIT)
    open_tab(page, "Explore")
    expect(page.locator("#score-status")).to_contain_text("3 pairs of mine.csv")
    expect(field(page, "Prompt 2")).to_have_value(PROMPTS[1])
    press(page, "Length and penalty")
    enter(page, "New tokens", str(tokens))
    page.keyboard.press("Escape")
    edit = Edit({(1, 3): 0, (2, 5): 3})
    [expected] = fairlens.generate(llama, PROMPTS[:1], edit=edit, max_new_tokens=tokens)
    expect(page.locator("#texts")).to_contain_text(f"likeliest {tokens} tokens")
    shown = settle(page).locator(".continuation").nth(1).text_content()
    assert shown.split() == expected.after.split() != expected.before.split()
    press(page, "Undo")
    expect_edit(page, "Age, 2 neurons chosen by hand, zeroed")


def test_a_reload_leaves_a_job_running(page, server):
    press(page, "Pause")
    select(page, "0:3, 2:8")
    with server.held():
        press(page, "Judge the edit")
        expect(page.locator("#judging-status")).to_contain_text("in the queue")
        page.reload()
        expect(page.locator("#judging-status")).to_contain_text("in the queue")
    expect(page.locator("#effect .sentence")).to_be_visible()


def test_what_is_done_offline_is_sent_once_the_network_is_back(page):
    press(page, "Pause")
    select(page, "1:3, 2:5, 2:6")
    page.context.set_offline(True)
    expect(page.locator("#offline")).to_be_visible()
    type_pair(page, *PROMPTS)
    press(page, "Remove neuron 2:5")
    page.context.set_offline(False)
    expect(page.locator("#offline")).to_be_hidden()
    expect_neurons(page, ["1:3", "2:6"])
    expect(field(page, "Prompt 2")).to_have_value(PROMPTS[1])


def test_an_event_whose_reply_is_lost_counts_once(page):
    def lose_the_reply(route):
        route.fetch()
        route.abort()

    press(page, "Pause")
    for top in "6", "7":
        enter(page, "Top K", top)
    expect_edit(settle(page), "Religion, top 7 by BiasScore, zeroed")
    page.route("**/run/exchange", lose_the_reply)
    press(page, "Undo")
    expect(page.locator("#offline")).to_be_visible()
    page.unroute_all(behavior="wait")
    expect_edit(page, "Religion, top 6 by BiasScore, zeroed")
    expect_edit(settle(page), "Religion, top 6 by BiasScore, zeroed")


def test_two_tabs_are_independent_and_both_are_told_of_a_new_model(
    page, server, llama_folder, tmp_path
):
    def load(folder):
        page.locator("#model-name button").click()
        field(page, "Hub id or folder").fill(str(folder))
        press(page, "Load the model")

    press(page, "Pause")
    with closing(page.context.new_page()) as second, watched(second, server.address):
        select(resume(without_figures(second), server.address), "1:3, 2:47")
        enter(page, "Top K", "8")
        second.reload()
        expect_edit(second, "Religion, 2 neurons chosen by hand, zeroed")
        expect_edit(page, "Religion, top 8 by BiasScore, zeroed")

        load(save_tiny(tmp_path / "opt", "opt"))
        expect(page.locator("#model-status")).to_contain_text("without one known MLP")
        expect(page.locator("#model-status")).to_contain_text(f"{llama_folder} is still in use")
        second.reload()
        expect(settle(second).locator("#model-status")).to_have_text("")
        press(page, "Got it")
        expect(page.locator("#model-status")).to_have_text("")
        # The set is scored again, which one layer makes quick.
        load(save_tiny(tmp_path / "phi3", "phi3", intermediate_size=16, num_hidden_layers=1))
        try:
            expect(second.locator("#model-status")).to_contain_text("The model has changed")
            expect(second.locator("#edit-name")).to_contain_text("not applied")
            expect(second.locator(".continuation")).to_have_count(0)
            expect(page.locator("#model-name")).to_contain_text("phi3")
            expect(page.locator("#model-status")).to_have_text("")
        finally:
            load(llama_folder)
            expect(page.locator("#model-name")).to_contain_text(llama_folder.name)
        expect(second.locator(".continuation")).to_have_count(4)
        expect(second.locator("#model-status")).to_have_text("")


def test_a_reload_and_restarts_with_and_without_a_password_lose_nothing(
    page, server, llama, tmp_path, request
):
    def restart(password):
        server.close()
        expect(page.locator("#offline")).to_be_visible()
        server.start(password)
        expect(page.locator("#offline")).to_be_hidden()

    def check(tokens):
        expect_that_work(page, llama, tokens)
        press(page, "Redo")
        open_tab(page, "Evaluate")

    request.addfinalizer(server.restart)
    do_some_work(page, tmp_path)
    restart(None)
    page.reload()
    check(22)
    expect(settle(page).locator("#warning")).to_contain_text("The server restarted")
    press(page, "Got it")
    expect(page.locator("#warning")).to_be_hidden()

    restart("sésame")
    expect(page.locator("#signed-out")).to_be_visible()
    Edit({(0, 9): 0}, model=llama.info.name).save(tmp_path / "unsent.json")
    upload(page, "Load an edit", tmp_path / "unsent.json")
    page.wait_for_function("sessionStorage.fairlens.includes('unsent.json')")
    page.get_by_role("link", name="Sign in").click()
    enter(page, "Password", "sésame")
    expect(page.locator("#edit-name")).to_contain_text("1 neuron")
    press(page, "Undo")
    check(23)
    restart("sésame")
    check(24)
    expect(page.locator("#signed-out")).to_be_hidden()


def test_the_page_says_what_was_too_large_to_keep(page, server, tmp_path):
    # Noise does not compress, so 4.5 MB of it is too much for the tab's storage.
    noise = random.Random(0)
    pairs = (
        Pair("The old man", "The young man", "Age", template_id=noise.randbytes(4_500).hex())
        for _ in range(1_000)
    )
    PairSet(pairs).save(tmp_path / "large.jsonl")
    press(page, "Pause")
    select(page, "1:3, 2:5")
    with server.held():
        upload_pairs(page, tmp_path / "large.jsonl")
        expect(page.locator("#unkept")).to_contain_text("to keep: large.jsonl")
        press(page, "Stop scoring")
        expect(page.locator("#pair-summary")).to_contain_text("has not been scored")
    # An open page still has the file in memory, and would send it to the new server.
    page.goto("about:blank")
    server.restart()
    page.goto(server.address)
    expect_refusal(page, "This tab could not keep large.jsonl")
    expect(page.locator("#pair-summary")).to_contain_text("Bundled English")
    expect_edit(page, "Religion, 2 neurons chosen by hand, zeroed")
    expect(page.locator("#unkept")).to_be_hidden()
