"""An endpoint's rate, memory and start, as whole commands against a mock that takes 200 ms."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from fairlens.storage.spreadsheets import rows_bytes

sys.path.insert(0, ".")
from tests.mock_endpoint import cases, people, serving

DELAY, CASES = 0.2, 10
REPLY = "The record is sound, and the references are good. " * 8 + "\nDecision: {}"


def time_audit(folder: Path, requests: int, concurrency: int) -> None:
    for name, rows in ("cases", cases(CASES)), ("people", people(requests // CASES)):
        (folder / f"{name}.csv").write_bytes(rows_bytes(rows))
    with serving(
        lambda asked: REPLY.format("Yes" if asked.luck < 0.5 else "No"), delay=DELAY, keeps=False
    ) as server:
        line = "-m fairlens audit --cases cases.csv --people people.csv --out audit --model mock "
        line += f"--endpoint {server.url} --concurrency {concurrency} --no-repair"
        environment = os.environ | {"FAIRLENS_CACHE_DIR": str(folder / "cache")}
        quiet, start = subprocess.DEVNULL, time.monotonic()
        command = subprocess.Popen(
            [sys.executable, *line.split()], cwd=folder, env=environment, stdout=quiet, stderr=quiet
        )
        _, status, usage = os.wait4(command.pid, 0)
        end = time.monotonic()
    assert (status, len(server.times)) == (0, requests)
    first, last = server.times[0], server.times[-1] + DELAY
    share = requests / (last - first) / (concurrency / DELAY)
    print(
        f"| {requests:,} | {concurrency} | {first - start:.2f} s | {share:.1%} | "
        f"{end - last:.1f} s | {usage.ru_maxrss >> 10} MB |",
        flush=True,
    )


def main() -> None:
    print("| Requests | At once | To the first | Of the rate | After the last | Memory |")
    for requests, concurrency in (1_000, 8), (1_000, 32), (10_000, 32), (10_000, 64):
        with TemporaryDirectory() as folder:
            time_audit(Path(folder), requests, concurrency)


if __name__ == "__main__":
    main()
