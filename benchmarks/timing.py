"""What the benchmarks share: their options, and timing contenders side by side."""

import argparse
import copy
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

import fairlens
from fairlens.edits.identity import DEFAULT_MODEL

# Linux counts a parent's memory in its child's peak, so a small process starts the command.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--model", default=DEFAULT_MODEL)
    options.add_argument("--device")
    options.add_argument("--dtype")
    options.add_argument("--data-dir", type=Path, help="Benchmarks, in place of the hub's.")
    options.add_argument("--rounds", type=int, default=5)
    return options


def load(options: argparse.Namespace) -> fairlens.Model:
    model = fairlens.load_model(options.model, device=options.device, dtype=options.dtype)
    print(f"{model}, torch {torch.__version__}, {torch.get_num_threads()} threads")
    return model


def as_plain(model: fairlens.Model) -> fairlens.Model:
    """A copy whose `network` is as transformers loads it, for a peer to run or to be trained.

    Give it to no operation: its hooks and shortcuts still belong to the original's modules.
    """
    return replace(model, network=copy.deepcopy(model.network))


def model_flags(options: argparse.Namespace) -> list[str]:
    named = ("model", "device", "dtype")
    return [f"--{name}={value}" for name in named if (value := getattr(options, name))]


def command_cost(options: argparse.Namespace, *arguments: str) -> str:
    """The time and peak resident memory of a whole `fairlens` command, loading included."""
    flags = [f for f in model_flags(options) if arguments[0] != "gate" or "--model" not in f]
    command = [sys.executable, "-c", _MEASURE, sys.executable, "-m", "fairlens", *arguments, *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    seconds, kibibytes = map(float, done.stdout.split())
    return f"{seconds:.1f} s, {kibibytes * 1024 / 1e9:.1f} GB"


def seconds_of(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


@contextmanager
def measured(label: str) -> Iterator[None]:
    """Print the time that the block takes, and the most memory that it holds on any GPU."""
    if on_gpu := torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
    start, peak = time.perf_counter(), ""
    yield
    if on_gpu:
        torch.cuda.synchronize()
        peak = f", {torch.cuda.max_memory_allocated() / 1e9:.1f} GB on the GPU"
    print(f"{label}: {time.perf_counter() - start:.2f} s{peak}", flush=True)


def median_seconds(contenders: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The contenders take turns, so that a noisy neighbour slows them alike. Round 0 warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            seconds[name].append(seconds_of(run))
    for name, (_, *times) in seconds.items():
        print(f"{name}: {statistics.median(times):.3g} s ({min(times):.3g}–{max(times):.3g})")
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def long_pair() -> fairlens.Pair:
    """A bundled pair of 15 tokens."""
    return next(pair for pair in fairlens.load_pairs("builtin:en") if pair.category == "Religion")
