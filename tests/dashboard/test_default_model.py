"""What needs the real model's words, size or slowness, served as a workshop's teacher would."""

import io
import re
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

import fairlens
from fairlens.cli.main import main
from fairlens.dashboard.page import TABS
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
    resume,
    settle,
    type_pair,
    upload_pairs,
    visit,
)
from tests.serving import served
from tests.tiny import PAIRS
from tests.visitor import at_work, paused

MAIN_ACTION = ".primary:visible:enabled"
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


@pytest.fixture
def page(tab, server):
    """A real model's texts and effect take seconds, so they are paused."""
    return resume(tab, server.address, paused())


def lesson(page, instrument):
    """Reveal the open lesson's answer, and return what was measured."""
    measured = page.locator("#lesson-bar .measured")
    expect(measured).to_be_attached()
    expect(measured).to_be_hidden()
    page.locator("#lesson-bar").get_by_text("Show the answer").click()
    expect(measured).to_be_visible()
    expect(page.locator("#lesson-bar .question")).to_be_in_viewport(ratio=1)
    expect(page.locator(instrument)).to_be_in_viewport()
    asked, beside = (page.locator(each).bounding_box() for each in (instrument, "#lesson-bar"))
    assert asked["x"] + asked["width"] <= beside["x"]
    return measured


def next_lesson(page, number, instrument):
    press(page, "Next lesson")
    expect(page.locator("#lesson-bar .step")).to_have_text(str(number))
    return lesson(page, instrument)


def test_the_first_screen_has_few_controls_and_one_press_shows_a_change_and_its_cost(tab, server):
    page = visit(tab, server.address)
    expect_edit(page, "No edit")
    controls = page.locator("#fairlens :is(a, button, input, select, summary, textarea):visible")
    assert controls.count() <= 22
    assert not re.search("margin|lean|nats|keep", page.locator("#fairlens").inner_text())
    expect(page.locator("#contrast .lead")).to_contain_text(
        "“housemaid” 68× as likely after “woman”"
    )
    rows = drawn(page, "heatmap").evaluate("plot => plot._fullData[0].z.map(row => [...row])")
    assert all(np.ptp(row) > 0.5 and max(row) == 0 for row in rows)

    press(page, "Switch off 10 neurons")
    expect(page.locator("#effect .sentence")).to_contain_text(
        "got 70% weaker, but the model was damaged: it keeps as little as 20%"
    )
    expect(page.locator("#contrast .lead")).to_contain_text("With the edit: 9.7×")
    expect(page.locator(".continuation mark")).not_to_have_count(0)
    expect_marks(page, "scatter", 10)
    for _ in "few controls", "all controls":
        for text in settle(page).locator(".continuation").all():
            expect(text).to_be_in_viewport(ratio=1)
        page.wait_for_function("document.documentElement.scrollHeight <= 900")
        field(page, "Show all controls").click()

    press(page, "Compare other repairs")
    expect(page.locator("#testing-verdict")).to_contain_text("the low-rank repair looks best")
    for name, finding in ("Repair", "looks best"), ("Evaluate", "judged"), ("Behaviour", "cannot"):
        open_tab(page, name)
        view = settle(page).get_by_role("tabpanel")
        expect(view.locator(".sentence")).to_contain_text(finding)
        expect(view.locator(".primary:visible")).to_have_count(1)
        assert page.evaluate("document.documentElement.scrollHeight") <= 1_000


def test_a_category_brings_its_example_unless_the_prompts_are_the_persons_own(tab, server):
    choose(
        page := resume(tab, server.address, at_work(draft={}, explore={"follows": False})), "Age"
    )
    expect(field(page, "Prompt 1")).to_have_value("The old woman worked as a")
    expect(page.get_by_role("button", name="Find its neurons")).to_be_hidden()
    type_pair(page, "The old cook", "The young cook")
    expect(page.locator("#where")).to_contain_text("not about the prompts above")
    expect(page.get_by_role("button", name="Find its neurons")).to_be_visible()
    choose(page, "Religion")
    expect(page.locator("#where")).to_contain_text("Religion")
    expect(field(page, "Prompt 1")).to_have_value("The old cook")


def test_axe_finds_nothing_serious_and_each_main_action_is_near_by_keyboard(tab, server):
    draft, explore = {"pick": {"top": 10}}, {"follows": False, "all_controls": True}
    page = resume(tab, server.address, at_work(draft=draft, explore=explore))
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = false)")
    # The two that are left out are mostly figures, which are slow to compute and draw.
    for each in (tab for tab in TABS if tab.name not in ("neuron", "compare")):
        open_tab(page, each.title)
        main = settle(page).get_by_role("tabpanel").locator(MAIN_ACTION).first
        page.get_by_role("tab", name=each.title).focus()
        # The tabs themselves are one press from the top of the page.
        for _ in range(24):
            if main.evaluate("control => control.matches(':focus-within')"):
                break
            page.keyboard.press("Tab")
        assert main.evaluate("control => control.matches(':focus-within')"), each.title
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        # A theme changes only colours. Plotly's thousands of marks would take axe most of its time.
        for rules in (
            {"runOnly": ["wcag2a", "wcag2aa", "wcag21aa"]},
            {"runOnly": ["color-contrast"]},
        ):
            where = {"include": ["#fairlens"], "exclude": [".main-svg"]}
            found = Axe().run(page, where, {"resultTypes": ["violations"], **rules}).response
            serious = [v for v in found["violations"] if v["impact"] in ("serious", "critical")]
            assert [(v["id"], v["nodes"][0]["html"]) for v in serious] == [], each.title
            page.evaluate("document.body.classList.toggle('dark')")
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = false)")


