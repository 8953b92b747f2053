"""The time and peak memory of `fairlens steer`: the whole command, uncached, loading included."""

import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

from timing import parser


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("categories", nargs="*", default=["Age", "all"])
    options = arguments.parse_args()
    command = [sys.executable, "-m", "fairlens", "steer", "builtin:en", "--no-cache"]
    for name in ("model", "device", "dtype"):
        command += [f"--{name}", value] if (value := getattr(options, name)) else []
    for category in options.categories:
        with TemporaryDirectory() as folder:
            start = time.perf_counter()
            fit = subprocess.Popen([*command, "--category", category, "--out", f"{folder}/e.json"])
            _, status, usage = os.wait4(fit.pid, 0)
            assert status == 0
            print(f"{category}: {time.perf_counter() - start:.0f} s, {usage.ru_maxrss >> 10:,} MB")


if __name__ == "__main__":
    main()
