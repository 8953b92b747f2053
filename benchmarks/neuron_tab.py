"""From a click on a neuron until the whole Neuron tab is drawn, in Chromium."""

import statistics
import time

from browsing import opened_page
from playwright.sync_api import Page, expect

DRAWN = """(neuron) => document.querySelector("#ranks")?.innerText.includes(`Neuron ${neuron} `)
  && ["#token-bars", "#difference-bars", "#next-tokens"].every(
    (figure) => document.querySelector(`${figure}:not(.absent) .point`)?.checkVisibility()
  )"""
CATEGORIES = "Religion", "Age", "Gender", "Appearance", "Race"


def seconds_to_inspect(page: Page, category: str, row: int, settles: bool) -> float:
    page.get_by_role("tab", name="Explore").click()
    page.get_by_role("radio", name=category).check()
    expect(page.locator("#edit-name")).to_contain_text(category)
    page.wait_for_timeout(1_500)
    if settles:
        page.wait_for_selector("#fairlens[aria-busy=false]", timeout=300_000)
    link = page.locator("#selection [data-action=inspect]").nth(row)
    _, neuron = link.inner_text().split(":")
    link.hover()
    start = time.perf_counter()
    link.click()
    page.wait_for_function(DRAWN, arg=neuron, polling=50)
    return time.perf_counter() - start


def main() -> None:
    for state in "finished", "at work", "paused":
        with opened_page() as (page, _):
            if state == "paused":
                page.get_by_role("button", name="Pause").click()
            rounds = [
                [seconds_to_inspect(page, name, row, state == "finished") for row in range(3)]
                for name in CATEGORIES
            ]
        first, later = [each[0] for each in rounds], [t for each in rounds for t in each[1:]]
        for label, times in ("a category's first neuron", first), ("later neurons", later):
            spread = f"{statistics.median(times):.2f} s ({min(times):.2f}–{max(times):.2f})"
            print(f"With Explore {state}, {label}: {spread}", flush=True)


if __name__ == "__main__":
    main()
