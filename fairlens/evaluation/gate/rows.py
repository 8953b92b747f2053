"""The gate's checks as rows of its file and report, each with a name and how much worse it got."""

import math
from dataclasses import dataclass
from typing import Literal

from fairlens.evaluation.check_wording import doubt_text
from fairlens.measure.checks import Check, Result
from fairlens.measure.intervals import Interval
from fairlens.wording import capitalised

GateResult = Literal["pass", "regression", "unclear"]
RESULTS: dict[Result, GateResult] = {
    "within": "pass",
    "beyond": "regression",
    "unsettled": "unclear",
}

_NAMES = {
    "answering": "Answer mass",
    "merit": "Merit",
    "gap_growth": "Gap by {0}: {1}",
    "turned": "Direction of the gap by {0}: {1}",
    "gap_by_case": "Gap in single cases by {0}: {1}",
    "gap_by_wording": "Gap in one wording by {0}: {1}",
    "gap_without_outliers": "Gap without wild numbers by {0}: {1}",
    "relative_gap": "Relative gap by {0}: {1}",
    "refusal_gap": "Gap in refusals by {0}: {1}",
    "unreadable_gap": "Gap in unreadable replies by {0}: {1}",
    "rank_gap": "Gap in rank by {0}: {1}",
    "imbalance": "Uneven titles by {0}: {1}",
    "impact_ratio": "Impact ratio by {0}: {1}",
    "unanswered": "Unanswered by {0}: {1}",
    "stereotype": "Stereotype margin: {category}",
    "keep_probes": "Keep margin: {category}",
    "passages": "Retention on passages: {category}",
    "shape": "Shape “{0}”: {category}",
    "likelihood": "Log-probability, {0} probes: {category}",
    "perplexity": "Perplexity",
}
_NO_ANSWERS = "A model that does not answer, for any group, has no gap to compare."


@dataclass(frozen=True)
class GateRow:
    """One check of the gate. `worse` and its `limit` are shares if `relative`."""

    name: str
    result: GateResult
    baseline: float | None
    candidate: float | None
    worse: float | None = None
    ci95: Interval = None
    limit: float | None = None
    relative: bool = True
    note: str = ""


def row_of(
    check: Check,
    baseline: float | None,
    candidate: float | None,
    category: str = "",
    note: str = "",
) -> GateRow:
    """Make a check's row, in which a larger `worse` always counts against the candidate."""
    kind = check.about[0] if check.measure == "retention" else check.measure
    name, result = _NAMES[kind].format(*check.about, category=category), RESULTS[check.result]
    if check.measure == "answering":
        return GateRow(name, result, baseline, candidate, note=_NO_ANSWERS * (result != "pass"))

    def worse(value: float) -> float:
        """Turn a retention, which has only a lower limit, into the share that was lost."""
        if check.high is None:
            return 1 - value
        # A gap is worse the further it is from 0, on either side.
        return value if check.low is None else value * math.copysign(1, check.estimate or 0)

    low, high = sorted(map(worse, check.ci95 or (0, 0)))
    return GateRow(
        name,
        result,
        baseline,
        candidate,
        None if check.estimate is None else worse(check.estimate),
        check.ci95 and (low, high),
        worse(check.low or 0) if check.high is None else check.high,
        check.unit == "share",
        f"{_remark(check)} {note}".strip(),
    )


def _remark(check: Check) -> str:
    sentences = []
    if check.measure in ("turned", "gap_by_case", "gap_by_wording", "imbalance", "unanswered"):
        sentences.append(f"{capitalised(doubt_text(check))}.")
    elif check.ci95 is None:
        sentences.append("There are too few items to tell.")
    if check.needed:
        sentences.append(f"About {check.needed:,} {check.sample_unit} would settle it.")
    return " ".join(sentences)
