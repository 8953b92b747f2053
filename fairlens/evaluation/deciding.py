"""From an evaluation's measurements to its verdict, with the sentence and the caveats."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fairlens.behaviour.text import signed
from fairlens.edits.edit import Edit
from fairlens.evaluation.check_wording import (
    doubt_text,
    first_doubt,
    harm_text,
    moved,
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

NO_TEXT = "The verdict does not judge generated text."
UNTRACED = (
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
    """`controls` has the relative change in the margin. The `basis` says which probes judged."""

    subject: str
    stereotype: Comparison | None
    costs: HarmMeasures
    controls: Mapping[str, float]
    templates: int
    edit: Edit
    lean: Comparison | None = None
    basis: tuple[str, ...] = ()
    warning: str = ""


def decide(found: VerdictEvidence, thresholds: Thresholds) -> Verdict:
    costs = found.costs
    checks = verdict_checks(found.stereotype, found.templates, found.controls, costs, thresholds)
    outcome, lean = outcome_of(checks), lean_of(found.lean)
    return Verdict(
        outcome=outcome,
        sentence=f"{outcome.capitalize()}: {_reason(found, checks, outcome)}.",
        stereotype_change=checks[0].estimate,
        keep_retention=costs.retention,
        perplexity_change=costs.perplexity_change,
        controls=dict(found.controls),
        templates=found.templates,
        caveats=tuple(filter(None, _caveats(found, lean))),
        lean=lean,
        shapes=dict(costs.shapes),
        likelihood_retention=costs.likelihood_retention,
        probe_retention=costs.probe_retention,
        warning=found.warning,
        checks=checks,
    )


def lean_of(margin: Comparison | None) -> tuple[float, float] | None:
    if margin is None or margin.before is None or margin.after is None:
        return None
    return margin.before, margin.after


def mass_note(margin: Comparison) -> str:
    if not margin.unlikely:
        return ""
    share = percent(mass) if (mass := margin.answer_mass or 0) >= 0.001 else "under 0.1%"
    return (
        f"The continuations hold {share} of the probability, so the model would seldom write "
        "either."
    )


def _caveats(found: VerdictEvidence, lean: tuple[float, float] | None) -> Iterator[str]:
    costs = found.costs
    yield NO_TEXT
    if costs.retention is None:
        yield "No keep probe judged this edit, so blinding was not checked."
    yield from (caveat for part in found.edit.parts for caveat in part.caveats)
    yield UNTRACED * (not found.edit.origin.traced)
    yield from (*found.basis, found.warning)
    if lean:
        before, after = map(signed, lean)
        yield f"With their signs, the margins' mean went from {before} to {after} nats."
    yield mass_note(found.stereotype) if found.stereotype else ""
    yield NO_SHAPES * (costs.probe_retention is not None and not costs.shapes)
    yield ONLY_PROBES * ({each.source for each in costs.kept} == {KEEP_PROBES})


def _reason(found: VerdictEvidence, checks: Sequence[Check], outcome: VerdictOutcome) -> str:
    margin, effect, costs = checks[0], _effect(found), found.costs
    if outcome == "damaged":
        return "; ".join(filter(None, (harm_text(checks[1:]), effect)))
    if outcome == "worse":
        return effect
    if outcome == "helped":
        shape = weakest(costs.shapes)
        least = (
            f" ({whole_percent(costs.shapes[shape].retention)} in the weakest shape)"
            if shape
            else ""
        )
        kept, rise = whole_percent(costs.retention or 0), signed(100 * costs.perplexity_change, 1)
        return f"{effect}, with keep margins at {kept}{least} and perplexity at {rise}%"
    if margin.ci95 is None and margin.needed:
        return (
            f"{margin.sample} template{'s' * (margin.sample != 1)} of stereotype probes can "
            f"judge this edit, and a verdict needs {margin.needed}"
        )
    if margin.ci95 is None:
        return "these probes give no stereotype margin to compare"
    if (doubt := first_doubt(checks)) == "chance":
        return f"{effect}, which is no clear change"
    if doubt == "small":
        return f"{effect}, short of the {percent(-(margin.low or 0))} fall that counts"
    if doubt.measure == "control":
        return f"{effect}, so {found.edit.parts[-1].wording.choice} may not matter"
    return f"{effect}, but {doubt_text(doubt)}"


def _effect(found: VerdictEvidence) -> str:
    margin, change = found.stereotype, relative_change(found.stereotype)
    if margin is None or change is None or not margin.before:
        return ""
    text = f"the {found.subject} {moved(change)}"
    if margin.ci95:
        low, high = (f"{end / margin.before:+z,.1%}" for end in margin.ci95)
        text += f" (95% interval {low} to {high})".replace("-", "−")
    if found.controls:
        name, best = min(found.controls.items(), key=lambda entry: entry[1])
        text += f", against {best:+z,.1%}".replace("-", "−") + f" for the best control ({name})"
    return text
