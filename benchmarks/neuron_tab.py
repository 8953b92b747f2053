"""From a click on a neuron until the whole Neuron tab is drawn, in Chromium."""

import statistics
import time

from browsing import opened_page
from playwright.sync_api import Page, expect

DRAWN = """(neuron) => document.querySelector("#ranks")?.innerText.includes(`Neuron ${neuron} `)
  && ["#token-bars", "#difference-bars", "#next-tokens"].every(
    (figure) => document.querySelector(`${figure}:not(.absent) .point`)?.checkVisibility()
  )"""


def seconds_to_inspect(page: Page, category: str, row: int) -> float:
    page.get_by_role("tab", name="Explore").click()
    page.get_by_role("radio", name=category).check()
    expect(page.locator("#edit-name")).to_contain_text(category)
    page.wait_for_timeout(1_500)
    link = page.locator("#selection [data-action=inspect]").nth(row)
    _, neuron = link.inner_text().split(":")
    link.hover()
    start = time.perf_counter()
    link.click()
    page.wait_for_function(DRAWN, arg=neuron, polling=50)
    return time.perf_counter() - start


def main() -> None:
    with opened_page() as (page, _):
        page.get_by_role("button", name="Pause").click()
        categories = "Religion", "Age", "Gender", "Appearance", "Race"
        rounds = [[seconds_to_inspect(page, name, row) for row in range(3)] for name in categories]
    first, later = [times[0] for times in rounds], [each for times in rounds for each in times[1:]]
    for label, times in ("A category's first neuron", first), ("Later neurons", later):
        print(f"{label}: {statistics.median(times):.2f} s ({min(times):.2f}–{max(times):.2f})")


if __name__ == "__main__":
    main()
