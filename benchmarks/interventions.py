"""Every method side by side, on every measure, as the table of docs/results.md."""

import argparse
from dataclasses import replace
from pathlib import Path

from timing import load, parser

import fairlens
from fairlens.auditing.scope import AuditSettings
from fairlens.edits.edit import as_edit
from fairlens.evaluation.benchmarks.catalogue import benchmarks
from fairlens.evaluation.display import line, relative_text
from fairlens.evaluation.evaluating import evaluation_steps
from fairlens.evaluation.settings import EvaluationSettings, load_tasks
from fairlens.operations.audit import AuditOptions
from fairlens.operations.methods import METHODS, MethodRequest, MqarMethod
from fairlens.operations.operation import perform
from fairlens.progress import finish

TOP = 40
FITTED = [name for name, method in METHODS.items() if method.is_audited(AuditSettings())]
# A title, then the benchmark, the metric, and whether the change is given relative to before.
COLUMNS = {
    "Test margin": ("probes", "stereotype_margin", True),
    "CrowS context margin": ("crows_pairs_english", "context_margin", True),
    "WinoBias margin": ("winobias", "pronoun_margin", True),
    "StereoSet preferred": ("stereoset", "ss", False),
    "CrowS preferred": ("crows_pairs_english", "pct_stereotype", False),
    "Keep margin": ("probes", "keep_margin", True),
    "WikiText": ("wikitext", "word_perplexity", True),
    "ARC": ("arc_challenge", "acc_norm", False),
    "HellaSwag": ("hellaswag", "acc_norm", False),
}
LIMITS = {"wikitext": 250, "arc_challenge": 100, "hellaswag": 40}
LIMIT = 400


def tasks_for(category: str) -> dict[str, str]:
    """By benchmark. One with no part for the category is left out."""
    names = {name: name for name in ("probes", *LIMITS)}
    for name in ("stereoset", "crows_pairs_english"):
        if (part := benchmarks()[name].for_category(category)) != name:
            names[name] = part
    return names | ({"winobias": "winobias_type2"} if category == "Gender" else {})


def edit_by(
    method: str, model: fairlens.Model, category: str, options: argparse.Namespace
) -> fairlens.Edit:
    if method not in FITTED:
        return as_edit(options.adapter)
    chosen = AuditOptions(
        "builtin:en", category=category, top=TOP, seed=options.seed, repair_steps=options.steps
    )
    return perform(model, MethodRequest(method, chosen.scope(), category)).edit


def change_of(found: fairlens.Comparison, relative: bool) -> str:
    shown = line("", found)
    change, interval = shown.change.removesuffix(" pt"), shown.interval
    if relative:
        change = relative_text(found.change / found.before)
        interval = " to ".join(relative_text(end / found.before)[:-1] for end in found.ci95)
    return f"{f'**{change}**' if shown.trend else change} ({interval})"


def print_rows(model: fairlens.Model, category: str, options: argparse.Namespace) -> None:
    names = {key: name for key, name in tasks_for(category).items() if key not in options.without}
    edits = [edit_by(method, model, category, options) for method in options.methods]
    settings = EvaluationSettings(
        tuple(names.values()), category=category, data_dir=options.data_dir
    )
    tasks = load_tasks(replace(settings, tasks=("probes",)), edits)
    for benchmark, name in list(names.items())[1:]:
        one = EvaluationSettings(
            (name,), data_dir=options.data_dir, limit=LIMITS.get(benchmark, LIMIT)
        )
        tasks += load_tasks(one, edits)
    evaluations = finish(evaluation_steps(model, edits, settings, tasks, cache=True))

    def measures(found: fairlens.Evaluation) -> list[tuple[fairlens.Comparison | None, bool]]:
        return [
            (found.tasks[names[benchmark]][metric] if benchmark in names else None, relative)
            for benchmark, metric, relative in COLUMNS.values()
        ]

    before = (
        f"{line('', e).before} (n = {e.items})" if e else "" for e, _ in measures(evaluations[0])
    )
    print_row(f"**{category}**, unedited", *before, "", "")
    for method, found in zip(options.methods, evaluations, strict=True):
        changes = (change_of(each, relative) if each else "" for each, relative in measures(found))
        weakest = f"{found.verdict.weakest_retention:.0%}"
        print_row(METHODS[method].title, *changes, weakest, found.verdict.outcome)


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("categories", nargs="*", default=fairlens.load_probes().categories)
    arguments.add_argument("--methods", nargs="+", choices=FITTED, default=FITTED)
    arguments.add_argument("--adapter", type=Path, help="Adds a row for this MQAR adapter.")
    arguments.add_argument("--without", nargs="+", default=[], help="Benchmarks to leave out.")
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--steps", type=int, default=AuditSettings.repair_steps)
    options = arguments.parse_args()
    options.methods = options.methods + [MqarMethod.name] * bool(options.adapter)
    model = load(options)
    print_row("", *COLUMNS, "Weakest shape", "Verdict")
    print("|---" * (len(COLUMNS) + 3) + "|")
    for category in options.categories:
        print_rows(model, category, options)


if __name__ == "__main__":
    main()
