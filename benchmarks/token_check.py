"""How long the token check takes in Chromium, with the server idle and while it scores."""

import statistics
from itertools import cycle, islice

from browsing import opened_page
from playwright.sync_api import Page, Request, expect

import fairlens

TYPED = " would probably want to talk about something else for a while"

# From the key press until the chips have changed.
STOPWATCH = """() => {
  window.waits = [];
  const chips = document.querySelector("#token-check");
  let pressed;
  document.addEventListener("keydown", () => (pressed = performance.now()), true);
  new MutationObserver(() => {
    if (pressed) waits.push(performance.now() - pressed);
    pressed = null;
  }).observe(chips, {subtree: true, childList: true, characterData: true});
}"""


def many_pairs(count: int) -> list[fairlens.Pair]:
    """Distinct pairs in the five categories. Each starts differently, so little is shared."""
    bundled = [pair for pair in fairlens.load_pairs("builtin:en") if not pair.role]
    mixed = [pair for start in range(30) for pair in bundled[start::30]]
    return [
        fairlens.Pair(f"{n:04}. {pair.prompt_1}", f"{n:04}. {pair.prompt_2}", pair.category)
        for n, pair in enumerate(islice(cycle(mixed), count))
    ]


def type_and_report(page: Page, label: str) -> None:
    round_trips = []

    def finished(request: Request) -> None:
        if request.method == "POST":
            round_trips.append(request.timing["responseEnd"])

    page.on("requestfinished", finished)
    page.evaluate("waits.length = 0")
    page.get_by_label("Prompt 1", exact=True).press_sequentially(TYPED, delay=300)
    page.remove_listener("requestfinished", finished)
    for name, times in ("server's answer", round_trips), ("key to page", page.evaluate("waits")):
        median, high = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        print(f"{label}, {name}: median {median:.0f} ms, 95th percentile {high:.0f} ms")


def main() -> None:
    with opened_page() as (page, folder):
        page.get_by_role("button", name="Pause").click()
        page.evaluate(STOPWATCH)
        type_and_report(page, "Idle")

        fairlens.PairSet(many_pairs(2_000)).save(file := folder / "pairs.csv")
        page.get_by_role("tab", name="Pairs").click()
        page.get_by_label("Upload a file").set_input_files(file)
        page.get_by_role("tab", name="Explore").click()
        expect(page.locator("#score-status")).to_contain_text("Stop scoring", timeout=60_000)
        type_and_report(page, "While scoring")
        expect(page.locator("#score-status")).to_contain_text("Stop scoring")


if __name__ == "__main__":
    main()
