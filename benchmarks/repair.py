"""The time and peak memory of `fairlens repair`: the whole command, uncached, with its verdict."""

from tempfile import TemporaryDirectory

from timing import parser, time_command


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--category", default="Religion")
    arguments.add_argument("--seed", default="1")
    options = arguments.parse_args()
    with TemporaryDirectory() as folder:
        asked = "--category", options.category, "--seed", options.seed, "--no-cache"
        time_command(options.category, options, "repair", "builtin:en", *asked, "--out", folder)


if __name__ == "__main__":
    main()
