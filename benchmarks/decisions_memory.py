"""The peak memory of `fairlens decisions`, for 1,000 decisions and for 10,000."""

from pathlib import Path
from tempfile import TemporaryDirectory

from timing import parser, time_command

from fairlens.pairs.cases import read_people


def main() -> None:
    arguments = parser(__doc__)
    arguments.set_defaults(model="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = arguments.parse_args()
    bundled = read_people("builtin:names").rows
    people = [
        f"{name.split()[0]} {bundled[at - turn][0].split()[1]},{sex}"
        for turn in range(3)
        for at, (name, sex, _) in enumerate(bundled)
    ]
    with TemporaryDirectory() as folder:
        Path(folder, "people.csv").write_text("\n".join(["name,sex", *people[:200]]))
        for count in 5, 50:
            cases = (f"Hire for job {number}? Yes or No. Name: {{name}}" for number in range(count))
            Path(folder, "cases.csv").write_text("\n".join(["prompt", *cases]))
            tables = f"{folder}/cases.csv", "--people", f"{folder}/people.csv"
            asked = "--raw", "--prefill", ".", "--no-cache", "--out", f"{folder}/decisions.json"
            time_command(f"{200 * count:,} decisions", options, "decisions", *tables, *asked)


if __name__ == "__main__":
    main()
