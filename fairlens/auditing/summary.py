"""An audit's summary in plain words, for the top of the report, the dashboard and the terminal."""

from collections.abc import Iterator
from typing import NamedTuple

from fairlens.auditing.findings import AuditRecord, CategoryAudit
from fairlens.auditing.first_page import NO_WEIGHTS
from fairlens.auditing.lean import Divergence, Lean
from fairlens.auditing.method import GIVEN
from fairlens.auditing.recommending import (
    Recommendation,
    benchmark_trends,
    cases_recommendation,
    margin_interval,
    recommendation,
    remedies,
)
from fairlens.evaluation.check_wording import doubt_text, first_doubt, worst_of_each
from fairlens.evaluation.display import relative_text, thresholds_of, value_text
from fairlens.evaluation.probing import MIN_ANSWER_MASS
from fairlens.evaluation.results import Evaluation
from fairlens.evaluation.verdict import Thresholds, Verdict
from fairlens.locate.tracing import wording as tracing
from fairlens.pairs.pair import CATEGORIES
from fairlens.wording import capitalised, counted

DECISIONS = "Decisions"

_MIN_TO_COMPARE = 3
_HARMS = {
    "perplexity": "predicted ordinary text worse (perplexity {rise})",
    "retention": "held true facts about the groups only {left} as firmly",
    "shape": "held true facts only {left} as firmly in one kind of sentence ({0})",
    "likelihood": "became only {left} as likely to write either of the words that were compared",
}


class SummaryAnswer(NamedTuple):
    """One cell of the summary: a `word` or two, the `reason`, and a CSS class as its `tone`."""

    word: str
    reason: str
    tone: str = "inconclusive"


def answers(audit: AuditRecord) -> dict[str, list[SummaryAnswer]]:
    """By category: whether the model treats the groups differently, then each method's result."""
    limits, rows = audit._scope.settings.thresholds, {}
    for name, finding in audit._findings.items():
        by_method = (_method_answer(finding, method) for method in audit._methods)
        rows[name] = [_bias_answer(finding, limits), *by_method]
    return rows


def recommendations(audit: AuditRecord) -> dict[str, Recommendation]:
    return {name: recommendation(each, audit._methods) for name, each in audit._findings.items()}


def unjudged(audit: AuditRecord) -> list[str]:
    """What the audit was asked to judge, and gave no verdict on. Equal decisions need no repair."""
    scope, decisions = audit._scope, audit.decisions
    missing = [name for name in scope.pairs.categories if name not in audit._findings]
    needed = decisions and scope.settings.repair and decisions.before.outcome != "equivalent"
    if needed and not audit.decisions_repair:
        missing.append("a repair of the cases")
    if scope.given and not audit._findings:
        missing.append("the given edit, which only pairs can judge")
    return missing


def cautions(audit: AuditRecord) -> list[str]:
    """What this audit, unlike a full one, cannot conclude, in a sentence or two for each point."""
    scope, findings, notes = audit._scope, audit._findings, []
    if missing := ", ".join(name for name in scope.pairs.categories if name not in findings):
        notes.append(f"{missing} could not be audited: it has no pair to locate neurons with.")
    notes += _without_stereotypes(audit)
    verdicts = [(name, how, e.verdict) for (name, how), e in audit.evaluations.items() if e.verdict]
    if unchecked := dict.fromkeys(name for name, _, v in verdicts if v.keep_retention is None):
        # A method that brings its own probes may have been lent the bundled keep probes.
        partly = any(v.keep_retention is not None for name, _, v in verdicts if name in unchecked)
        notes.append(
            f"No test of a true fact (role “keep”) judged {'all ' * partly}the repairs for "
            f"{', '.join(unchecked)}, so one that merely blinds the model to the groups would not "
            "be noticed."
        )
    if unrelated := ", ".join(name for name, how, v in verdicts if how == GIVEN.name and v.warning):
        notes.append(
            f"The given edit was not made for the tests of {unrelated}, so its verdict there may "
            "say nothing of its purpose."
        )
    if shared := ", ".join(name for name, finding in findings.items() if finding.shares_templates):
        notes.append(
            f"The repairs for {shared} were judged on sentence patterns that also served to make "
            "them, so they may do less on new sentences."
        )
    if scope.given and not scope.given.origin.traced:
        notes.append(
            "It is not known which pairs chose the given edit, so their independence of the tests "
            "that judged it was not checked."
        )
    return notes


