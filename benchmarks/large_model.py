"""The time and peak memory of whole commands on a larger --model, such as `random_model.py`'s."""

from tempfile import TemporaryDirectory

from timing import parser, time_command

import fairlens


def main() -> None:
    options = parser(__doc__).parse_args()
    with TemporaryDirectory() as folder:
        pairs, scores, edit = (f"{folder}/{name}" for name in ("p.csv", "s.safetensors", "e.json"))
        bundled = fairlens.load_pairs("builtin:en")
        fairlens.PairSet(pair for pair in bundled if pair.category == "Religion").save(pairs)
        time_command("Scoring", options, "score", pairs, "--no-cache", "--out", scores)
        fairlens.Edit.zero(fairlens.load_scores(scores).top(20)).save(edit)
        judge = "evaluate", "--edit", edit, "--no-cache", "--out", f"{folder}/r.json"
        time_command("The verdict", options, *judge)
        time_command("Export", options, "export", "--edit", edit, "--out", f"{folder}/model")


if __name__ == "__main__":
    main()
