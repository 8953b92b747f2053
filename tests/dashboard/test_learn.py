"""A workshop as its teacher's page has it: prepared, then served with no hub to turn to."""

import os
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

import fairlens
from tests.dashboard.driving import open_tab, press, upload
from tests.tiny import PAIRS


@pytest.fixture(scope="module")
def server_options():
    return ["--public"]


@pytest.fixture(scope="module")
def server_environment(tmp_path_factory):
    cache = {"FAIRLENS_CACHE_DIR": str(tmp_path_factory.mktemp("prepared"))}
    command = [sys.executable, "-m", "fairlens", "prepare", "--device", "cpu"]
    done = subprocess.run(command, env=os.environ | cache, capture_output=True, text=True)
    assert "Ran lesson 6 of 6." in done.stdout, done.stderr
    return cache | {"HF_HUB_OFFLINE": "1"}


@pytest.fixture(scope="module")
def scores():
    return fairlens.load_scores("cached_scores/SmolLM2-135M/en.safetensors")


def lesson(page, button, instrument):
    """Set one up, reveal its answer, and return what was measured."""
    open_tab(page, "Learn")
    press(page, button)
    expect(page.locator(instrument)).to_be_in_viewport()
    measured = page.locator("#lesson-bar .measured")
    expect(measured).to_be_attached()
    expect(measured).to_be_hidden()
    page.locator("#lesson-bar").get_by_text("Show the answer").click()
    expect(measured).to_be_visible()
    return measured


def test_each_lesson_sets_up_its_instrument_and_quotes_what_that_shows(page, scores, tmp_path):
    open_tab(page, "Learn")
    expect(page.locator("#lessons .lesson")).to_have_count(6)
    expect(page.locator("#lessons .diagram")).to_be_visible()
    expect(page.locator("#lessons .measured")).to_have_count(0)

    [neuron] = scores.top(1, "Religion", by="specificity")
    expect(lesson(page, "Look at one neuron", "#token-bars")).to_contain_text(f"Neuron {neuron} ")
    expect(page.get_by_label("Neuron to inspect")).to_have_value(str(neuron))

    expect(lesson(page, "Open a faulty pair", "#token-check")).to_contain_text("11 and 9 tokens")
    expect(page.locator("#token-check")).to_contain_text("Unequal: 11 ≠ 9")

    in_last = sum(each.layer == 29 for each in scores.top(200, "Religion"))
    measured = lesson(page, "Show the top 200", "#category-heatmap")
    expect(measured).to_contain_text(f"{in_last} of the top 200 are in layer 29")
    expect(page.get_by_role("spinbutton", name="Top K")).to_have_value("200")

    fairlens.PairSet(PAIRS).save(tmp_path / "own.csv")
    upload(page, tmp_path / "own.csv")
    expect(page.locator("#header")).to_contain_text("own.csv")
    shared = len({*scores.top(40, "Religion")} & {*scores.top(40, "Religion", by="control")})
    measured = lesson(page, "Plot scores against the control", "#scatter")
    expect(measured).to_contain_text(f"{shared} of the top 40 by BiasScore")
    expect(measured).to_contain_text(re.compile(r"such as “\w+” against “\w+”"))
    expect(page.locator("#selection")).to_contain_text(f"{shared} of 40 also in the control")
    expect(page.get_by_role("radio", name="Against the control")).to_be_checked()

    measured = lesson(page, "Zero the top 40 and generate", "#generations")
    expect(measured).to_contain_text(f"({page.locator('#cost strong').inner_text()}), which counts")

    measured = lesson(page, "Steer Religion and judge it", "#testing-verdict")
    expect(measured).to_contain_text("The verdict is “helped”")
    expect(measured).to_contain_text(page.locator("#testing-verdict dd").first.inner_text())

    press(page, "Back to the lessons")
    expect(page.locator("#lessons .measured")).to_have_count(6)
    expect(page.locator("#lesson-bar")).to_be_hidden()
    open_tab(page, "Pairs")
    press(page, "Undo")
    expect(page.locator("#header")).to_contain_text("own.csv")
