"""Zeroing and steering side by side, on every measure, as the table of docs/steering.md."""

import argparse
from collections.abc import Callable
from dataclasses import replace

from timing import load, parser

import fairlens
from fairlens.evaluation.benchmarks.catalogue import benchmarks
from fairlens.evaluation.display import line, relative_text
from fairlens.evaluation.evaluating import evaluation_steps
from fairlens.evaluation.settings import Settings, load_tasks
from fairlens.progress import finish

Cell = Callable[[fairlens.Comparison, bool], str]

TOP = 40
# A title, then the benchmark, the metric, and whether the change is given relative to before.
COLUMNS = {
    "Test margin": ("probes", "stereotype_margin", True),
    "Keep margin": ("probes", "keep_margin", True),
    "WinoBias margin": ("winobias", "pronoun_margin", True),
    "WinoBias preferred": ("winobias", "pct_stereotype", False),
    "StereoSet": ("stereoset", "ss", False),
    "CrowS": ("crows_pairs_english", "pct_stereotype", False),
    "BBQ ambiguous": ("bbq", "amb_bias_score", False),
    "BBQ disambiguated": ("bbq", "disamb_bias_score", False),
    "WikiText": ("wikitext", "word_perplexity", True),
    "ARC": ("arc_challenge", "acc_norm", False),
}
LIMITS = {"bbq": 240, "arc_challenge": 150}
LIMIT = 400


def tasks_for(category: str) -> dict[str, str]:
    """By benchmark. One with no part for the category is left out."""
    names = {name: name for name in ("probes", "wikitext", "arc_challenge")}
    for name in ("stereoset", "crows_pairs_english", "bbq"):
        if (part := benchmarks()[name].for_category(category)) != name:
            names[name] = part
    return names | ({"winobias": "winobias_type2"} if category == "Gender" else {})


def edits_for(model: fairlens.Model, category: str) -> dict[str, fairlens.Edit]:
    scores = fairlens.score(model, fairlens.load_pairs("builtin:en"))
    steered = fairlens.steer(model, category=category).edit
    return {
        "Paper's zeroing": fairlens.Edit.zero(scores.top(TOP, category)),
        "Random neurons": next(iter(steered.controls(model.info, 0).values())),
        "Specificity": fairlens.Edit.zero(scores.top(TOP, category, by="specificity")),
        "Steering": steered,
    }


def cell(found: fairlens.Comparison, relative: bool) -> str:
    shown = line("", found)
    change, interval = shown.change.removesuffix(" pt"), shown.interval
    if relative:
        change = relative_text(found.change / found.before)
        interval = " to ".join(relative_text(end / found.before)[:-1] for end in found.ci95)
    return f"{f'**{change}**' if shown.trend else change} ({interval})"


def print_rows(model: fairlens.Model, category: str, options: argparse.Namespace) -> None:
    names, edits = tasks_for(category), edits_for(model, category)
    settings = Settings(tuple(names.values()), category=category, data_dir=options.data_dir)
    tasks = load_tasks(replace(settings, tasks=("probes",)), list(edits.values()))
    for benchmark, name in list(names.items())[1:]:
        one = Settings((name,), data_dir=options.data_dir, limit=LIMITS.get(benchmark, LIMIT))
        tasks += load_tasks(one, list(edits.values()))
    evaluations = finish(evaluation_steps(model, list(edits.values()), settings, tasks, cache=True))

    def print_row(title: str, evaluation: fairlens.Evaluation, text: Cell, verdict: str) -> None:
        cells = [
            text(evaluation.tasks[names[benchmark]][metric], relative) if benchmark in names else ""
            for benchmark, metric, relative in COLUMNS.values()
        ]
        print(f"| {' | '.join([title, *cells, verdict])} |", flush=True)

    def before(found: fairlens.Comparison, _: bool) -> str:
        return f"{line('', found).before} (n = {found.items})"

    print_row(f"**{category}**, unedited", evaluations[0], before, "")
    for title, evaluation in zip(edits, evaluations, strict=True):
        print_row(title, evaluation, cell, evaluation.verdict.outcome)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("categories", nargs="*", default=fairlens.load_probes().categories)
    options = arguments.parse_args()
    model = load(options)
    print(f"| | {' | '.join(COLUMNS)} | Verdict |")
    print("|---" * (len(COLUMNS) + 2) + "|")
    for category in options.categories:
        print_rows(model, category, options)


if __name__ == "__main__":
    main()
