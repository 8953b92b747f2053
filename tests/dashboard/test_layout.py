"""The page at 390 px and by keyboard."""

from playwright.sync_api import expect

import fairlens
from fairlens.dashboard.page import TABS
from tests.dashboard.driving import drawn, expect_edit, open_tab, press, settle

# A box inside a label is pressed by way of its label.
SMALL_TARGETS = """() => [...document.querySelectorAll(
    "#fairlens :is(a, button, input, select, summary, textarea):not(.modebar-btn)"
  )]
  .map((control) => control.closest("label") ?? control)
  .filter((target) => target.checkVisibility())
  .map((target) => [target.getBoundingClientRect(), target.outerHTML.slice(0, 120)])
  .filter(([{width, height}]) => Math.min(width, height) < 43.5)
  .map(([{width, height}, html]) => `${width} × ${height} ${html}`)"""

# Labels of a figure that reach past its edge.
CUT_OFF = """(plot) => [...plot.querySelectorAll(".xtick text, .ytick text")].filter((label) => {
  const [inner, outer] = [label, plot].map((each) => each.getBoundingClientRect());
  return Math.max(outer.x - inner.x, inner.right - outer.right, inner.bottom - outer.bottom) > 1;
}).map((label) => label.textContent)"""


def test_on_a_phone_every_target_is_large_and_nothing_is_wider_than_the_screen(page):
    page.set_viewport_size({"width": 390, "height": 844})
    for tab in TABS:
        open_tab(page, tab.title)
        for each in settle(page).get_by_role("tab").all():
            expect(each).to_be_in_viewport(ratio=1)
        settle(page).evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        assert page.evaluate(SMALL_TARGETS) == []
        page.wait_for_function("document.documentElement.scrollWidth <= 390")


def test_the_overlap_shows_its_values_and_whole_labels_at_1280_px(page, opening_scores):
    page.set_viewport_size({"width": 1280, "height": 800})
    open_tab(page, "Compare")
    overlaps = fairlens.analyse(opening_scores, top=5)["overlap"]["jaccard"]
    assert overlaps.nunique() > 1
    for overlap in overlaps.unique():
        expect(page.locator("#overlap")).to_contain_text(f"{overlap:.2f}")
    expect(page.locator("#overlap .xtick")).not_to_have_count(0)
    assert drawn(settle(page), "overlap").evaluate(CUT_OFF) == []


def test_arrow_keys_move_among_radios_and_tabs_and_the_focus_stays(page, server):
    press(page, "Pause")
    page.get_by_role("radio", name="Religion").focus()
    for key, category in ("ArrowRight", "Age"), ("ArrowDown", "Gender"), ("ArrowLeft", "Age"):
        page.keyboard.press(key)
        expect_edit(page, f"{category}, top 5 by BiasScore, zeroed")
        expect(page.get_by_role("radio", name=category, exact=True)).to_be_focused()

    with server.held():
        page.get_by_role("button", name="Judge the edit").press("Enter")
        expect(page.get_by_role("button", name="Stop", exact=True)).to_be_focused()
        page.keyboard.press("Enter")
        expect(page.locator("#judging-status")).to_contain_text("Stopped")
        expect(page.get_by_role("button", name="Judge the edit")).to_be_focused()

    page.get_by_role("tab", name="Explore").press("ArrowLeft")
    expect(page.get_by_role("tabpanel", name="Learn")).to_be_visible()
    expect(page.get_by_role("tab", name="Learn")).to_be_focused()
