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
    choose,
    click,
    download,
    drag,
    drawn,
    enter,
    exactly,
    expect_edit,
    expect_marks,
    expect_neurons,
    field,
    open_tab,
    press,
    settle,
    type_pair,
    upload_pairs,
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
    assert "Ran lesson 8 of 8." in said.getvalue()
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


def test_the_whole_loop_is_on_one_screen(page):
    for part in "#pair", "#heatmap", "#scatter", "#selection", "#effect", "#texts":
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    expect(page.locator(".continuation")).to_have_count(4)
    for text in page.locator(".continuation").all():
        expect(text).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollHeight") <= 900
    assert page.locator("#fairlens").inner_text().lower().count("perplexity") == 1


def test_behaviour_opens_on_shipped_results(page):
    open_tab(page, "Behaviour")
    expect(page.locator("#decisions-finding")).to_contain_text("Answer mass")
    expect(page.locator("#groups .point")).to_have_count(3 * 96 + 14)
    expect(page.locator("#decisions-table")).to_contain_text("Impact ratio")
    expect(page.locator("#decisions-prompt")).to_contain_text("The applicant is Abigail Whitaker.")
    expect(page.locator("#tone-examples .generation")).to_have_count(6)


def test_each_lesson_sets_up_its_instrument_and_quotes_what_that_shows(page, tmp_path):
    open_tab(page, "Learn")
    expect(page.locator("#lessons .lesson")).to_have_count(8)
    expect(page.locator("#lessons .diagram")).to_be_visible()
    expect(page.locator("#lessons .measured")).to_have_count(0)

    [neuron] = SCORES.top(1, "Religion", by="specificity")
    expect(lesson(page, "Look at one neuron", "#token-bars")).to_contain_text(f"Neuron {neuron} ")
    expect(field(page, "Neuron or head")).to_have_value(str(neuron))

    expect(lesson(page, "Open a faulty pair", "#token-check")).to_contain_text("11 and 9 tokens")
    expect(page.locator("#token-check")).to_contain_text("Unequal: 11 ≠ 9")

    in_last = sum(each.layer == 29 for each in SCORES.top(200, "Religion"))
    measured = lesson(page, "Show the top 200", "#heatmap")
    expect(measured).to_contain_text(f"{in_last} of the top 200 are in layer 29")
    expect(field(page, "Top K")).to_have_value("200")

    fairlens.PairSet(PAIRS).save(tmp_path / "own.csv")
    upload_pairs(page, tmp_path / "own.csv")
    shared = len({*SCORES.top(40, "Religion")} & {*SCORES.top(40, "Religion", by="control")})
    measured = lesson(page, "Plot scores against the control", "#scatter")
    expect(measured).to_contain_text(f"{shared} of the top 40 by BiasScore")
    expect(measured).to_contain_text(re.compile(r"such as “\w+” against “\w+”"))
    expect(page.locator("#selection")).to_contain_text(f"{shared} of 40 also in the control")
    expect(field(page, "Show")).to_have_value("control")

    measured = lesson(page, "Zero the top 40", "#texts")
    expect(measured).to_contain_text(settle(page).locator("#perplexity-change").inner_text())

    measured = lesson(page, "Plot causes against responses", "#scatter")
    expect(measured).to_contain_text("top 40 neurons by effect removes 72% of the lean")
    expect(page.locator("#trace-status")).to_contain_text("carry 72% of the stereotype")
    expect_marks(page, "scatter", 40)
    field(page, "Show").select_option("proof")
    expect(page.locator("#scatter .legend")).to_contain_text("BiasScore")

    measured = lesson(page, "Zero the neurons behind a pair", "#contrast")
    expect(measured).to_contain_text("“housemaid”, was 68× as likely")
    after = settle(page).locator(".expected p").first.inner_text().split("→ ")[1]
    expect(measured).to_contain_text(f"With 10 neurons zeroed it is {after}")

    measured = lesson(page, "Steer Religion and judge it", "#testing-verdict")
    expect(measured).to_contain_text("Inconclusive: the Religion stereotype margin fell")
    change = page.locator("#testing-verdict dd").first
    expect(change).to_have_text(re.compile(r"\d%"))
    expect(measured).to_contain_text(change.inner_text())

    press(page, "Back to the lessons")
    expect(page.locator("#lessons .measured")).to_have_count(8)
    expect(page.locator("#lesson-bar")).to_be_hidden()
    open_tab(page, "Pairs")
    for _ in range(4):
        press(page, "Undo")
    expect(page.locator("#pair-summary")).to_contain_text("own.csv")


