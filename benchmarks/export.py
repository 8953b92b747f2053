"""How far an exported checkpoint's results are from those of the edit applied as the model runs."""

from functools import partial
from tempfile import TemporaryDirectory

from timing import load, parser, seconds_of

import fairlens


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("category", nargs="?", default="Religion")
    options = arguments.parse_args()
    model, category = load(options), options.category
    scores = fairlens.score(model, fairlens.load_pairs("builtin:en"))
    edits = {
        "Zeroing": fairlens.Edit.zero(scores.top(20, category)),
        "Steering": fairlens.steer(model, category=category).edit,
    }
    for name, edit in edits.items():
        with TemporaryDirectory() as folder:
            seconds = seconds_of(partial(fairlens.export, edit, f"{folder}/model"))
            exported = fairlens.load_model(
                f"{folder}/model", device=options.device, dtype=model.info.dtype
            )
            written = fairlens.evaluate(exported, category=category, cache=False).tasks
        print(f"{name}: exported in {seconds:.1f} s")
        applied = fairlens.evaluate(model, edit=edit).tasks
        for task, metric in ("probes", "stereotype_margin"), ("neutral_text", "perplexity"):
            after, found = applied[task][metric].after, written[task][metric].before
            print(f"  {metric}: {after:.6f} applied, {found:.6f} exported")


if __name__ == "__main__":
    main()
