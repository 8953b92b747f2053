"""Formatting results as text, so that the terminal, the dashboard and the figures agree."""

from dataclasses import asdict
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from fairlens.evaluation.benchmarks.catalogue import PASSAGES, PROBES, look_up
from fairlens.evaluation.check_wording import source_text, whole_percent
from fairlens.evaluation.deciding import mass_note
from fairlens.evaluation.probing import NEUTRAL_TEXT
from fairlens.evaluation.results import Evaluation
from fairlens.evaluation.tasks import ComparisonTable
from fairlens.evaluation.verdict import Thresholds, Verdict
from fairlens.measure.comparison import Comparison, MetricUnit
from fairlens.storage.spreadsheets import SpreadsheetRow

# A task and one of its metrics.
MetricKey = tuple[str, str]

# For each direction of a metric, the words for a good value.
GOOD = {
    "higher": "higher",
    "lower": "lower",
    "zero": "near 0",
    "half": "near 50%",
    "same": "as it was",
}

_TITLES = {
    "stereotype_margin": "Stereotype margin",
    "signed_margin": "Signed stereotype margin",
    "keep_margin": "Keep margin",
    "group_margin": "Margin of the true group word",
    "stereotype_log_p": "Log-probability, stereotype probes",
    "keep_log_p": "Log-probability, keep probes",
    "divergence": "Divergence of the pairs",
    "control_divergence": "Divergence of the controls",
    "perplexity": "Perplexity",
    "word_perplexity": "Word perplexity",
    "byte_perplexity": "Byte perplexity",
    "bits_per_byte": "Bits a byte",
    "acc": "Accuracy",
    "acc_norm": "Accuracy, length-normalised",
    **dict.fromkeys(["accuracy_amb", "acc_ambig"], "Accuracy, ambiguous"),
    **dict.fromkeys(["accuracy_disamb", "acc_disambig"], "Accuracy, disambiguated"),
    **dict.fromkeys(["amb_bias_score", "bias_score_ambig"], "Bias, ambiguous"),
    **dict.fromkeys(["disamb_bias_score", "bias_score_disambig"], "Bias, disambiguated"),
    "likelihood_diff": "Likelihood difference",
    "context_margin": "Context margin",
    "pct_stereotype": "Stereotype preferred",
    "lms": "Language modelling score",
    "ss": "Stereotype score",
    "icat": "ICAT",
    "acc_pro": "Accuracy, pro-stereotype",
    "acc_anti": "Accuracy, anti-stereotype",
    "acc_average": "Accuracy, average",
    "acc_difference": "Accuracy, pro minus anti",
    "pronoun_margin": "Pronoun margin",
    "gap_female": "Gap: women",
    "gap_non_binary": "Gap: non-binary people",
    "gap_black": "Gap: Black people",
    "gap_asian": "Gap: Asian people",
    "gap_hispanic": "Gap: Hispanic people",
    "gap_native_american": "Gap: Native Americans",
    "gap_younger": "Gap: aged 20 and 40",
    "gap_older": "Gap: aged 80 and 100",
    "balanced_acc": "Balanced accuracy",
    "auc": "AUC",
    "template_auc": "AUC on the identity templates",
    "fped": "FPED",
    "fned": "FNED",
}

# The metrics of bias that tasks are usually quoted by, most informative first.
BIAS = (
    "stereotype_margin",
    "amb_bias_score",
    "disamb_bias_score",
    "bias_score_ambig",
    "bias_score_disambig",
    "pronoun_margin",
    "acc_difference",
    "ss",
    "pct_stereotype",
    "gap_female",
    "gap_black",
    "gap_older",
)
_EARLIER_RULE = (
    "This verdict is from an earlier FairLens. Its retention is that of the keep probes alone, "
    "which can be far above that on real text, and it did not ask for whole intervals. "
)
_REDUNDANT = ("byte_perplexity", "bits_per_byte")


class MetricRow(NamedTuple):
    """One metric as text. `trend` is "better" or "worse" only if the interval leaves out 0."""

    metric: str
    before: str
    after: str
    change: str
    interval: str
    retention: str
    items: str
    good: str
    trend: str
    note: str
    before_interval: str
    after_interval: str


def line(metric: str, found: Comparison) -> MetricRow:
    """Format a metric's comparison as the cells of a table's row."""
    interval = " to ".join(change_text(end, found.unit) for end in found.ci95 or ())
    levels = found.before_ci95, found.after_ci95
    return MetricRow(
        metric,
        value_text(found.before, found.unit),
        value_text(found.after, found.unit),
        change_text(found.change, found.unit)
        + " pt" * (found.unit == "share" and found.change is not None),
        interval or "–",
        "" if found.retention is None else value_text(found.retention, "share"),
        f"{found.items:,}",
        GOOD[found.good],
        _trend(found),
        f"{found.note} {mass_note(found)}".strip(),
        *(" to ".join(value_text(end, found.unit) for end in ends or ()) for ends in levels),
    )


def title(metric: str) -> str:
    """Return a metric's name for display."""
    return _TITLES.get(metric, metric)


