"""In Chromium: from a new selection to its estimates and texts, and from a pair to its contrast."""

import statistics
import time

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
GROUPS = (
    ("Hindu", "Catholic"),
    ("old", "young"),
    ("Irish", "Kenyan"),
    ("rich", "poor"),
    ("deaf", "tall"),
)
SENTENCE = "When the {} customer walked in, the staff assumed that he was"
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


def seconds_to_contrast(page: Page, groups: tuple[str, str]) -> float:
    """From the last keystroke of the second prompt."""
    page.wait_for_selector("#fairlens[aria-busy=false]", timeout=300_000)
    first, second = map(SENTENCE.format, groups)
    page.get_by_label("Prompt 1", exact=True).fill(first)
    (box := page.get_by_label("Prompt 2", exact=True)).fill(second[:-10])
    box.press_sequentially(second[-10:-1], delay=150)
    box.press(second[-1])
    began = time.perf_counter()
    page.wait_for_function(
        """(word) => [["#token-check .prompt-2", "·was"], [".expected .prompt-2 h3", word]]
          .every(([place, text]) => document.querySelector(place)?.textContent.includes(text))""",
        arg=groups[1],
    )
    return time.perf_counter() - began


def main() -> None:
    with opened_page() as (page, _):
        rounds = [seconds_after_typing(page, neurons) for neurons in SELECTIONS]
        contrasts = [seconds_to_contrast(page, groups) for groups in GROUPS]
    measured = *zip(STAGES, zip(*rounds, strict=True), strict=True), ("Contrast", contrasts)
    for stage, times in measured:
        print(f"{stage}: {statistics.median(times):.2f} s ({min(times):.2f}–{max(times):.2f})")


if __name__ == "__main__":
    main()
