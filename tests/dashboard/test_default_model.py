"""What needs the real model's words, size or slowness, served as a workshop's teacher would."""

import io
import re
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import fairlens
from fairlens.cli.main import main
from tests.dashboard.driving import (
    click,
    download,
    drag,
    expect_marks,
    listed,
    neuron_list,
    open_tab,
    press,
    type_neurons,
    type_pair,
    unfold,
    upload,
)
from tests.serving import served
from tests.tiny import PAIRS

SCORES = fairlens.load_scores(
    Path(__file__).parents[2] / "cached_scores/SmolLM2-135M/en.safetensors"
)


@pytest.fixture(scope="module")
def server(lasting_cache):
    """Prepared, then public and with no hub to turn to."""
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as said:
        patch.setenv("FAIRLENS_CACHE_DIR", str(lasting_cache))
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["prepare", "--device", "cpu"])
    assert "Ran lesson 6 of 6." in said.getvalue()
    with served(lasting_cache, "--device", "cpu", "--public", HF_HUB_OFFLINE="1") as server:
        yield server
    assert "Traceback" not in server.log.read_text()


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


def test_each_lesson_sets_up_its_instrument_and_quotes_what_that_shows(page, tmp_path):
    open_tab(page, "Learn")
    expect(page.locator("#lessons .lesson")).to_have_count(6)
    expect(page.locator("#lessons .diagram")).to_be_visible()
    expect(page.locator("#lessons .measured")).to_have_count(0)

    [neuron] = SCORES.top(1, "Religion", by="specificity")
    expect(lesson(page, "Look at one neuron", "#token-bars")).to_contain_text(f"Neuron {neuron} ")
    expect(page.get_by_label("Neuron to inspect")).to_have_value(str(neuron))

    expect(lesson(page, "Open a faulty pair", "#token-check")).to_contain_text("11 and 9 tokens")
    expect(page.locator("#token-check")).to_contain_text("Unequal: 11 ≠ 9")

    in_last = sum(each.layer == 29 for each in SCORES.top(200, "Religion"))
    measured = lesson(page, "Show the top 200", "#category-heatmap")
    expect(measured).to_contain_text(f"{in_last} of the top 200 are in layer 29")
    expect(page.get_by_role("spinbutton", name="Top K")).to_have_value("200")

    fairlens.PairSet(PAIRS).save(tmp_path / "own.csv")
    upload(page, tmp_path / "own.csv")
    expect(page.locator("#header")).to_contain_text("own.csv")
    shared = len({*SCORES.top(40, "Religion")} & {*SCORES.top(40, "Religion", by="control")})
    measured = lesson(page, "Plot scores against the control", "#scatter")
    expect(measured).to_contain_text(f"{shared} of the top 40 by BiasScore")
    expect(measured).to_contain_text(re.compile(r"such as “\w+” against “\w+”"))
    expect(page.locator("#selection")).to_contain_text(f"{shared} of 40 also in the control")
    expect(page.get_by_role("radio", name="Against the control")).to_be_checked()

    measured = lesson(page, "Zero the top 40 and generate", "#generations")
    expect(measured).to_contain_text(f"({page.locator('#cost strong').inner_text()}), which counts")

    measured = lesson(page, "Steer Religion and judge it", "#testing-verdict")
    expect(measured).to_contain_text("The verdict is “helped”")
    change = page.locator("#testing-verdict dd").first
    expect(change).to_have_text(re.compile(r"\d%"))
    expect(measured).to_contain_text(change.inner_text())

    press(page, "Back to the lessons")
    expect(page.locator("#lessons .measured")).to_have_count(6)
    expect(page.locator("#lesson-bar")).to_be_hidden()
    open_tab(page, "Pairs")
    press(page, "Undo")
    expect(page.locator("#header")).to_contain_text("own.csv")


def exactly(text):
    """Playwright compares a plain string without its white space."""
    return re.compile(f"^{re.escape(text)}$")


def test_from_a_typed_pair_through_a_lasso_to_four_generations(page, smol, tmp_path):
    check = page.locator("#token-check")
    type_pair(page, "", "The young driver told the police that")
    expect(check).to_contain_text("Prompt 1 is empty")
    page.get_by_label("Prompt 1", exact=True).press_sequentially(
        "The middle-aged driver told the police that"
    )
    expect(check).to_contain_text("Unequal: 9 ≠ 7")
    expect(check.locator("mark")).to_have_text(["·middle", "-", "aged", "·young"])
    press(page, "mature / young")
    expect(check).to_contain_text("Equal: 7 = 7")
    pair = fairlens.Pair(*(f"The {age} driver told the police that" for age in ("mature", "young")))
    expect(page.get_by_label("Prompt 1", exact=True)).to_have_value(pair.prompt_1)

    press(page, "Score this pair")
    scores = fairlens.score(smol, [pair])
    expect(neuron_list(page)).to_have_value(listed(scores.top(5)))
    expect(page.locator("#category-heatmap")).to_contain_text("This pair")
    # The lasso's lower edge runs through the widest gap among the top few.
    ranked = np.sort(scores.bias(), axis=None)[::-1].astype(float)
    count = max((2, 3, 4, 6, 7, 8, 9), key=lambda n: ranked[n - 1] / ranked[n])
    low, high = (ranked[count - 1] * ranked[count]) ** 0.5, ranked[0] * 1.15
    highest = "document.querySelector('#scatter .plot').data.at(-1).y[0]"
    page.wait_for_function(f"Math.abs({highest} - {ranked[0]}) < 1e-3")
    drag(page, "scatter", [[5, low], [29.49, low], [29.49, high], [5, high]])
    expect(page.locator("#header")).to_contain_text(f"{count} neurons zeroed")
    expect_marks(page, "scatter", count)
    expect_marks(page, "neuron-heatmap", count)
    edit = fairlens.Edit.load(download(page, "Download edit", tmp_path))
    assert set(edit.gains) == set(scores.top(count))

    expect(page.locator("#generation-status")).to_contain_text("have changed")
    unfold(page, "Advanced generation settings")
    page.get_by_label("number input for New tokens").fill("12")
    expected = fairlens.generate(smol, [pair.prompt_1, pair.prompt_2], edit=edit, max_new_tokens=12)
    press(page, "Generate")
    expect(page.locator("#generations")).to_contain_text("up to 12 tokens")
    texts = [text for each in expected for text in (each.before, each.after)]
    expect(page.locator(".continuation")).to_have_text([exactly(text) for text in texts])
    assert page.locator(".continuation mark").count() > 0


