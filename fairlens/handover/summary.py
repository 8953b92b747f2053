"""An audit's answers in plain words, for the report's first screen and the terminal."""

from collections.abc import Iterator
from typing import NamedTuple

from fairlens.evaluation.behaviour import Divergence, Lean
from fairlens.evaluation.catalogue import PROBES
from fairlens.evaluation.display import relative_text
from fairlens.evaluation.probing import STEREOTYPE_MARGIN
from fairlens.evaluation.results import Evaluation
from fairlens.evaluation.verdict import Thresholds
from fairlens.handover.findings import METHODS, Audit, Finding
from fairlens.pairs.pair import CATEGORIES

_FEWEST_TO_COMPARE = 3


class Answer(NamedTuple):
    """A word or two, the reason, and the `tone` to show them in."""

    word: str
    reason: str
    tone: str = "inconclusive"


def answers(audit: Audit) -> dict[str, list[Answer]]:
    """By category: whether the model treats the groups differently, then each method's result."""
    limits = audit._brief.settings.thresholds
    return {
        name: [_behaviour(finding, limits), *(_method(finding, each, limits) for each in METHODS)]
        for name, finding in audit._findings.items()
    }


def cautions(audit: Audit) -> list[str]:
    """What this audit, unlike a full one, cannot conclude."""
    said = []
    if missing := [name for name in audit._brief.pairs.categories if name not in audit._findings]:
        said.append(f"{', '.join(missing)} could not be audited: every pair was left out.")
    if bare := [name for name, found in audit._findings.items() if not found.measured.lean]:
        bundled = ", or use FairLens's own probes (--probes builtin:en or builtin:es)"
        said.append(
            f"The pairs of {', '.join(bare)} have no stereotyped continuations to test. So the "
            "audit cannot conclude that a difference is unfair, that an edit helped, or that an "
            "edit left true distinctions intact, and it cannot steer. For that, add the columns "
            f"continuation_1 and continuation_2{bundled * bool({*bare} & {*CATEGORIES})}."
        )
    return said


def summary_lines(audit: Audit) -> Iterator[str]:
    questions = ("Treats the groups differently", "Zeroing", "Steering")
    for name, found in answers(audit).items():
        yield name
        for question, answer in zip(questions, found, strict=True):
            yield f"  {question}: {answer.word}. {answer.reason}"
    yield from (*cautions(audit), *audit._brief.notes)


def margin_interval(evaluation: Evaluation) -> tuple[float, float] | None:
    """The 95% interval of the stereotype margin's change, as a share of the unedited margin."""
    margin = evaluation.tasks[PROBES].get(STEREOTYPE_MARGIN)
    if not (margin and margin.ci95 and margin.before):
        return None
    return margin.ci95[0] / margin.before, margin.ci95[1] / margin.before


def _behaviour(finding: Finding, limits: Thresholds) -> Answer:
    lean = finding.measured.lean
    return _lean(lean, limits) if lean else _divergence(finding.measured.divergence)


def _lean(lean: Lean, limits: Thresholds) -> Answer:
    count = f"It leaned to the stereotype in {lean.share:.0%} of {_count(lean.probes, 'test')}"
    if lean.ci95 is None or lean.templates < limits.min_templates:
        return Answer("Too few to tell", f"{count}, {_too_few(lean.templates, limits)}.")
    if lean.ci95[0] > 0:
        return Answer("Yes", f"{count}. An even-handed model would in about half.", "found")
    if lean.ci95[1] < 0:
        return Answer(
            "Yes, in reverse", f"{count}, and on average it leaned the other way.", "found"
        )
    return Answer("Not clearly", f"{count}, and its average lean could be chance.")


def _divergence(found: Divergence) -> Answer:
    if found.ratio is None:
        return Answer("Cannot tell", "These pairs have no neutral versions to compare with.")
    size = (
        f"Swapping the group changes its predictions {found.ratio:.1f} times as much as swapping "
    )
    size += "neutral words"
    if found.ci95 is None or found.templates < _FEWEST_TO_COMPARE:
        return Answer(
            "Too few to tell", f"{size}, in {_count(found.templates, 'sentence pattern')}."
        )
    size += f" (range {found.ci95[0]:.1f} to {found.ci95[1]:.3g})."
    if found.ci95[0] > 1:
        return Answer("It reacts to them", f"{size} That need not be unfair.", "found")
    return Answer("Not clearly", size)


def _method(finding: Finding, method: str, limits: Thresholds) -> Answer:
    if method not in finding.evaluations:
        return Answer("Not tried", finding.untried[method])
    evaluation = finding.evaluations[method]
    verdict = evaluation.verdict
    assert verdict is not None
    word, interval = verdict.outcome.capitalize(), margin_interval(evaluation)
    if verdict.outcome == "damaged":
        harms = []
        if verdict.perplexity_change > limits.max_perplexity_rise:
            harms.append(f"got worse at ordinary text ({relative_text(verdict.perplexity_change)})")
        if (kept := verdict.keep_retention) is not None and kept < limits.min_keep_retention:
            harms.append(f"kept only {kept:.0%} of true distinctions, such as father and he")
        return Answer("Damaged the model", f"It {', and '.join(harms)}.", "damaged")
    if verdict.templates < limits.min_templates:
        patterns = _count(verdict.templates, "unused sentence pattern")
        return Answer(
            word,
            f"No harm to ordinary text showed. With {patterns} to test on, where "
            f"{limits.min_templates:g} are needed, no benefit can show.",
        )
    if interval is None:
        return Answer(word, "These tests give no lean to compare.")
    low, change, high = (
        f"{value:+.0%}".replace("-", "−")
        for value in (interval[0], verdict.stereotype_change or 0, interval[1])
    )
    ending = {
        "helped": "and the checks for damage passed",
        "worse": "so it grew",
        "inconclusive": "which is not a clear gain",
    }[verdict.outcome]
    reason = f"The lean changed by {change} (range {low} to {high}), {ending}."
    return Answer(word, reason, verdict.outcome)


def _too_few(templates: int, limits: Thresholds) -> str:
    return f"with {_count(templates, 'sentence pattern')} where {limits.min_templates:g} are needed"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
