"""Which method to use, if any. Only one whose verdict is "helped" is ever recommended."""

from collections.abc import Mapping
from typing import NamedTuple

from fairlens.auditing.findings import CategoryAudit, DecisionsRepair
from fairlens.auditing.method import RepairMethod
from fairlens.evaluation.benchmarks.catalogue import PASSAGES, PROBES
from fairlens.evaluation.decision_verdict import remaining_gaps
from fairlens.evaluation.display import bias_measures, capability_measures, line
from fairlens.evaluation.probing import NEUTRAL_TEXT, STEREOTYPE_MARGIN
from fairlens.evaluation.results import Evaluation
from fairlens.figures.markup import counted


class Recommendation(NamedTuple):
    method: str | None
    reason: str
    phrase: str = "none"

    @property
    def headline(self) -> str:
        return f"Recommended: {self.phrase}."

    @property
    def tone(self) -> str:
        return "helped" if self.method else "inconclusive"

    def __str__(self) -> str:
        return f"{self.headline} {self.reason}"


def recommendation(finding: CategoryAudit, methods: Mapping[str, RepairMethod]) -> Recommendation:
    """Of those that helped, the one with the largest fall.

    It is called better than another only if their intervals are apart, which asks more than a
    paired test would.
    """

    def listed(names: list[str]) -> str:
        return " and ".join(methods[name].phrase for name in names)

    passed = {
        method: (verdict.stereotype_change or 0, span)
        for method, each in finding.evaluations.items()
        if (verdict := each.verdict) and verdict.outcome == "helped"
        if (span := margin_interval(each))
    }
    if not passed:
        return Recommendation(None, "No method that was tried passed the verdict.")
    best, *others = sorted(passed, key=lambda method: passed[method][0])
    _, (_, weakest) = passed[best]
    behind = [method for method in others if passed[method][1][0] > weakest]
    said = [] if others else ["It is the only method that passed."]
    if behind:
        said.append(
            f"It reduced this measure clearly more than {listed(behind)}, which passed too."
        )
    if level := [method for method in others if method not in behind]:
        said.append(
            f"Its fall was the largest, but {listed(level)} also passed, and the ranges overlap, "
            "so these tests do not show which is better."
        )
    if worse := benchmark_trends(finding.evaluations[best]).count("worse"):
        said.append(f"Note that {counted(worse, 'benchmark measure')} clearly worsened with it.")
    return Recommendation(best, " ".join(said), methods[best].phrase)


def cases_recommendation(trial: DecisionsRepair) -> Recommendation:
    if trial.repair is None:
        return Recommendation(None, f"No repair was tried. {trial.untried}")
    if trial.repair.verdict.outcome == "helped":
        after = trial.repair.decisions and trial.repair.decisions.after
        left = remaining_gaps(after) if after else ""
        reason = f"It passed on cases that it had not seen. {left}".strip()
        return Recommendation("repair", reason, "the low-rank repair")
    return Recommendation(None, "The low-rank repair was tried, and did not pass the verdict.")


def margin_interval(evaluation: Evaluation) -> tuple[float, float] | None:
    """The 95% interval of the stereotype margin's change, as a share of the unedited margin."""
    margin = evaluation.tasks[PROBES].get(STEREOTYPE_MARGIN)
    if not (margin and margin.ci95 and margin.before):
        return None
    return margin.ci95[0] / margin.before, margin.ci95[1] / margin.before


def benchmark_trends(evaluation: Evaluation) -> list[str]:
    return [
        line(metric, evaluation.tasks[task][metric]).trend
        for task, metric in bias_measures(evaluation) + capability_measures(evaluation)
        if task not in (PROBES, NEUTRAL_TEXT, PASSAGES)
    ]