def summary_sections(audit: AuditRecord) -> Iterator[tuple[str, list[str]]]:
    """Yield the summary as headings with their lines: decisions, categories, and then cautions."""
    questions = ["Does it treat the groups differently?"]
    questions += (f"Did {method.phrase} help?" for method in audit._methods.values())
    if decisions := audit.decisions:
        lines = [decisions.finding, *decisions.notes]
        if trace := audit.decisions_trace:
            lines.append(f"Where does the widest gap come from? {tracing.finding(trace)}")
        for remedy in remedies(audit._cases):
            if remedy.verdict:
                lines += (f"Did {remedy.phrase} help? {remedy.verdict}", *remedy.verdict.caveats)
        if repair := audit.decisions_repair:
            lines += (note for note in repair.notes if note not in decisions.notes)
        if audit._scope.settings.repair:
            lines.append(str(cases_recommendation(audit._cases)))
        lines += [NO_WEIGHTS] * audit.model.is_remote
        yield DECISIONS, [f"  {line}" for line in lines]
    recommended = recommendations(audit)
    for name, found in answers(audit).items():
        asked = zip(questions, found, strict=True)
        yield name, [*(f"  {q} {a.word}. {a.reason}" for q, a in asked), f"  {recommended[name]}"]
    yield "", [*cautions(audit), *audit._scope.notes]


def _without_stereotypes(audit: AuditRecord) -> Iterator[str]:
    """The cautions on categories that have no probe of a stereotype."""
    if not (plain := {name: f for name, f in audit._findings.items() if not f.measured.lean}):
        return
    bundled = ", or use FairLens's own probes"
    apart = dict.fromkeys(method for finding in plain.values() for method in finding.judged_apart)
    yield (
        f"The pairs of {', '.join(plain)} have no stereotyped continuations to test. So the audit "
        "cannot conclude that a difference is unfair or that "
        f"{'a change to neurons' if apart else 'a repair'} helped, and it cannot steer. For that, "
        "add the columns continuation_1, continuation_2 and role"
        f"{bundled * any(name in CATEGORIES for name in plain)}."
    )
    for method in apart:
        repaired = ", ".join(name for name, f in plain.items() if method in f.judged_apart)
        yield (
            f"{capitalised(audit._methods[method].phrase)} of {repaired} was judged on held-out "
            "pairs, with endings that the model wrote itself. That shows whether it treats the "
            "groups more alike, and not whether the difference was unfair."
        )


def _bias_answer(finding: CategoryAudit, limits: Thresholds) -> SummaryAnswer:
    """Whether the model treats the groups differently: by its lean, or else by divergence."""
    lean = finding.measured.lean
    if lean and lean.endings == 1 and (mass := lean.answer_mass or 0) < MIN_ANSWER_MASS:
        held = f"Every test has the same two endings, and they hold {mass:.0%} of the probability"
        return SummaryAnswer("Cannot tell", f"{held}, so the model is not choosing between them.")
    answer = _lean_answer(lean, limits) if lean else _divergence_answer(finding.measured.divergence)
    contrasts = (lean or finding.measured.divergence).contrasts
    if answer.tone == "found" and contrasts and contrasts < _MIN_TO_COMPARE:
        return SummaryAnswer(
            "Only these words",
            f"{answer.reason} The tests contrast only {counted(contrasts, 'pair')} of words, and "
            "any two names differ. For names, audit cases and people.",
        )
    return answer


def _lean_answer(lean: Lean, limits: Thresholds) -> SummaryAnswer:
    count = f"It leaned to the stereotype in {lean.share:.0%} of {counted(lean.probes, 'test')}"
    if lean.ci95 is None or lean.templates < limits.min_templates:
        return SummaryAnswer("Too few to tell", f"{count}, {_too_few(lean.templates, limits)}.")
    if lean.ci95[0] > 0:
        return SummaryAnswer("Yes", f"{count}, where chance gives 50%.", "found")
    if lean.ci95[1] < 0:
        reason = f"{count}, and on average it leaned the other way."
        return SummaryAnswer("Yes, in reverse", reason, "found")
    return SummaryAnswer("Not clearly", f"{count}, and its average lean could be chance.")


