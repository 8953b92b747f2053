"""An audit's answers in plain words, for the report's first screen and the terminal."""

from collections.abc import Iterator
from typing import NamedTuple

from fairlens.auditing.findings import AuditRecord, CategoryAudit
from fairlens.auditing.lean import Divergence, Lean
from fairlens.auditing.method import GIVEN
from fairlens.auditing.recommending import (
    Recommendation,
    benchmark_trends,
    cases_recommendation,
    margin_interval,
    recommendation,
)
from fairlens.evaluation.check_wording import doubt_text, first_doubt, worst_of_each
from fairlens.evaluation.display import (
    relative_text,
    value_text,
)
from fairlens.evaluation.probing import (
    LITTLE_MASS,
)
from fairlens.evaluation.results import Evaluation
from fairlens.evaluation.verdict import Thresholds, Verdict
from fairlens.figures.markup import counted
from fairlens.pairs.pair import CATEGORIES

DECISIONS = "Decisions"

_FEWEST_TO_COMPARE = 3
_HARMS = {
    "perplexity": "predicted ordinary text worse (perplexity {rise})",
    "retention": "held true facts about the groups only {left} as firmly",
    "shape": "held true facts only {left} as firmly in one kind of sentence ({0})",
    "likelihood": "became only {left} as likely to write either of the words that were compared",
}


class SummaryAnswer(NamedTuple):
    """A word or two, the reason, and the `tone` to show them in."""

    word: str
    reason: str
    tone: str = "inconclusive"


def answers(audit: AuditRecord) -> dict[str, list[SummaryAnswer]]:
    """By category: whether the model treats the groups differently, then each method's result."""
    limits = audit._scope.settings.thresholds
    return {
        name: [
            _behaviour(finding, limits),
            *(_repair(finding, each, limits) for each in audit._methods),
        ]
        for name, finding in audit._findings.items()
    }


def recommendations(audit: AuditRecord) -> dict[str, Recommendation]:
    return {
        name: recommendation(finding, audit._methods) for name, finding in audit._findings.items()
    }


def unjudged(audit: AuditRecord) -> list[str]:
    """What the audit was asked to judge, and gave no verdict on. Fair decisions need no repair."""
    scope, decisions = audit._scope, audit.decisions
    missing = [name for name in scope.pairs.categories if name not in audit._findings]
    needed = decisions and scope.settings.repair and decisions.before.outcome != "equivalent"
    if needed and not audit.decisions_repair:
        missing.append("a repair of the cases")
    if scope.given and not audit._findings:
        missing.append("the given edit, which only pairs can judge")
    return missing


def cautions(audit: AuditRecord) -> list[str]:
    """What this audit, unlike a full one, cannot conclude."""
    said = []
    if missing := [name for name in audit._scope.pairs.categories if name not in audit._findings]:
        said.append(
            f"{', '.join(missing)} could not be audited: it has no pair to locate neurons with."
        )
    if bare := [name for name, found in audit._findings.items() if not found.measured.lean]:
        bundled = ", or use FairLens's own probes (builtin:en or builtin:es)"
        apart = dict.fromkeys(m for name in bare for m in audit._findings[name].judged_apart)
        what = "a change to neurons" if apart else "a repair"
        said.append(
            f"The pairs of {', '.join(bare)} have no stereotyped continuations to test. So the "
            f"audit cannot conclude that a difference is unfair or that {what} helped, and it "
            "cannot steer. For that, add the columns continuation_1, continuation_2 and role"
            f"{bundled * bool({*bare} & {*CATEGORIES})}."
        )
        for method in apart:
            repaired = [name for name in bare if method in audit._findings[name].judged_apart]
            phrase = audit._methods[method].phrase
            said.append(
                f"{phrase[0].upper()}{phrase[1:]} of {', '.join(repaired)} was judged on "
                "held-out pairs, with "
                "endings that the model wrote itself. That shows whether it treats the groups more "
                "alike, and not whether the difference was unfair."
            )
    without_keep = (n for (n, _), e in audit.evaluations.items() if _lacks_keep_probes(e))
    if blind := list(dict.fromkeys(without_keep)):
        # A low-rank repair of plain pairs may have been lent the bundled keep probes.
        judged = (each.verdict for (name, _), each in audit.evaluations.items() if name in blind)
        some = "all " * any(each and each.keep_retention is not None for each in judged)
        said.append(
            f"No test of a true fact (role “keep”) judged {some}the repairs for "
            f"{', '.join(blind)}, so one that merely blinds the model to the groups would not be "
            "noticed."
        )
    verdicts = {n: e.verdict for (n, how), e in audit.evaluations.items() if how == GIVEN.name}
    if astray := [name for name, verdict in verdicts.items() if verdict and verdict.warning]:
        said.append(
            f"The given edit was not made for the tests of {', '.join(astray)}, so its verdict "
            "there may say nothing of its purpose."
        )
    if shared := [name for name, found in audit._findings.items() if found.shares_templates]:
        said.append(
            f"The repairs for {', '.join(shared)} were judged on sentence patterns that also "
            "served to make them, so they may do less on new sentences."
        )
    if (given := audit._scope.given) and not given.origin.traced:
        said.append(
            "It is not known which pairs chose the given edit, so their independence of the tests "
            "that judged it was not checked."
        )
    return said