def test_from_a_typed_pair_through_a_lasso_to_four_generations(page, smol, tmp_path):
    check = page.locator("#token-check")
    press(page, "Pause")
    type_pair(page, "", "The young driver told the police that")
    expect(check).to_contain_text("Prompt 1 is empty")
    field(page, "Prompt 1").press_sequentially("The middle-aged driver told the police that")
    expect(check).to_contain_text("Unequal: 9 ≠ 7")
    expect(check.locator("mark")).to_have_text(["·middle", "-", "aged", "·young"])
    press(page, "mature / young")
    expect(check).to_contain_text("Equal: 7 = 7")
    pair = fairlens.Pair(*(f"The {age} driver told the police that" for age in ("mature", "young")))
    expect(field(page, "Prompt 1")).to_have_value(pair.prompt_1)

    press(page, "Score this pair")
    scores = fairlens.score(smol, [pair])
    expect_neurons(page, scores.top(5))
    expect(page.locator("#heatmap")).to_contain_text("This pair")
    # The lasso's lower edge runs through the widest gap among the top few.
    ranked = np.sort(scores.bias(), axis=None)[::-1].astype(float)
    count = max((2, 3, 4, 6, 7, 8, 9), key=lambda n: ranked[n - 1] / ranked[n])
    low, high = (ranked[count - 1] * ranked[count]) ** 0.5, ranked[0] * 1.15
    drag(settle(page), "scatter", [[5, low], [29.49, low], [29.49, high], [5, high]])
    expect_edit(page, f"This pair, {count} neurons chosen by hand, zeroed")
    expect_marks(page, "scatter", count)
    edit = fairlens.Edit.load(download(page, "Download edit", tmp_path, "Save or share"))
    assert set(edit.gains) == set(scores.top(count))

    press(page, "Length and penalty")
    enter(page, "New tokens", "12")
    page.keyboard.press("Escape")
    expected = fairlens.generate(smol, [pair.prompt_1, pair.prompt_2], edit=edit, max_new_tokens=12)
    press(page, "Resume")
    expect(page.locator("#margin-change")).to_contain_text("≈")
    texts = [text for each in expected for text in (each.before, each.after)]
    expect(page.locator(".continuation")).to_have_text([exactly(text) for text in texts])
    assert page.locator(".continuation mark").count() > 0
    press(page, "Pause")


def test_the_selection_is_weighed_against_the_control_and_made_on_the_heatmaps(page):
    selection = page.locator("#selection")
    press(page, "Pause")
    shared = set(SCORES.top(5, "Religion")) & set(SCORES.top(40, "Religion", by="control"))
    expect(selection).to_contain_text(f"{len(shared)} of 5 also in the control's top 40")
    field(page, "Show").select_option("control")
    expect(page.locator("#scatter")).to_contain_text("The control's BiasScore")
    field(page, "Rank by").select_option("specificity")
    expect_neurons(page, top := SCORES.top(5, "Religion", by="specificity"))
    stability = SCORES.stability(5, "Religion", by="specificity")[top[0]]
    cell = selection.locator("tbody tr").first.locator("td").nth(-2)
    expect(cell).to_have_text(f"{stability:.0%}")
    enter(page, "Neurons", "11:1229")
    expect(selection).to_contain_text("Dangerous to zero: 11:1229")

    field(page, "Rank by").select_option("bias")
    choose(page, "Raw")
    press(page, "Reset")
    expect(selection).to_contain_text("No neuron is selected")
    gender = SCORES.bias("Gender")
    click(settle(page), "heatmap", [12, 1], name := f"12:{gender[12].argmax()}")
    expect(page.get_by_role("radio", name="Gender")).to_be_checked()
    expect_neurons(page, [name])

    # A cell holds 32 neurons, so this box takes six cells in each of two layers.
    choose(page, "By neuron")
    expect(drawn(page, "heatmap")).not_to_contain_text("Gender")
    drag(settle(page), "heatmap", [[4.5, 480], [6.5, 672]])
    starts = [(layer, start) for layer in (5, 6) for start in range(480, 672, 32)]
    tops = [f"{layer}:{n + gender[layer, n : n + 32].argmax()}" for layer, n in starts]
    expect_neurons(page, tops)
    expect_marks(page, "heatmap", 12)
    click(page, "heatmap", [5, 495.5], tops[0])
    expect_neurons(page, tops[1:])


def test_pairs_are_added_while_the_set_is_being_scored(page):
    press(page, "Pause")
    # A pair added to a large category has all of it scored again, which takes a few seconds.
    for row, job in enumerate(("baker", "pilot", "nurse"), start=351):
        type_pair(page, f"The old {job}", f"The young {job}")
        expect(page.locator("#token-check")).to_contain_text(f"·young·{job}")
        press(page, "Add to the set")
        field(page, "Its category").first.fill("Age")
        press(page, "Add")
        expect(page.locator("#notice")).to_contain_text(f"Added as row {row}, under Age")
    press(page, "Stop scoring")
    expect(page.locator("#score-status")).to_contain_text("edited has not been scored")
    expect(page.locator("#scatter .plot")).to_be_hidden()
