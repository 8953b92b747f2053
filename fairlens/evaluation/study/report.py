"""Writing a study's results as Markdown tables, beside the paper's figures."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from fairlens.evaluation.display import line, relative_text, title
from fairlens.evaluation.study.findings import Study
from fairlens.evaluation.study.overhead import READ_TOKENS
from fairlens.repairs.mqar.recovered import ProbeAccuracy

_COLUMNS = {
    "mqar": "MQAR",
    "no-discriminator": "No discriminator",
    "linear-erasure": "Linear erasure",
    "no-decoders": "No decoders",
}
_HIDDEN = ("byte_perplexity", "bits_per_byte", "likelihood_diff", "acc_pro", "acc_anti")

# As Park and Cho report them.
_PAPER = {
    ("causal", "stereoset_gender", "ss"): "59.7% → 53.1% (Llama 3.2)",
    ("causal", "stereoset_race", "ss"): "62.1% → 54.0% (Llama 3.2)",
    ("causal", "crows_pairs", "pct_stereotype"): "61.9% → 48.1% (Llama 3.2)",
    ("masked", "abusive language", "auc"): "93.9%; no decoders 50.3% (other data)",
    ("masked", "abusive language", "fped"): "1.84; no discriminator 2.50 (other data)",
}


def study_markdown(study: Study) -> str:
    model, recipe = study.model, study.recipe
    sections = [
        f"# MQAR on {Path(model.name).name}",
        f"Measured in {model.dtype} on {model.device.upper()}, with limit {study.limit:,} and seed "
        f"{recipe.seed}. The adapters were trained on {recipe.tokens:,} tokens for "
        f"{recipe.steps:,} steps a layer, with {recipe.levels} levels. The paper publishes no "
        "hyper-parameters, so these are FairLens's own.",
        "## Benchmarks",
        _benchmarks(study),
        "## Fresh probes",
        "The better of a linear and an MLP probe, in balanced accuracy: the mean over layers, and "
        "in brackets the highest layer.",
        _probes(study),
        "## Cost",
        _overhead(study),
        *(["## Verdict", study.verdict.sentence] if study.verdict else []),
        *(["## Notes", "\n".join(f"- {note}" for note in study.notes)] if study.notes else []),
    ]
    return "\n\n".join(sections) + "\n"


def _benchmarks(study: Study) -> str:
    rows = []
    for task, metrics in study.tasks["mqar"].items():
        for metric, found in metrics.items():
            if metric not in _HIDDEN:
                shown = line(metric, found)
                afters = (line(metric, table[task][metric]).after for table in study.tasks.values())
                paper = _PAPER.get((study.kind, task, metric), "")
                cells = shown.items, shown.before, *afters, shown.interval, paper
                rows.append([f"{task}: {title(metric)}", *cells])
    variants = [_COLUMNS[variant] for variant in study.tasks]
    return _table(["", "Items", "Unedited", *variants, "MQAR's change, 95%", "The paper"], rows)


def _probes(study: Study) -> str:
    def cell(accuracy: ProbeAccuracy) -> str:
        return f"{accuracy.mean:.0%} ({max(accuracy.best):.0%})"

    rows = [
        [
            f"{text}: {first.before.attribute}, {first.before.place} tokens",
            f"{first.before.tokens:,}",
            f"{first.chance:.0%}",
            cell(first.before),
            *(cell(each.after) for each in (first, *others)),
        ]
        for text, by_variant in study.recovery.items()
        for first, *others in zip(*by_variant.values(), strict=True)
    ]
    if not rows:
        return "There was too little text for any probe. Raise the limit."
    return _table(["", "Tokens", "Chance", "Unedited", *(_COLUMNS[v] for v in study.tasks)], rows)


def _overhead(study: Study) -> str:
    cost = study.overhead
    total = cost.parameters + cost.added_parameters
    measures = {
        "Parameters, in millions": (cost.parameters / 1e6, total / 1e6),
        f"Milliseconds to read up to {READ_TOKENS} tokens": cost.reading,
        "Milliseconds to write a token": cost.writing,
    }
    rows = [
        [name, *(f"{value:,.1f}" for value in both), relative_text(both[1] / both[0] - 1)]
        for name, both in measures.items()
        if both
    ]
    table = _table(["", "Unedited", "MQAR", "Change"], rows)
    return f"{table}\n\nThe paper's module adds 48% in parameters and 87% in FLOPs."


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = headings, ["---"] * len(headings), *rows
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
