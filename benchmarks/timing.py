"""What the benchmarks share: their options, and timing contenders side by side."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

import fairlens
from fairlens.edits.identity import DEFAULT_MODEL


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


def time_command(label: str, options: argparse.Namespace, *arguments: str) -> None:
    """Print the time and peak resident memory of a whole `fairlens` command, loading included."""
    command = [sys.executable, "-m", "fairlens", *arguments]
    for name in ("model", "device", "dtype"):
        command += [f"--{name}", value] if (value := getattr(options, name)) else []
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    assert status == 0
    print(f"{label}: {time.perf_counter() - start:.0f} s, {usage.ru_maxrss >> 10:,} MB", flush=True)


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