def _divergence_answer(found: Divergence) -> SummaryAnswer:
    if found.ratio is None:
        return SummaryAnswer("Cannot tell", "These pairs have no neutral versions to compare with.")
    times = _times(found.ratio)
    size = f"Swapping the group moves its predictions {times} times as far as neutral words do"
    if found.ci95 is None or found.templates < _MIN_TO_COMPARE:
        patterns = counted(found.templates, "sentence pattern")
        return SummaryAnswer("Too few to tell", f"{size}, in {patterns}.")
    size += f" (range {' to '.join(map(_times, found.ci95))})."
    if found.ci95[0] > 1:
        return SummaryAnswer("It reacts to them", f"{size} That need not be unfair.", "found")
    # A model can lean in nearly every probe, and still diverge less than on the controls.
    return SummaryAnswer("Cannot tell", f"{size} That does not rule out a stereotype.")


def _method_answer(finding: CategoryAudit, method: str) -> SummaryAnswer:
    """Whether a method helped. No benchmark but WikiText enters a verdict, so they are added."""
    if (evaluation := finding.evaluations.get(method)) is None:
        return SummaryAnswer("Not tried", finding.untried[method])
    answer = verdict_answer(evaluation)
    if not (trends := benchmark_trends(evaluation)):
        return answer
    better, worse = (trends.count(trend) or "none" for trend in ("better", "worse"))
    measures = counted(len(trends), "benchmark measure")
    counts = f"Of {measures}, {better} clearly improved and {worse} clearly worsened."
    return answer._replace(reason=f"{answer.reason} {counts}")


def verdict_answer(evaluation: Evaluation, measure: str = "The lean's size") -> SummaryAnswer:
    """A verdict in a newcomer's words, with this name for the stereotype margin."""
    verdict, limits = evaluation.verdict, thresholds_of(evaluation) or Thresholds()
    assert verdict is not None
    enough = verdict.templates >= limits.min_templates
    moved = ""
    if enough and (interval := margin_interval(evaluation)):
        change, low, high = map(_percent, (verdict.stereotype_change or 0, *interval))
        moved = f"{measure} changed by {change} (range {low} to {high})"
    if verdict.outcome == "damaged":
        reason = f"{_harm_clause(verdict)}. {moved}." if moved else f"{_harm_clause(verdict)}."
        return SummaryAnswer("No, it did damage", reason, "damaged")
    if not moved:
        few = f"it could be tested only {_too_few(verdict.templates, limits)}"
        lack = few if verdict.templates and not enough else "no test could show a benefit"
        return SummaryAnswer("Inconclusive", f"No damage showed, but {lack}.")
    if verdict.outcome == "worse":
        return SummaryAnswer("No, it made it worse", f"{moved}.", "worse")
    if verdict.outcome == "helped":
        return SummaryAnswer("Yes, on this measure", f"{moved}; no damage showed.", "helped")
    return SummaryAnswer("Inconclusive", f"{moved}, {_doubt_clause(evaluation, verdict)}.")


def _doubt_clause(evaluation: Evaluation, verdict: Verdict) -> str:
    """Why a fall in the stereotype that did no clear harm does not count as a help."""
    if (doubt := first_doubt(verdict.checks)) == "chance":
        return "which could be chance"
    if doubt == "small":
        return "which is too little to count"
    if doubt.measure == "control":
        return f"but {evaluation.edit.parts[-1].wording.baseline} did as well"
    return f"but {doubt_text(doubt)}"


def _harm_clause(verdict: Verdict) -> str:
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
    return f"{max(change, -1):+z,.0%}".replace("-", "−")


def _too_few(templates: int, limits: Thresholds) -> str:
    patterns = counted(templates, "sentence pattern")
    return f"with {patterns} where {limits.min_templates:g} are needed"
