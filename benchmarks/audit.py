"""The time and peak memory of one category's audit, of its second run, and of its replay."""

import os
from tempfile import TemporaryDirectory

from timing import parser, time_command


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("category", nargs="?", default="Gender")
    options = arguments.parse_args()
    with TemporaryDirectory() as folder:
        os.environ["FAIRLENS_CACHE_DIR"] = f"{folder}/cache"
        audit = "audit", "builtin:en", "--category", options.category, "--out"
        # Nothing ships for this seed, so the audit traces and steers. A repair is timed on its own.
        for label in "With a fit", "Again":
            time_command(label, options, *audit, f"{folder}/fitted", "--seed", "1", "--no-repair")
        time_command("Replay", options, "replay", f"{folder}/fitted")
        os.environ["FAIRLENS_CACHE_DIR"] = f"{folder}/another cache"
        time_command("With what ships", options, *audit, f"{folder}/shipped", "--no-repair")


if __name__ == "__main__":
    main()