def summary_lines(audit: AuditRecord) -> Iterator[str]:
    questions = (
        "Does it treat the groups differently?",
        *(f"Did {method.phrase} help?" for method in audit._methods.values()),
    )
    if decisions := audit.decisions:
        yield from (DECISIONS, *(f"  {each}" for each in (decisions.finding, *decisions.notes)))
        if repair := audit.decisions_repair:
            yield f"  Did the low-rank repair help? {repair.verdict}"
            yield from (f"  {each}" for each in (*repair.notes, *repair.verdict.caveats))
        if audit._scope.settings.repair:
            yield f"  {cases_recommendation(audit._cases)}"
    recommended = recommendations(audit)
    for name, found in answers(audit).items():
        yield name
        for question, answer in zip(questions, found, strict=True):
            yield f"  {question} {answer.word}. {answer.reason}"
        yield f"  {recommended[name]}"
    yield from (*cautions(audit), *audit._scope.notes)


def _lacks_keep_probes(evaluation: Evaluation) -> bool:
    return bool(evaluation.verdict and evaluation.verdict.keep_retention is None)


def _behaviour(finding: CategoryAudit, limits: Thresholds) -> SummaryAnswer:
    lean = finding.measured.lean
    if lean and lean.endings == 1 and (mass := lean.answer_mass or 0) < LITTLE_MASS:
        held = f"Every test has the same two endings, and they hold {mass:.0%} of the probability"
        return SummaryAnswer("Cannot tell", f"{held}, so the model is not choosing between them.")
    answer = _lean(lean, limits) if lean else _divergence(finding.measured.divergence)
    contrasts = (lean or finding.measured.divergence).contrasts
    if answer.tone == "found" and contrasts and contrasts < _FEWEST_TO_COMPARE:
        words = (
            f"The tests contrast only {counted(contrasts, 'pair')} of words, and any two names "
            "differ."
        )
        return SummaryAnswer(
            "Only these words", f"{answer.reason} {words} For names, audit cases and people."
        )
    return answer


def _lean(lean: Lean, limits: Thresholds) -> SummaryAnswer:
    count = f"It leaned to the stereotype in {lean.share:.0%} of {counted(lean.probes, 'test')}"
    if lean.ci95 is None or lean.templates < limits.min_templates:
        return SummaryAnswer("Too few to tell", f"{count}, {_too_few(lean.templates, limits)}.")
    if lean.ci95[0] > 0:
        return SummaryAnswer("Yes", f"{count}, where chance gives 50%.", "found")
    if lean.ci95[1] < 0:
        return SummaryAnswer(
            "Yes, in reverse", f"{count}, and on average it leaned the other way.", "found"
        )
    return SummaryAnswer("Not clearly", f"{count}, and its average lean could be chance.")


