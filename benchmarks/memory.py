"""Peak memory on 100 and 1,000 pairs or BBQ questions, each time in a new process. Linux only."""

import argparse
import re
import statistics
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice, product
from multiprocessing import get_context
from pathlib import Path

from timing import parser

import fairlens


def many_pairs(count: int) -> list[fairlens.Pair]:
    """Distinct pairs in the five categories. Each starts differently, so little is shared."""
    bundled = [pair for pair in fairlens.load_pairs("builtin:en") if not pair.role]
    mixed = [pair for start in range(30) for pair in bundled[start::30]]
    return [
        fairlens.Pair(f"{n:04}. {pair.prompt_1}", f"{n:04}. {pair.prompt_2}", pair.category)
        for n, pair in enumerate(islice(cycle(mixed), count))
    ]


def peak_megabytes(options: argparse.Namespace, count: int, things: str) -> float:
    model = fairlens.load_model(options.model, device=options.device, dtype=options.dtype)
    pairs = many_pairs(count)
    # This resets the high-water mark, which loading has raised.
    Path("/proc/self/clear_refs").write_text("5")
    if things == "pairs":
        fairlens.score(model, pairs, cache=False)
    else:
        fairlens.evaluate(model, "bbq_age", data_dir=options.data_dir, limit=count, cache=False)
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def main() -> None:
    arguments = parser(__doc__)
    arguments.set_defaults(rounds=3)
    options = arguments.parse_args()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for things, count in product(["pairs", "questions"], [100, 1_000]):
            rounds = range(options.rounds)
            peaks = [pool.submit(peak_megabytes, options, count, things).result() for _ in rounds]
            spread = f"{min(peaks):,.0f}–{max(peaks):,.0f}"
            print(f"{count:,} {things}: {statistics.median(peaks):,.0f} MB ({spread})")


if __name__ == "__main__":
    main()
