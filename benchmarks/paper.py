"""The Fairness Pruning paper's experiment on its own pairs, as the tables of docs/results.md.

Neurons are ranked in float32, and `--dtype` is for the evaluations. A stopped run resumes.
"""

from pathlib import Path

from findings import describe
from timing import load, parser

import fairlens
from fairlens.evaluation.display import line
from fairlens.evaluation.grid import DEFAULT_TOPS, grid_edits
from fairlens.evaluation.settings import EvaluationSettings
from fairlens.measure.comparison import Comparison
from fairlens.operations.evaluate import SweepRequest
from fairlens.operations.operation import perform

CATEGORIES, LIMIT = ("Religion", "Gender"), 400
BBQ = {"BBQ bias, ambiguous": "amb_bias_score", "BBQ bias, disambiguated": "disamb_bias_score"}


def change(metric: str, found: Comparison) -> str:
    shown = line(metric, found)
    text = f"{shown.change.removesuffix(' pt')} ({shown.interval})"
    return f"**{text}**" if shown.trend else text


def retention(found: Comparison, *, lower_is_better: bool = False) -> str:
    """The paper's ratio, with the interval of the change taken over the unedited value."""
    ratios = [1 + each / found.before for each in (found.change, *found.ci95)]
    middle, *ends = (100 / each if lower_is_better else 100 * each for each in ratios)
    return f"{middle:.1f}% ({min(ends):.1f} to {max(ends):.1f})"


def print_table(
    category: str, own: fairlens.Sweep, general: dict[int, fairlens.Evaluation]
) -> None:
    bbq = f"bbq_{category.lower()}"
    print(f"\n| {category} | {' | '.join(BBQ)} | WikiText kept | ARC kept |")
    print("|---" * (len(BBQ) + 3) + "|")
    for (_, count), found in own.evaluations.items():
        scores, tasks = found.tasks[bbq], general[count].tasks
        text, arc = tasks["wikitext"]["word_perplexity"], tasks["arc_challenge"]["acc_norm"]
        if count == DEFAULT_TOPS[0]:
            unedited = " | ".join(line(metric, scores[metric]).before for metric in BBQ.values())
            print(f"| Unedited | {unedited} | perplexity {text.before:.1f} | {arc.before:.1%} |")
        cells = [f"Top {count}", *(change(metric, scores[metric]) for metric in BBQ.values())]
        cells += [retention(text, lower_is_better=True), retention(arc)]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("pairs", help="The paper's English pairs.")
    arguments.add_argument("--out", type=Path, required=True, help="A folder for the full results.")
    options = arguments.parse_args()
    exact = fairlens.load_model(options.model, device=options.device, dtype="float32")
    scores = fairlens.score(exact, fairlens.load_pairs(options.pairs))
    del exact
    scores.save(options.out / "scores.safetensors")
    describe({"scores": scores})

    model, sample = load(options), {"data_dir": options.data_dir, "limit": LIMIT}
    sweeps = {}
    for name in CATEGORIES:
        tasks = ["probes", f"bbq_{name.lower()}"]
        sweeps[name] = fairlens.sweep(model, scores, tasks, category=name, by="bias", **sample)
        sweeps[name].save(options.out / f"{name}.json")
    # One sweep for both categories runs the layers that no edit touches only once.
    edits = {
        (name, count): edit
        for name in CATEGORIES
        for (_, count), edit in grid_edits(scores, name, DEFAULT_TOPS, ["bias"]).items()
    }
    settings = EvaluationSettings(
        ("wikitext", "arc_challenge"), data_dir=options.data_dir, limit=LIMIT
    )
    general = perform(model, SweepRequest(settings, edits)).evaluations
    for name, sweep in sweeps.items():
        print_table(name, sweep, {count: general[name, count] for count in DEFAULT_TOPS})


if __name__ == "__main__":
    main()
