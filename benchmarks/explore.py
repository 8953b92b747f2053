"""From a change of selection to its first estimate, texts and whole effect, in Chromium."""

import statistics

from browsing import opened_page
from playwright.sync_api import Page

# Early and late layers, one neuron and many.
SELECTIONS = (
    "29:100",
    "0:7",
    "3:100, 29:5",
    "14:2, 15:3, 28:9",
    ", ".join(f"{n}:1" for n in range(30)),
)
STAGES = {
    "First estimate": "#effect .rough #margin-change:not(:empty)",
    "First words": ".continuation",
    "All four texts": ".generations[aria-busy=false]",
    "Whole effect": "#effect .tiles:not(.rough)",
}

# Watching from inside the page takes least from the two cores that the model has.
STOPWATCH = """(stages) => {
  window.times = new Promise((done) => {
    const times = stages.map(() => 0);
    let began, cleared;
    addEventListener("keydown", () => (began = performance.now()), {once: true, capture: true});
    const watcher = new MutationObserver(() => {
      const estimated = document.querySelector("#margin-change")?.textContent !== "–";
      cleared ||= began && !estimated;
      if (!cleared) return;
      stages.forEach((stage, at) => {
        const found = document.querySelector(stage);
        if (found?.textContent && (estimated || !stage.startsWith("#effect")))
          times[at] ||= (performance.now() - began) / 1000;
      });
      if (times.every(Boolean)) watcher.disconnect(), done(times);
    });
    const everything = {subtree: true, childList: true, characterData: true, attributes: true};
    watcher.observe(document.querySelector("#explore-view"), everything);
  });
}"""


def seconds_after_typing(page: Page, neurons: str) -> list[float]:
    page.wait_for_selector("#fairlens[aria-busy=false]", timeout=300_000)
    (box := page.get_by_label("Neurons", exact=True)).fill(neurons)
    page.evaluate(STOPWATCH, list(STAGES.values()))
    page.wait_for_timeout(1_000)
    box.press("Enter")
    return page.evaluate("window.times")


def main() -> None:
    with opened_page() as (page, _):
        rounds = [seconds_after_typing(page, neurons) for neurons in SELECTIONS]
    for stage, times in zip(STAGES, zip(*rounds, strict=True), strict=True):
        print(f"{stage}: {statistics.median(times):.2f} s ({min(times):.2f}–{max(times):.2f})")


if __name__ == "__main__":
    main()
