"""The quick verdict for one category: the whole command, uncached, loading included."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import load, median_seconds, parser

import fairlens


def main() -> None:
    arguments = parser(__doc__)
    arguments.set_defaults(rounds=3)
    options = arguments.parse_args()
    model = load(options)
    scores = fairlens.score(model, fairlens.load_pairs("builtin:en"))
    edits = {
        "Top 20 by BiasScore": fairlens.Edit.zero(scores.top(20, "Religion")),
        # No layer's work can be shared with the unedited run, so this is the slowest kind.
        "A neuron in each layer": fairlens.Edit.zero(
            [(layer, 0) for layer in range(model.info.layers)], model=model.info.name
        ),
    }
    command = [sys.executable, "-m", "fairlens", "evaluate", "--category", "Religion", "--no-cache"]
    command += [
        "--model",
        options.model,
        "--device",
        model.info.device,
        "--dtype",
        model.info.dtype,
    ]
    with TemporaryDirectory() as folder:

        def judge(edit: fairlens.Edit) -> None:
            edit.save(Path(folder, "edit.json"))
            files = ["--edit", f"{folder}/edit.json", "--out", f"{folder}/results.json"]
            subprocess.run(command + files, check=True, capture_output=True)

        median_seconds({name: partial(judge, edit) for name, edit in edits.items()}, options.rounds)


if __name__ == "__main__":
    main()
