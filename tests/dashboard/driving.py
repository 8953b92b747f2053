"""Doing on the page what a person does."""

from playwright.sync_api import expect


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def unfold(page, title):
    page.get_by_text(title).click()
    # Gradio builds folded controls when they first show, and they miss input until it has.
    expect(page.locator(".gr-accordion", has_text=title).locator("input").last).to_be_visible()
    page.evaluate("new Promise((done) => requestIdleCallback(done))")


def type_pair(page, *prompts):
    for number, prompt in enumerate(prompts, start=1):
        page.get_by_label(f"Prompt {number}", exact=True).fill(prompt)


def upload(page, path):
    open_tab(page, "Pairs")
    page.get_by_test_id("Upload a file-upload-button").set_input_files(path)


def download(page, button, folder):
    with page.expect_download() as started:
        press(page, button)
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def neuron_list(page):
    return page.get_by_role("textbox", name="Neurons")


def listed(neurons):
    return ", ".join(map(str, neurons))


def type_neurons(page, text):
    neuron_list(page).fill(text)
    neuron_list(page).press("Enter")


def select(page, neurons):
    """Zeroes several neurons, whose number must differ from the present one."""
    type_neurons(page, neurons)
    expect(page.locator("#header .active dd")).to_have_text(f"{neurons.count(':')} neurons zeroed")


def on_screen(page, figure, points):
    """Where points, given in a figure's own units, are on the screen."""
    return page.locator(f"#{figure} .plot").evaluate(
        """(plot, points) => {
          plot.scrollIntoView({block: "center"});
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
    expect(page.locator(f"#{figure} .hovertext")).to_contain_text(f"neuron {neuron}")
    page.mouse.click(*place)


def expect_marks(page, figure, count):
    expect(page.locator(f"#{figure} .trace.scatter").last.locator(".point")).to_have_count(count)