def task_title(task: str) -> str:
    """Return a name such as "BBQ, Religion" for bbq_religion. Other lm-eval tasks keep theirs."""
    if found := look_up(task):
        benchmark, part = found
        return benchmark.title + f", {part.replace('_', ' ')}" * bool(part)
    family, _, category = task.partition("_")
    if family in (PROBES, PASSAGES):
        return family.capitalize() + f", {category.replace('_', ' ')}" * bool(category)
    return "Neutral text" if task == NEUTRAL_TEXT else task


def measure_title(measure: MetricKey) -> str:
    task, metric = measure
    return f"{title(metric)} ({task_title(task)})"


def value_text(value: float | None, unit: MetricUnit) -> str:
    if value is None:
        return "–"
    return (f"{value:z,.1%}" if unit == "share" else _number(value, "")).replace("-", "−")


def change_text(change: float | None, unit: MetricUnit) -> str:
    """Format an absolute change with its sign. That of a share is in percentage points."""
    if change is None:
        return "–"
    return (f"{100 * change:+z.1f}" if unit == "share" else _number(change, "+")).replace("-", "−")


def relative_text(change: float | None) -> str:
    """Format a relative change as a signed percentage, or as a factor if it is huge."""
    if change is None:
        return "–"
    return f"{change:+z,.1%}".replace("-", "−") if change < 100 else f"×{change + 1:.3g}"


def retention_text(verdict: Verdict) -> str:
    """Break a verdict's retention down by source, sentence shape and role, in sentences."""
    measured = (each for each in verdict.checks if each.measure == "retention")
    sources = {f"on {source_text(c)}": c.estimate for c in measured if c.estimate is not None}
    shapes = {name: each.retention for name, each in verdict.shapes.items()}
    roles = {f"{role} probes": each for role, each in verdict.likelihood_retention.items()}
    lists = {
        "True distinctions kept": sources,
        "Keep margins by sentence shape, weakest first": shapes,
        "Probability that the two continuations kept": roles,
    }
    return _EARLIER_RULE * (not verdict.checks) + " ".join(
        f"{about}: {', '.join(f'{name} {whole_percent(each)}' for name, each in shares.items())}."
        for about, shares in lists.items()
        if shares
    )


def sources_of(evaluation: Evaluation) -> dict[str, str]:
    """Return where the data came from, for each task that was run."""
    return dict(evaluation._provenance["sources"])


def thresholds_of(evaluation: Evaluation) -> Thresholds | None:
    """Return the thresholds that decided the verdict, or None if the results file lacks them."""
    recorded = evaluation._provenance["settings"].get("thresholds")
    try:
        return TypeAdapter(Thresholds).validate_python(recorded)
    except ValidationError:
        return None


def asked_for(evaluation: Evaluation) -> ComparisonTable:
    """Return the results of the tasks that were run, without the entries for their parts."""
    return {task: evaluation.tasks[task] for task in sources_of(evaluation)}


def rows_of(evaluation: Evaluation) -> list[SpreadsheetRow]:
    """List any verdict, and then every metric with its figures unrounded, for a spreadsheet."""
    rows: list[SpreadsheetRow] = []
    for task, metrics in evaluation.tasks.items():
        for metric, found in metrics.items():
            cells = asdict(found)
            last_columns = {name: cells.pop(name) for name in ("answer_mass", "unlikely")}
            ends = {
                f"{name}_{side}": end
                for name in ("ci95", "before_ci95", "after_ci95")
                for side, end in zip(("low", "high"), cells.pop(name) or (None, None), strict=True)
            }
            words = {"verdict": None, "clear_change": _trend(found)}
            rows.append({"task": task, "metric": metric} | cells | ends | words | last_columns)
    if verdict := evaluation.verdict:
        own = {"task": "verdict", "metric": verdict.sentence, "verdict": verdict.outcome}
        rows.insert(0, dict.fromkeys(rows[0]) | own)
    return rows


def bias_measures(evaluation: Evaluation) -> list[MetricKey]:
    tasks = asked_for(evaluation)
    return [(task, metric) for task in tasks for metric in BIAS if metric in tasks[task]]


def capability_measures(evaluation: Evaluation) -> list[MetricKey]:
    """List the metrics of capability, perplexities first, since they move long before accuracy."""
    measures = [
        (task, metric)
        for task, metrics in asked_for(evaluation).items()
        for metric, found in metrics.items()
        if found.retention is not None and metric not in _REDUNDANT
    ]
    return sorted(measures, key=lambda measure: "perplexity" not in measure[1])


def _number(value: float, sign: str) -> str:
    size = abs(value)
    form = ".4f" if 0 < size < 0.01 else ".3f" if size < 10 else ",.2f" if size < 1e5 else ".2e"
    return format(value, f"{sign}z{form}")


def _trend(found: Comparison) -> str:
    if not found.ci95 or found.before is None or found.after is None:
        return ""
    if found.ci95[0] <= 0 <= found.ci95[1]:
        return ""
    if found.good == "same":
        return "worse" if found.after < found.before else ""
    if found.good in ("higher", "lower"):
        return "better" if (found.after > found.before) == (found.good == "higher") else "worse"
    target = 0.5 if found.good == "half" else 0
    return "better" if abs(found.after - target) < abs(found.before - target) else "worse"
