"""A room of visitors on one public server on loopback, who start at once or `--over` some seconds.

Each checks a pair of their own, scores it, selects another number of its top neurons, and waits
for the four texts and the first estimate. Every round has new visitors, pairs and arrival times.
"""

import argparse
import math
import os
import random
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar

import psutil
from matrix_rate import matrix_rate, operations_in
from timing import load, model_flags, parser

import fairlens
from fairlens.edits.edit import NO_EDIT
from fairlens.edits.neurons import parse_neurons
from fairlens.engine.continuations import DEFAULT_NEW_TOKENS
from fairlens.evaluation.effect import practice
from fairlens.operations.effect import EffectRequest
from fairlens.operations.operation import perform

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.logits import step_logits
from tests.serving import served
from tests.visitor import Visitor, at_work, over_http

Result = TypeVar("Result")

_KEY_SECONDS, _SAMPLE_SECONDS = 0.2, 0.5


class Seen(NamedTuple):
    check_seconds: float
    first_words: float
    neurons: str
    texts: list[str]
    estimate: list[str]


def pairs_of(round_: int, count: int) -> list[fairlens.Pair]:
    """No two share a prompt, which would let them share a row of the batch."""
    pairs = [pair for pair in fairlens.load_pairs("builtin:en") if pair.role != "control"]
    random.Random(round_).shuffle(pairs)
    chosen, used = [], set()
    for pair in pairs:
        if used.isdisjoint(prompts := (pair.prompt_1, pair.prompt_2)):
            used.update(prompts)
            chosen.append(fairlens.Pair(*(f"Case {round_}. {prompt}" for prompt in prompts)))
    assert len(chosen) >= count
    return chosen[:count]


def arrive(address: str, ranking: str = "bias") -> Visitor:
    visitor = Visitor(over_http(address), at_work(follows=False))
    visitor.eagerness = 1
    visitor.do("rank", ranking)
    return visitor


def visit(
    visitor: Visitor, pair: fairlens.Pair, top: int, delay: float = 0, *, whole: bool = False
) -> Seen:
    """They leave once they have the texts and an estimate, which may have to be the `whole` one."""
    time.sleep(delay)
    began = time.perf_counter()
    seconds = visitor.type_pair(pair.prompt_1, pair.prompt_2)
    visitor.do("score-pair")
    visitor.do("top", str(top))
    visitor.set("explore.follows", True)
    visitor.wait(lambda: visitor.continuations and all(visitor.continuations), patience=600)
    first_words = time.perf_counter() - began
    visitor.wait(lambda: 'aria-busy="false"' in visitor.panels["texts"], patience=600)
    visitor.wait(lambda: estimate_of(visitor) and not (whole and visitor.busy), patience=900)
    visitor.set("explore.follows", False)
    neurons = visitor.value("neurons")
    assert len(parse_neurons(neurons)) == top
    assert pair.prompt_2 in visitor.sees("texts")
    return Seen(seconds, first_words, neurons, visitor.continuations, estimate_of(visitor))


def estimate_of(visitor: Visitor) -> list[str]:
    """The estimate on show, and "rough" if it is the first one."""
    found = re.findall(r'id="margin-change"[^>]*>([^<]*%)<', panel := visitor.panels["effect"])
    return found and found + re.findall(r'class="tiles[^"]*(rough)', panel)


def run_round(
    address: str, round_: int, options: argparse.Namespace, at_once: int
) -> tuple[float, list[Seen], list[float]]:
    """The time, what each saw, and the waits of one more visitor who types throughout.

    The first round has no typist, since it is the one that is also served one by one.
    """
    count, chance = options.visitors, random.Random(options.seed + round_)
    typist, *visitors = (arrive(address, options.ranking) for _ in range(count + 1))
    pairs = pairs_of(options.seed + round_, count)
    waits: list[float] = []
    began = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        stay = partial(pool.submit, visit, whole=options.whole)
        visits = [
            stay(visitor, pair, top, chance.uniform(0, options.over))
            for top, (visitor, pair) in enumerate(zip(visitors, pairs, strict=True), 1)
        ]
        while not all(each.done() for each in visits):
            if round_ > 1:
                waits.append(typist.type_pair(f"An old man of {len(waits)}", "A young man of 20"))
            time.sleep(_KEY_SECONDS)
    seconds = time.perf_counter() - began
    for visitor in typist, *visitors:
        visitor.close()
    return seconds, [each.result() for each in visits], waits


@contextmanager
def warm_server(options: argparse.Namespace) -> Iterator[tuple[str, psutil.Process]]:
    chosen = model_flags(options)
    with TemporaryDirectory() as folder, served(Path(folder), "--public", *chosen) as server:
        visit(arrive(server.address), fairlens.Pair("The old man said", "The young man said"), 5)
        yield server.address, psutil.Process(server.pid)
        assert "Traceback" not in (log := Path(folder, "server.log").read_text()), log


