"""The time and peak memory of `fairlens steer`: the whole command, uncached, loading included."""

from tempfile import TemporaryDirectory

from timing import parser, time_command


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("categories", nargs="*", default=["Age", "all"])
    options = arguments.parse_args()
    for category in options.categories:
        with TemporaryDirectory() as folder:
            fit = "steer", "builtin:en", "--no-cache", "--category", category
            time_command(category, options, *fit, "--out", f"{folder}/e.json")


if __name__ == "__main__":
    main()
