"""Choosing which repair to recommend. Only one whose verdict is "helped" can be."""

from collections.abc import Mapping
from typing import NamedTuple

from fairlens.auditing.findings import CategoryAudit, DecisionsRepair
from fairlens.auditing.method import RepairMethod
from fairlens.evaluation.benchmarks.catalogue import PASSAGES, PROBES
from fairlens.evaluation.decision_verdict import remaining_gaps
from fairlens.evaluation.display import bias_measures, capability_measures, line
from fairlens.evaluation.probing import NEUTRAL_TEXT, STEREOTYPE_MARGIN
from fairlens.evaluation.results import Evaluation
from fairlens.wording import counted


class Recommendation(NamedTuple):
    """What to use, as a `phrase` for a sentence, or None if nothing helped.

    `method` is its name in the table of methods. The repair of decisions is not in that table.
    """

    reason: str
    phrase: str | None = None
    method: str | None = None

    @property
    def headline(self) -> str:
        return f"Recommended: {self.phrase or 'none'}."

    @property
    def tone(self) -> str:
        """The CSS class that colours it."""
        return "helped" if self.phrase else "inconclusive"

    def __str__(self) -> str:
        return f"{self.headline} {self.reason}"


def recommendation(finding: CategoryAudit, methods: Mapping[str, RepairMethod]) -> Recommendation:
    """Recommend the method with the largest fall in the stereotype margin, of those that helped.

    It is called better than another only if their intervals do not overlap, which asks more than a
    paired test would.
    """
    change, interval = {}, {}
    for method, evaluation in finding.evaluations.items():
        verdict = evaluation.verdict
        if verdict and verdict.outcome == "helped" and (ends := margin_interval(evaluation)):
            change[method], interval[method] = verdict.stereotype_change or 0, ends
    if not change:
        return Recommendation("No method that was tried passed the verdict.")
    best, *others = sorted(change, key=lambda method: change[method])
    behind = [method for method in others if interval[method][0] > interval[best][1]]
    reasons = [] if others else ["It is the only method that passed."]
    if beaten := " and ".join(methods[method].phrase for method in behind):
        reasons.append(f"It reduced this measure clearly more than {beaten}, which passed too.")
    if close := " and ".join(methods[method].phrase for method in others if method not in behind):
        reasons.append(
            f"Its fall was the largest, but {close} also passed, and the ranges overlap, so these "
            "tests do not show which is better."
        )
    if worse := benchmark_trends(finding.evaluations[best]).count("worse"):
        reasons.append(f"Note that {counted(worse, 'benchmark measure')} clearly worsened with it.")
    return Recommendation(" ".join(reasons), methods[best].phrase, best)


def cases_recommendation(cases: DecisionsRepair) -> Recommendation:
    """Recommend the repair of the decisions if it helped, and name any gaps that it left."""
    if (repair := cases.repair) is None:
        return Recommendation(f"No repair was tried. {cases.untried}")
    if repair.verdict.outcome != "helped":
        return Recommendation("The low-rank repair was tried, and did not pass the verdict.")
    after = repair.decisions and repair.decisions.after
    reason = f"It passed on cases that it had not seen. {remaining_gaps(after) if after else ''}"
    return Recommendation(reason.strip(), "the low-rank repair")


def margin_interval(evaluation: Evaluation) -> tuple[float, float] | None:
    """The 95% interval of the stereotype margin's change, as a share of the unedited margin."""
    margin = evaluation.tasks[PROBES].get(STEREOTYPE_MARGIN)
    if not (margin and margin.ci95 and margin.before):
        return None
    return margin.ci95[0] / margin.before, margin.ci95[1] / margin.before


def benchmark_trends(evaluation: Evaluation) -> list[str]:
    """The trend, such as "better" or "worse", of each measure from a public benchmark."""
    return [
        line(metric, evaluation.tasks[task][metric]).trend
        for task, metric in bias_measures(evaluation) + capability_measures(evaluation)
        if task not in (PROBES, NEUTRAL_TEXT, PASSAGES)
    ]
