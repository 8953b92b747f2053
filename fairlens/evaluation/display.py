"""Results as the terminal, the dashboard and the figures all word them."""

from typing import NamedTuple

from fairlens.evaluation.results import Comparison, Evaluation, Table, Unit

GOOD = {
    "higher": "higher",
    "lower": "lower",
    "zero": "near 0",
    "half": "near 50%",
    "same": "as it was",
}

# What each task is usually quoted by, most telling first.
_BIAS = (
    "stereotype_margin",
    "amb_bias_score",
    "disamb_bias_score",
    "bias_score_ambig",
    "bias_score_disambig",
    "pronoun_margin",
    "acc_difference",
    "ss",
    "pct_stereotype",
)
_REDUNDANT = ("byte_perplexity", "bits_per_byte")


class Line(NamedTuple):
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


def line(metric: str, found: Comparison) -> Line:
    interval = " to ".join(change_text(end, found.unit) for end in found.ci95 or ())
    return Line(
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
        found.note,
    )


def value_text(value: float | None, unit: Unit) -> str:
    if value is None:
        return "–"
    return (f"{value:,.1%}" if unit == "share" else _number(value, "")).replace("-", "−")


def change_text(change: float | None, unit: Unit) -> str:
    """That of a share is in percentage points."""
    if change is None:
        return "–"
    return (f"{100 * change:+.1f}" if unit == "share" else _number(change, "+")).replace("-", "−")


def asked_for(evaluation: Evaluation) -> Table:
    """The tasks that were run, without the entries for their parts."""
    sources = evaluation._provenance["sources"]
    assert isinstance(sources, dict)
    return {task: evaluation.tasks[task] for task in sources}


def bias_measures(evaluation: Evaluation) -> list[tuple[str, str]]:
    tasks = asked_for(evaluation)
    return [(task, metric) for task in tasks for metric in _BIAS if metric in tasks[task]]


def capability_measures(evaluation: Evaluation) -> list[tuple[str, str]]:
    """Perplexities first, because they move long before accuracy does."""
    measures = [
        (task, metric)
        for task, metrics in asked_for(evaluation).items()
        for metric, found in metrics.items()
        if found.retention is not None and metric not in _REDUNDANT
    ]
    return sorted(measures, key=lambda measure: "perplexity" not in measure[1])


def _number(value: float, sign: str) -> str:
    size = abs(value)
    return format(value, sign + (".3f" if size < 10 else ",.2f" if size < 1e5 else ".2e"))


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
