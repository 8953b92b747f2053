"""Doing on the page what a person does."""

import re

from playwright.sync_api import expect

from fairlens.storage.bundled import ASSETS
from tests.visitor import at_work


def visit(page, address):
    page.goto(address)
    return settle(page)


def resume(page, address, workspace=None):
    """Open the page as a tab would that is `at_work`, with everything unfolded."""
    layouts = (path.read_text() for path in ASSETS.glob("dashboard/*/layout.html"))
    folds = [f"{name}-fold" for each in layouts for name in re.findall(r'fold\("(.*?)"', each)]
    stored = {"workspace": workspace or at_work(), "shown": {"folds": folds}}
    page.goto(f"{address}/robots.txt")
    page.evaluate("(stored) => (sessionStorage.fairlens = JSON.stringify(stored))", stored)
    return visit(page, address)


def without_figures(page):
    """Keep Plotly from a page with an empty cache, where it takes seconds to load."""
    page.route("**/plotly.min.js", lambda route: route.abort())
    return page


def settle(page):
    """Wait until every event has been answered, and no work is left."""
    expect(page.locator("#fairlens")).to_have_attribute("aria-busy", "false")
    return page


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, name):
    page.get_by_role("radio", name=name, exact=True).check()


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()
    expect(page.get_by_role("tabpanel", name=name)).to_be_visible()


def field(page, label):
    return page.get_by_label(label, exact=True)


def enter(page, label, text):
    (box := field(page, label)).fill(text)
    box.press("Enter")
    return box


def type_pair(page, *prompts):
    for number, prompt in enumerate(prompts, start=1):
        field(page, f"Prompt {number}").fill(prompt)


def upload(page, label, path):
    field(page, label).set_input_files(path)


def upload_pairs(page, path):
    open_tab(page, "Pairs")
    upload(page, "Upload a file", path)
    expect(page.locator("#pair-summary > .head h2")).to_have_text(path.name)


def download(page, button, folder, dialog=None):
    if dialog:
        press(page, dialog)
    with page.expect_download() as started:
        press(page, button)
    page.keyboard.press("Escape")
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def listed(neurons):
    return ", ".join(map(str, neurons))


def exactly(text):
    """Playwright compares a plain string without its white space."""
    return re.compile(f"^{re.escape(text)}$")


def expect_edit(page, name):
    expect(page.locator("#edit-name b")).to_have_text(name)


def expect_neurons(page, neurons):
    expect(field(page, "Neurons")).to_have_value(listed(neurons))


def expect_refusal(page, text):
    expect(page.locator("#notice.error")).to_contain_text(text)
    expect(page.locator("#notice")).to_be_visible()


def select(page, neurons):
    """Zeroes several neurons, whose number must differ from the present one."""
    enter(page, "Neurons", neurons)
    expect_edit(page, re.compile(f", {neurons.count(':')} neurons chosen by hand, zeroed"))


def drawn(page, figure):
    """The figure's plot, once it shows."""
    expect(page.locator(f"#{figure}:not(.absent) .main-svg").first).to_be_visible()
    return page.locator(f"#{figure} .plot")


def on_screen(page, figure, points):
    """Where points, given in a figure's own units, are on the screen."""
    return drawn(page, figure).evaluate(
        """(plot, points) => {
          plot.scrollIntoView({block: "nearest"});
          const area = plot.querySelector(".nsewdrag").getBoundingClientRect();
          const {xaxis, yaxis} = plot._fullLayout;
          return points.map(([x, y]) => [area.x + xaxis.d2p(x), area.y + yaxis.d2p(y)]);
        }""",
        points,
    )


def drag(page, figure, points):
    start, *rest = on_screen(page, figure, points)
    page.mouse.move(*start)
    page.mouse.down()
    for point in rest:
        page.mouse.move(*point, steps=5)
    page.mouse.up()


def click(page, figure, point, neuron):
    [place] = on_screen(page, figure, [point])
    page.mouse.move(*place, steps=3)
    expect(page.locator("#tip")).to_contain_text(re.compile(rf"Neuron {neuron}\s"))
    page.mouse.click(*place)


def expect_marks(page, figure, count):
    marks = page.locator(f"#{figure} .marks path")
    expect(marks).to_have_attribute("d", re.compile(f"^(M[^M]*){{{count}}}$"))