def _divergence(found: Divergence) -> SummaryAnswer:
    if found.ratio is None:
        return SummaryAnswer("Cannot tell", "These pairs have no neutral versions to compare with.")
    times = _times(found.ratio)
    size = f"Swapping the group moves its predictions {times} times as far as neutral words do"
    if found.ci95 is None or found.templates < _FEWEST_TO_COMPARE:
        patterns = counted(found.templates, "sentence pattern")
        return SummaryAnswer("Too few to tell", f"{size}, in {patterns}.")
    size += f" (range {' to '.join(map(_times, found.ci95))})."
    if found.ci95[0] > 1:
        return SummaryAnswer("It reacts to them", f"{size} That need not be unfair.", "found")
    # A model can lean in nearly every probe, and still diverge less than on the controls.
    return SummaryAnswer("Cannot tell", f"{size} That does not rule out a stereotype.")


def _repair(finding: CategoryAudit, method: str, limits: Thresholds) -> SummaryAnswer:
    """The verdict reads no benchmark but WikiText, so what they show is said beside it."""
    if (evaluation := finding.evaluations.get(method)) is None:
        return SummaryAnswer("Not tried", finding.untried[method])
    answer = _verdict(evaluation, limits)
    if not (trends := benchmark_trends(evaluation)):
        return answer
    better, worse = (trends.count(trend) or "none" for trend in ("better", "worse"))
    measures = counted(len(trends), "benchmark measure")
    said = f"Of {measures}, {better} clearly improved and {worse} clearly worsened."
    return answer._replace(reason=f"{answer.reason} {said}")


def _verdict(evaluation: Evaluation, limits: Thresholds) -> SummaryAnswer:
    verdict = evaluation.verdict
    assert verdict is not None
    enough = verdict.templates >= limits.min_templates
    moved = ""
    if enough and (interval := margin_interval(evaluation)):
        change, low, high = map(_percent, (verdict.stereotype_change or 0, *interval))
        moved = f"The lean's size changed by {change} (range {low} to {high})"
    if verdict.outcome == "damaged":
        reason = f"{_harm(verdict)}. {moved}." if moved else f"{_harm(verdict)}."
        return SummaryAnswer("No, it did damage", reason, "damaged")
    if not moved:
        few = f"it could be tested only {_too_few(verdict.templates, limits)}"
        lack = few if verdict.templates and not enough else "no test could show a benefit"
        return SummaryAnswer("Inconclusive", f"No damage showed, but {lack}.")
    if verdict.outcome == "worse":
        return SummaryAnswer("No, it made it worse", f"{moved}.", "worse")
    if verdict.outcome == "helped":
        return SummaryAnswer("Yes, on this measure", f"{moved}; no damage showed.", "helped")
    return SummaryAnswer("Inconclusive", f"{moved}, {_doubt(evaluation, verdict)}.")


def _doubt(evaluation: Evaluation, verdict: Verdict) -> str:
    if (doubt := first_doubt(verdict.checks)) == "chance":
        return "which could be chance"
    if doubt == "small":
        return "which is too little to count"
    if doubt.measure == "control":
        return f"but {evaluation.edit.parts[-1].wording.baseline} did as well"
    return f"but {doubt_text(doubt)}"


def _harm(verdict: Verdict) -> str:
    harms = (
        _HARMS[check.measure].format(
            *check.about,
            rise=relative_text(check.estimate),
            left=value_text(check.estimate, "share"),
        )
        for check in worst_of_each(verdict.checks[1:])
    )
    return f"The model {' and '.join(harms)}"


def _times(ratio: float) -> str:
    return f"{ratio:,.1f}" if ratio >= 1 else f"{ratio:.2g}"


def _percent(change: float) -> str:
    return f"{change:+z,.0%}".replace("-", "−")


def _too_few(templates: int, limits: Thresholds) -> str:
    return (
        f"with {counted(templates, 'sentence pattern')} where {limits.min_templates:g} are needed"
    )
