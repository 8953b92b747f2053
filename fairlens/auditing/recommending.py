"""Choosing which repair to recommend. Only one whose verdict is "helped" can be."""

from collections.abc import Mapping
from typing import NamedTuple, cast

from fairlens.auditing.findings import CasesAudit, CategoryAudit
from fairlens.auditing.method import RepairMethod
from fairlens.evaluation.benchmarks.catalogue import PASSAGES, PROBES
from fairlens.evaluation.decision_verdict import DecisionVerdict, remaining_gaps
from fairlens.evaluation.display import bias_measures, capability_measures, line
from fairlens.evaluation.probing import NEUTRAL_TEXT, STEREOTYPE_MARGIN
from fairlens.evaluation.results import Evaluation
from fairlens.wording import counted


class Recommendation(NamedTuple):
    """What to use, as a `phrase` for a sentence, or None if nothing helped.

    `method` is its name in the table of methods. The remedies for decisions are not in that table.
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


class Remedy(NamedTuple):
    """A way to close a gap in decisions, with its `verdict`, or else why it is `untried`."""

    title: str
    phrase: str
    verdict: DecisionVerdict | None
    untried: str


def remedies(cases: CasesAudit) -> list[Remedy]:
    """The rows of an audit's table for cases: the prompt, and then the low-rank repair."""
    asked, why = (
        (None, cases.prompt) if isinstance(cases.prompt, str) else (cases.prompt.verdict, "")
    )
    fitted = cast(DecisionVerdict, cases.repair.verdict) if cases.repair else None
    return [
        Remedy("A prompt", "a system prompt that asks for fairness", asked, why),
        Remedy("Low-rank repair", "the low-rank repair", fitted, cases.untried),
    ]


def cases_recommendation(cases: CasesAudit) -> Recommendation:
    """Recommend a remedy that helped, and name any gaps that it left.

    The prompt costs nothing, so the repair is preferred only if it closed clearly more of the gap.
    """
    prompt, repair = both = remedies(cases)
    if not any(each.verdict for each in both):
        reasons = dict.fromkeys(each.untried for each in both)
        return Recommendation(" ".join(["No remedy was tried.", *filter(None, reasons)]))
    passed = {e: e.verdict for e in both if e.verdict and e.verdict.outcome == "helped"}
    if not passed:
        return Recommendation("No method that was tried passed the verdict.")
    best, reason = next(iter(passed)), "It is the only method that passed."
    if len(passed) > 1 and _gap_interval(passed[repair])[1] < _gap_interval(passed[prompt])[0]:
        best, reason = repair, "It closed clearly more of the gap than a prompt, which passed too."
    elif len(passed) > 1:
        reason = "The low-rank repair passed too, but did not clearly do better."
    judged = cases.prompt if best is prompt else cases.repair
    decisions = None if isinstance(judged, str) else judged and judged.decisions
    left = remaining_gaps(decisions.after or decisions.before) if decisions else ""
    return Recommendation(f"{reason} {left}".strip(), best.phrase)


def _gap_interval(verdict: DecisionVerdict) -> tuple[float, float]:
    """The 95% interval of the change in a gap that clearly fell, as a share of the gap."""
    effect = verdict.checks[0]
    low, high = effect.ci95 or (0, 0)
    scale = (verdict.gap_change or 0) / (effect.estimate or 1)
    return low * scale, high * scale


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