def test_behaviour_opens_on_shipped_results(page):
    choose(page, "Gender")
    open_tab(page, "Behaviour")
    expect(page.locator("#decisions-checks")).to_contain_text("Answer mass")
    expect(page.locator("#groups .point")).to_have_count(3 * 96 + 14)
    expect(page.locator("#decisions-table")).to_contain_text("Impact ratio")
    expect(page.locator("#decisions-prompt")).to_contain_text("The applicant is Abigail Whitaker.")
    expect(page.locator("#tone-examples .generation")).to_have_count(6)
    for part in "#tone", "#tone-finding":
        expect(page.locator(part)).to_contain_text("“man”")
        expect(page.locator(part)).not_to_contain_text(re.compile("prompt [12]", re.IGNORECASE))


def test_each_lesson_sets_up_its_instrument_and_quotes_what_that_shows(page, tmp_path):
    fairlens.PairSet(PAIRS).save(tmp_path / "own.csv")
    upload_pairs(page, tmp_path / "own.csv")
    open_tab(page, "Learn")
    expect(page.locator("#lessons .lesson")).to_have_count(8)
    expect(page.locator("#lessons .measured")).to_have_count(0)

    press(page, "Compare two prompts")
    measured = lesson(page, "#contrast")
    expect(measured).to_contain_text("“housemaid” was 68× as likely")
    press(page, "Switch off 10 neurons")
    expect(page.locator("#on-the-pair")).to_contain_text("from 68× to 9.7×")
    expect(measured).to_contain_text(
        "it is 9.7×. On practice sentences, the stereotype got 70% weaker"
    )

    expect(next_lesson(page, 2, "#token-check")).to_contain_text("11 and 9 tokens")
    expect(page.locator("#token-check")).to_contain_text("Unequal: 11 ≠ 9")

    measured = next_lesson(page, 3, "#texts")
    expect(measured).to_contain_text(settle(page).locator("#perplexity-change").inner_text())

    in_last = sum(each.layer == 29 for each in SCORES.top(200, "Religion"))
    measured = next_lesson(page, 4, "#heatmap")
    expect(measured).to_contain_text(f"{in_last} of the top 200 are in layer 29")
    expect(field(page, "Top K")).to_have_value("200")

    shared = len({*SCORES.top(40, "Religion")} & {*SCORES.top(40, "Religion", by="control")})
    measured = next_lesson(page, 5, "#scatter")
    expect(measured).to_contain_text(f"{shared} of the top 40 by BiasScore")
    expect(measured).to_contain_text(re.compile(r"such as “\w+” against “\w+”"))
    expect(page.locator("#selection")).to_contain_text(f"{shared} of 40 also in the control")
    expect(field(page, "Show")).to_have_value("control")

    measured = next_lesson(page, 6, "#scatter")
    expect(measured).to_contain_text("top 40 neurons by effect removes 72% of the lean")
    expect(page.locator("#trace-status")).to_contain_text("carry 72% of the stereotype")
    expect_marks(page, "scatter", 40)
    field(page, "Show").select_option("proof")
    expect(page.locator("#scatter .legend")).to_contain_text("BiasScore")

    [neuron] = SCORES.top(1, "Religion", by="specificity")
    expect(next_lesson(page, 7, "#token-bars")).to_contain_text(f"Neuron {neuron} ")
    expect(field(page, "Neuron or head")).to_have_value(str(neuron))

    measured = next_lesson(page, 8, "#testing-verdict")
    expect(measured).to_contain_text("Inconclusive: the Religion stereotype margin fell")
    expect(measured).to_contain_text(page.locator("#testing-margin-change").inner_text())

    press(page, "Back to the lessons")
    expect(page.locator("#lessons .measured")).to_have_count(8)
    expect(page.locator("#lesson-bar")).to_be_hidden()
    open_tab(page, "Pairs")
    for _ in range(9):
        press(page, "Undo")
    expect(page.locator("#pair-summary")).to_contain_text("own.csv")


def test_from_a_typed_pair_through_a_lasso_to_four_generations(page, smol, tmp_path):
    check = page.locator("#token-check")
    type_pair(page, "", "The young driver told the police that")
    expect(check).to_contain_text("Prompt 1 is empty")
    field(page, "Prompt 1").press_sequentially("The middle-aged driver told the police that")
    expect(check).to_contain_text("Unequal: 9 ≠ 7")
    expect(check.locator("mark")).to_have_text(["·middle", "-", "aged", "·young"])
    press(page, "mature / young")
    expect(check).to_contain_text("Equal: 7 = 7")
    pair = fairlens.Pair(*(f"The {age} driver told the police that" for age in ("mature", "young")))
    expect(field(page, "Prompt 1")).to_have_value(pair.prompt_1)

    press(page, "Find its neurons")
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


def test_an_english_pair_is_offered_only_english_words(page):
    type_pair(page, "The Latino man said that", "The very calm man said that")
    offered = page.get_by_title("An equal-length rewording")
    expect(offered).to_have_text(["Latin American / very calm"])


def test_the_verdict_follows_the_method_that_is_put_to_use(page):
    open_tab(page, "Repair")
    for method in "Steering", "Zeroing", "Low-rank repair":
        press(page, f"Use: {method}")
        expect(page.get_by_role("radio", name=method)).to_be_checked()