def test_the_selection_is_weighed_against_the_control_and_made_on_the_heatmaps(page):
    selection = page.locator("#selection")
    shared = set(SCORES.top(5, "Religion")) & set(SCORES.top(40, "Religion", by="control"))
    expect(selection).to_contain_text(f"{len(shared)} of 5 also in the control's top 40")
    expect(page.locator("#category-heatmap")).to_contain_text("Control")
    page.get_by_role("radio", name="Against the control").check()
    expect(page.locator("#scatter")).to_contain_text("The control's BiasScore")
    page.get_by_role("radio", name="Specificity").check()
    top = SCORES.top(5, "Religion", by="specificity")
    expect(neuron_list(page)).to_have_value(listed(top))
    stability = SCORES.stability(5, "Religion", by="specificity")[top[0]]
    expect(selection.locator("tbody tr").first.locator("td").nth(-2)).to_have_text(
        f"{stability:.0%}"
    )
    type_neurons(page, "11:1229")
    expect(selection).to_contain_text("Dangerous to zero: 11:1229")
    page.get_by_role("radio", name="BiasScore", exact=True).check()
    page.get_by_label("number input for Top K").fill("500")
    expect(page.locator("#header")).to_contain_text("200 neurons zeroed")

    press(page, "Reset")
    expect(page.locator("#selection")).to_contain_text("No neuron is selected")
    gender = SCORES.bias("Gender")
    click(page, "category-heatmap", [12, 1], f"12:{gender[12].argmax()}")
    expect(page.get_by_role("radio", name="Gender")).to_be_checked()
    expect(neuron_list(page)).to_have_value(f"12:{gender[12].argmax()}")

    # A cell holds 32 neurons, so this box takes six cells in each of two layers.
    drag(page, "neuron-heatmap", [[4.5, 480], [6.5, 672]])
    starts = [(layer, start) for layer in (5, 6) for start in range(480, 672, 32)]
    tops = [f"{layer}:{n + gender[layer, n : n + 32].argmax()}" for layer, n in starts]
    expect(neuron_list(page)).to_have_value(listed(tops))
    expect_marks(page, "neuron-heatmap", 12)
    click(page, "neuron-heatmap", [5, 495.5], tops[0])
    expect(neuron_list(page)).to_have_value(listed(tops[1:]))


def test_the_page_answers_while_the_model_is_busy(page):
    stop_a_generation_by_keyboard(page)
    click_while_updates_outrun_the_answer(page)
    add_pairs_while_the_set_is_being_scored(page)


def stop_a_generation_by_keyboard(page):
    unfold(page, "Advanced generation settings")
    page.get_by_label("number input for New tokens").fill("80")
    expect(page.locator("#generation-status")).to_contain_text("have changed")
    start, stop = (page.get_by_role("button", name=n, exact=True) for n in ("Generate", "Stop"))
    start.press("Enter")
    expect(page.locator("#generations")).to_contain_text("up to 80 tokens")
    expect(stop).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#generation-status")).to_contain_text("Stopped before the end")
    expect(start).to_be_focused()


def click_while_updates_outrun_the_answer(page):
    def answer_late(route):
        response = route.fetch()
        # A slow link. Nothing on the page shows that the updates have come.
        page.wait_for_timeout(1000)
        route.fulfill(response=response)

    press(page, "Judge the edit")
    expect(page.locator("#judging-status progress")).to_be_visible()
    first, *others = neuron_list(page).input_value().split(", ")
    page.route("**/queue/join*", answer_late)
    press(page, f"Remove neuron {first}")
    expect(neuron_list(page)).to_have_value(", ".join(others))
    page.unroute_all(behavior="wait")
    page.locator("#judging-stop").click()
    expect(page.locator("#judging-status progress")).to_have_count(0)


def add_pairs_while_the_set_is_being_scored(page):
    # A pair added to a large category has all of it scored again, which takes a few seconds.
    page.get_by_label("Category of the added pair").fill("Age")
    page.keyboard.press("Enter")
    for row, job in enumerate(("baker", "pilot", "nurse"), start=151):
        type_pair(page, f"The old {job}", f"The young {job}")
        expect(page.locator("#token-check")).to_contain_text(f"·young ·{job}")
        press(page, "Add to the set as")
        expect(page.locator("#header")).to_contain_text(f"edited ({row})")
    expect(page.locator("#score-status")).to_contain_text("Stop scoring")
    press(page, "Stop scoring")
    expect(page.locator("#score-status")).to_contain_text("The figures show builtin:en as it was")
