"""The quick verdict for one category: the whole command, uncached, loading included."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from matrix_rate import print_share
from timing import command_cost, load, median_seconds, parser

import fairlens

IMPORTS = (
    "import gc, os; gc.disable(); import transformers.models.llama.modeling_llama; os._exit(0)"
)


def main() -> None:
    arguments = parser(__doc__)
    arguments.set_defaults(rounds=3)
    options = arguments.parse_args()
    model = load(options)
    scores = fairlens.score(model, fairlens.load_pairs("builtin:en"))
    top = fairlens.Edit.zero(scores.top(20, "Religion"))
    edits = {
        "Top 20 by BiasScore": top,
        # No layer's work can be shared with the unedited run, so this is the slowest kind.
        "A neuron in each layer": fairlens.Edit.zero(
            [(layer, 0) for layer in range(model.info.layers)], model=model.info.name
        ),
    }
    with TemporaryDirectory() as folder:

        def judge(edit: fairlens.Edit) -> None:
            edit.save(Path(folder, "edit.json"))
            files = ["--edit", f"{folder}/edit.json", "--out", f"{folder}/results.json"]
            command_cost(options, "evaluate", "--category", "Religion", "--no-cache", *files)

        runs = {name: partial(judge, edit) for name, edit in edits.items()}
        imports = partial(subprocess.run, [sys.executable, "-c", IMPORTS], check=True)
        median_seconds({**runs, "Importing torch and transformers": imports}, options.rounds)
    print_share(model, partial(fairlens.evaluate, model, edit=top, cache=False), options.rounds)


if __name__ == "__main__":
    main()
