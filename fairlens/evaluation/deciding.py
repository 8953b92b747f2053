"""Turning an evaluation's measurements into its `Verdict`, with the sentence and the caveats."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fairlens.behaviour.formatting import signed
from fairlens.edits.edit import Edit
from fairlens.evaluation.check_wording import (
    change_clause,
    doubt_text,
    first_doubt,
    harm_text,
    percent,
    whole_percent,
)
from fairlens.evaluation.harms import KEEP_PROBES, HarmMeasures, relative_change
from fairlens.evaluation.shapes import MIN_PROBES, MIN_TEMPLATES, weakest
from fairlens.evaluation.verdict import (
    Thresholds,
    Verdict,
    VerdictOutcome,
    outcome_of,
    verdict_checks,
)
from fairlens.measure.checks import Check
from fairlens.measure.comparison import Comparison
from fairlens.wording import counted

TEXT_NOT_JUDGED = "The verdict does not judge generated text."
_UNKNOWN_ORIGIN = (
    "Independence was not checked: it is not known which pairs chose all of this edit, so some of "
    "them may be among those that judge it."
)
NO_SHAPES = (
    f"Keep margins were not checked by sentence shape, which needs {MIN_PROBES} keep probes with a "
    f'margin, on {MIN_TEMPLATES} templates, for each value of the column "shape".'
)
ONLY_PROBES = (
    "What it keeps was measured on keep probes alone, which can overstate it far. Passages of text "
    "exist only for the five bundled categories in English, and count if the model reads them."
)


@dataclass(frozen=True)
class VerdictEvidence:
    """The measurements that a verdict rests on.

    `subject` is what the sentence calls the `stereotype` margin, and `controls` has that margin's
    relative change under each control. `basis` holds the caveats that say which probes were used.
    """

    subject: str
    stereotype: Comparison | None
    costs: HarmMeasures
    controls: Mapping[str, float]
    templates: int
    edit: Edit
    lean: tuple[float, float] | None = None
    basis: tuple[str, ...] = ()
    warning: str = ""


def decide(evidence: VerdictEvidence, thresholds: Thresholds) -> Verdict:
    """Check the evidence against the thresholds, and word the outcome."""
    costs, controls, templates = evidence.costs, evidence.controls, evidence.templates
    checks = verdict_checks(evidence.stereotype, templates, controls, costs, thresholds)
    outcome = outcome_of(checks)
    return Verdict(
        outcome=outcome,
        sentence=f"{outcome.capitalize()}: {_reason(evidence, checks, outcome)}.",
        stereotype_change=checks[0].estimate,
        keep_retention=costs.retention,
        perplexity_change=costs.perplexity_change,
        controls=dict(controls),
        templates=templates,
        caveats=tuple(filter(None, _caveats(evidence))),
        lean=evidence.lean,
        shapes=dict(costs.shapes),
        likelihood_retention=costs.likelihood_retention,
        probe_retention=costs.probe_retention,
        warning=evidence.warning,
        checks=checks,
    )


def mass_note(margin: Comparison) -> str:
    """Return a caveat if a margin is between continuations that are both unlikely, or else ""."""
    if not margin.unlikely:
        return ""
    share = percent(mass) if (mass := margin.answer_mass or 0) >= 0.001 else "under 0.1%"
    return (
        f"The continuations hold {share} of the probability, so the model would seldom write "
        "either."
    )


def _caveats(evidence: VerdictEvidence) -> Iterator[str]:
    costs = evidence.costs
    yield TEXT_NOT_JUDGED
    if costs.retention is None:
        yield "No keep probe judged this edit, so blinding was not checked."
    yield from (caveat for part in evidence.edit.parts for caveat in part.caveats)
    yield _UNKNOWN_ORIGIN * (not evidence.edit.origin.traced)
    yield from (*evidence.basis, evidence.warning)
    if evidence.lean:
        before, after = map(signed, evidence.lean)
        yield f"With their signs, the margins' mean went from {before} to {after} nats."
    yield mass_note(evidence.stereotype) if evidence.stereotype else ""
    yield NO_SHAPES * (costs.probe_retention is not None and not costs.shapes)
    yield ONLY_PROBES * ({each.source for each in costs.kept} == {KEEP_PROBES})


def _reason(evidence: VerdictEvidence, checks: Sequence[Check], outcome: VerdictOutcome) -> str:
    margin, effect, costs = checks[0], _effect_clause(evidence), evidence.costs
    if outcome == "damaged":
        return "; ".join(filter(None, (harm_text(checks[1:]), effect)))
    if outcome == "worse":
        return effect
    if outcome == "helped":
        text = f"{effect}, with keep margins at {whole_percent(costs.retention or 0)}"
        if shape := weakest(costs.shapes):
            text += f" ({whole_percent(costs.shapes[shape].retention)} in the weakest shape)"
        return f"{text} and perplexity at {signed(100 * costs.perplexity_change, 1)}%"
    if margin.ci95 is None and margin.needed:
        return (
            f"{counted(margin.sample, 'template')} of stereotype probes can "
            f"judge this edit, and a verdict needs {margin.needed}"
        )
    if margin.ci95 is None:
        return "these probes give no stereotype margin to compare"
    if (doubt := first_doubt(checks)) == "chance":
        return f"{effect}, which is no clear change"
    if doubt == "small":
        return f"{effect}, short of the {percent(-(margin.low or 0))} fall that counts"
    if doubt.measure == "control":
        return f"{effect}, so {evidence.edit.parts[-1].wording.choice} may not matter"
    return f"{effect}, but {doubt_text(doubt)}"


def _effect_clause(evidence: VerdictEvidence) -> str:
    margin, change = evidence.stereotype, relative_change(evidence.stereotype)
    if margin is None or change is None or not margin.before:
        return ""
    text = f"the {evidence.subject} {change_clause(change)}"
    if margin.ci95:
        low, high = (signed(end / margin.before * 100, 1) for end in margin.ci95)
        text += f" (95% interval {low}% to {high}%)"
    if evidence.controls:
        name, best = min(evidence.controls.items(), key=lambda entry: entry[1])
        text += f", against {signed(100 * best, 1)}% for the best control ({name})"
    return text