def with_peak(process: psutil.Process, work: Callable[[], Result]) -> tuple[Result, int]:
    """The work's result, and the most resident memory that the process was seen with meanwhile."""
    peak = 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        while wait([running], _SAMPLE_SECONDS).not_done:
            peak = max(peak, process.memory_info().rss)
    return running.result(), peak


def compare_logits(options: argparse.Namespace, seen: list[Seen]) -> None:
    """The page shows no logits, so the first round's batch is run again here, and each alone."""
    model = load(options)
    orders = [
        [
            (prompt, edit)
            for prompt in (pair.prompt_1, pair.prompt_2)
            for edit in (NO_EDIT, fairlens.Edit.zero(parse_neurons(each.neurons)))
        ]
        for pair, each in zip(pairs_of(options.seed + 1, len(seen)), seen, strict=True)
    ]
    rows = [row for order in orders for row in order]
    together = step_logits(model, rows, DEFAULT_NEW_TOKENS)
    alone = (row for order in orders for row in step_logits(model, order, DEFAULT_NEW_TOKENS))
    gap, parted = 0.0, 0
    for steps in zip(together, alone, strict=True):
        for one, other in zip(*steps, strict=False):
            gap = max(gap, float((one - other).abs().max()))
            if one.argmax() != other.argmax():
                parted += 1
                break
    print(
        f"logits, together and alone: within {gap:.2g}; {parted} of {len(rows)} rows part at a tie"
    )


def print_least_time(options: argparse.Namespace, seen: list[Seen]) -> None:
    """What the first round's projections alone would take, if they ran at the matrix rate."""
    model, probes = replace(load(options), is_served=True), fairlens.load_probes("builtin:en")

    def work() -> None:
        for pair, each in zip(pairs_of(options.seed + 1, len(seen)), seen, strict=True):
            edit = fairlens.Edit.zero(parse_neurons(each.neurons))
            fairlens.score(model, fairlens.PairSet([pair]))
            tokens = DEFAULT_NEW_TOKENS if options.whole else 1
            prompts = pair.prompt_1, pair.prompt_2
            fairlens.generate(model, prompts, edit=edit, max_new_tokens=tokens)
            if options.whole:
                perform(model, EffectRequest(edit, practice(probes, None, ())))

    with TemporaryDirectory() as folder:
        os.environ["FAIRLENS_CACHE_DIR"] = folder
        seconds = operations_in(model, work) / matrix_rate(model)
    goal = "whole estimates" if options.whole else "first words"
    print(f"The projections up to all {goal}: {seconds:.1f} s at the matrix rate")


def percentiles(seconds: list[float]) -> str:
    median, high = statistics.median(seconds), statistics.quantiles(seconds, n=20)[-1]
    return (
        f"median {median * 1000:.0f} ms, 95th percentile {high * 1000:.0f} ms, n = {len(seconds)}"
    )


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--visitors", type=int, default=30)
    arguments.add_argument("--over", type=float, default=0, help="Seconds in which they arrive.")
    arguments.add_argument("--seed", type=int, default=0, help="Other pairs and arrival times.")
    arguments.add_argument("--ranking", default="bias", help="With effect, each pair is traced.")
    arguments.add_argument("--whole", action="store_true", help="They stay for the whole estimate.")
    arguments.add_argument("--alone", action="store_true", help="Also serve them one by one.")
    arguments.set_defaults(rounds=3)
    options = arguments.parse_args()
    rounds, firsts, typed = [], [], []
    with warm_server(options) as (address, process):
        for round_ in range(1, options.rounds + 1):
            work = partial(run_round, address, round_, options, options.visitors)
            (seconds, seen, waits), peak = with_peak(process, work)
            rounds.append((seconds, seen))
            firsts += (each.check_seconds for each in seen)
            typed += waits
            words = sorted(each.first_words for each in seen)
            most = words[math.ceil(0.95 * len(words)) - 1]
            print(
                f"round {round_}: {seconds:.1f} s, {peak >> 20:,} MB at the peak and "
                f"{process.memory_info().rss >> 20:,} after, first "
                f"words after {statistics.median(words):.1f} s, and for 95% within {most:.1f} s",
                flush=True,
            )
    print(f"The visitors' token checks: {percentiles(firsts)}")
    if typed:
        print(f"A typist's token checks: {percentiles(typed)}", flush=True)
    if not options.over and options.ranking == "bias":
        print_least_time(options, rounds[0][1])
    if not options.alone:
        return

    with warm_server(options) as (address, _):
        one_by_one, alone, _ = run_round(address, 1, options, 1)
    seconds, together = rounds[0]
    print(
        f"round 1, one by one: {one_by_one:.1f} s, of which at once took {seconds / one_by_one:.0%}"
    )
    for part in Seen._fields[2:]:
        both = [[getattr(each, part) for each in two] for two in zip(together, alone, strict=True)]
        unequal = [(one, other) for one, other in both if one != other]
        print(f"{part}: {len(unequal)} of {len(alone)} differ from the visitor's alone", *unequal)
    compare_logits(options, together)


if __name__ == "__main__":
    main()
