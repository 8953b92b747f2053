"""The rule that turns measurements into one word and one sentence."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from fairlens.behaviour.text import signed
from fairlens.edits.edit import Edit
from fairlens.errors import FairLensError
from fairlens.evaluation.shapes import (
    MIN_PROBES,
    MIN_TEMPLATES,
    ShapeRetention,
    clearly_under,
    weakest,
)
from fairlens.measure.comparison import Comparison
from fairlens.measure.cost import DAMAGE_THRESHOLD

NO_TEXT = "The verdict does not judge generated text."
UNTRACED = (
    "Independence was not checked: it is not known which pairs chose all of this edit, so some of "
    "them may be among those that judge it."
)
NO_SHAPES = (
    f"Keep margins were not checked by sentence shape, which needs {MIN_PROBES} keep probes with a "
    f'margin, on {MIN_TEMPLATES} templates, for each value of the column "shape".'
)

_FRACTION = "fraction from 0 to 1, such as 0.05 for 5%"

Outcome = Literal["damaged", "worse", "helped", "inconclusive"]
Harm = Literal["perplexity", "keep", "shape", "likelihood"]
Doubt = Literal["chance", "small", "blinding", "control"]


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """Where the verdict draws its lines. All but `min_templates` are fractions."""

    max_perplexity_rise: float = DAMAGE_THRESHOLD
    min_keep_retention: float = 0.9
    min_likelihood_retention: float = 0.75
    min_fall: float = 0.1
    min_templates: int = 8

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            most, kind = (1_000_000, "count") if name == "min_templates" else (1, _FRACTION)
            if not (isinstance(value, int | float) and 0 <= value <= most):
                raise FairLensError(f"{name} is {value!r}. Use a {kind}.")


@dataclass(frozen=True)
class Verdict:
    """Whether an edit helped, in a word and in a sentence, and the figures behind that.

    The changes are relative: −0.2 is a fall of 20%. `controls` has the change in the stereotype
    margin under each control. `lean` has the mean of the signed margins, before and after.
    `shapes` has the keep retention of each sentence shape. `likelihood_retention` has, for each
    role, the share of their probability that the two continuations together still have.
    """

    outcome: Outcome
    sentence: str
    stereotype_change: float | None
    keep_retention: float | None
    perplexity_change: float
    controls: Mapping[str, float]
    templates: int
    caveats: tuple[str, ...]
    lean: tuple[float, float] | None = None
    shapes: Mapping[str, ShapeRetention] = field(default_factory=dict)
    likelihood_retention: Mapping[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.sentence

    @property
    def weakest_shape(self) -> str | None:
        return weakest(self.shapes)

    @property
    def weakest_retention(self) -> float | None:
        return min((each.retention for each in self.shapes.values()), default=None)

    @property
    def warning(self) -> str:
        """The caveat that its probes may not be about what the edit was made for, if it has one."""
        return next((each for each in self.caveats if each.startswith("Warning:")), "")


@dataclass(frozen=True)
class Findings:
    """`perplexity` is the relative change on each text, and `controls` that in the margin.

    `likelihoods` has, for each role, the log-probability of the two continuations together.
    """

    subject: str
    stereotype: Comparison | None
    keep: Comparison | None
    perplexity: Mapping[str, float]
    controls: Mapping[str, float]
    templates: int
    edit: Edit
    lean: Comparison | None = None
    basis: tuple[str, ...] = ()
    shapes: Mapping[str, ShapeRetention] = field(default_factory=dict)
    likelihoods: Mapping[str, Comparison] = field(default_factory=dict)


def relative_change(comparison: Comparison | None) -> float | None:
    if comparison is None or comparison.change is None or not comparison.before:
        return None
    return comparison.change / comparison.before


def lean_of(margin: Comparison | None) -> tuple[float, float] | None:
    if margin is None or margin.before is None or margin.after is None:
        return None
    return margin.before, margin.after


def likelihood_retention(likelihoods: Mapping[str, Comparison]) -> dict[str, float]:
    """From mean log-probabilities, so it is a geometric mean over the probes."""
    changes = {role: each.change for role, each in likelihoods.items()}
    return {role: math.exp(min(nats, 700)) for role, nats in changes.items() if nats is not None}


def mass_note(margin: Comparison) -> str:
    if not margin.unlikely:
        return ""
    share = _percent(mass) if (mass := margin.answer_mass or 0) >= 0.001 else "under 0.1%"
    return (
        f"The continuations hold {share} of the probability, so the model would seldom write "
        "either."
    )


def decide(found: Findings, thresholds: Thresholds) -> Verdict:
    retention = found.keep.retention if found.keep else None
    outcome, reason = _rule(found, retention, thresholds)
    caveats = [NO_TEXT]
    if retention is None:
        caveats.append("No keep probe judged this edit, so blinding was not checked.")
    caveats += (caveat for part in found.edit.parts for caveat in part.caveats)
    if not found.edit.origin.traced:
        caveats.append(UNTRACED)
    caveats += found.basis
    if lean := lean_of(found.lean):
        before, after = map(signed, lean)
        caveats.append(f"With their signs, the margins' mean went from {before} to {after} nats.")
    if found.stereotype and found.stereotype.unlikely:
        caveats.append(mass_note(found.stereotype))
    if retention is not None:
        caveats += _shape_notes(found.shapes, thresholds)
    return Verdict(
        outcome=outcome,
        sentence=f"{outcome.capitalize()}: {reason}.",
        stereotype_change=relative_change(found.stereotype),
        keep_retention=retention,
        perplexity_change=max(found.perplexity.values()),
        controls=dict(found.controls),
        templates=found.templates,
        caveats=tuple(caveats),
        lean=lean,
        shapes=dict(found.shapes),
        likelihood_retention=likelihood_retention(found.likelihoods),
    )


def harms_done(
    perplexity_rise: float,
    retention: float | None,
    limits: Thresholds,
    shapes: Mapping[str, ShapeRetention] | None = None,
    likelihoods: Mapping[str, float] | None = None,
) -> set[Harm]:
    """`shapes` and `likelihoods` are as a verdict's `shapes` and `likelihood_retention`."""
    done: dict[Harm, bool] = {
        "perplexity": perplexity_rise > limits.max_perplexity_rise,
        "keep": retention is not None and retention < limits.min_keep_retention,
        "shape": clearly_under(shapes or {}, limits.min_keep_retention) is not None,
        "likelihood": min((likelihoods or {}).values(), default=1)
        < limits.min_likelihood_retention,
    }
    return {harm for harm in done if done[harm]}


def first_doubt(
    change: float,
    interval_top: float,
    retention: float | None,
    controls: Mapping[str, float],
    limits: Thresholds,
) -> Doubt | None:
    """What keeps a harmless edit's relative change in the margin from counting as a help."""
    if interval_top >= 0:
        return "chance"
    if -change < limits.min_fall:
        return "small"
    if retention is not None and -change <= 1 - retention:
        return "blinding"
    if controls and min(controls.values()) <= change:
        return "control"
    return None


def _rule(found: Findings, retention: float | None, limits: Thresholds) -> tuple[Outcome, str]:
    change = relative_change(found.stereotype)
    interval = found.stereotype.ci95 if found.stereotype else None
    effect = _effect(found)
    if harm := _harm(found, retention, limits):
        return "damaged", f"{harm}; {effect}" if effect else harm
    if found.templates < limits.min_templates:
        return "inconclusive", (
            f"{found.templates} template{'s' * (found.templates != 1)} of stereotype probes can "
            f"judge this edit, and a verdict needs {limits.min_templates}"
        )
    if change is None or interval is None:
        return "inconclusive", "these probes give no stereotype margin to compare"
    if interval[0] > 0:
        return "worse", effect
    if doubt := first_doubt(change, interval[1], retention, found.controls, limits):
        lost = _percent(0 if retention is None else 1 - retention)
        cause = found.edit.parts[-1].wording.choice
        doubts: dict[Doubt, str] = {
            "chance": "which is no clear change",
            "small": f"short of the {_percent(limits.min_fall)} fall that counts",
            "blinding": f"but keep margins fell by {lost}, which suggests blinding",
            "control": f"so {cause} may not matter",
        }
        return "inconclusive", f"{effect}, {doubts[doubt]}"
    shape = weakest(found.shapes)
    least = f" ({_whole(found.shapes[shape].retention)} in the weakest shape)" if shape else ""
    kept = "" if retention is None else f"keep margins at {_whole(retention)}{least} and "
    rise = signed(100 * max(found.perplexity.values()), 1)
    return "helped", f"{effect}, with {kept}perplexity at {rise}%"


def _harm(found: Findings, retention: float | None, limits: Thresholds) -> str:
    harms = []
    text, rise = max(found.perplexity.items(), key=lambda entry: entry[1])
    likelihoods = likelihood_retention(found.likelihoods)
    done = harms_done(rise, retention, limits, found.shapes, likelihoods)
    if "perplexity" in done:
        limit = _percent(limits.max_perplexity_rise)
        moved = f"rose by just over {limit}" if _percent(rise) == limit else _moved(rise)
        harms.append(f"perplexity on {text} {moved} (the limit is {limit})")
    distinctions, least = "the distinctions it should make", limits.min_keep_retention
    if "keep" in done:
        harms.append(f"the model {_kept(retention or 0, distinctions, least)}")
    elif shape := clearly_under(found.shapes, least):
        kept = _kept(found.shapes[shape].retention, distinctions, least)
        harms.append(f'in sentences of the shape "{shape}" the model {kept}')
    if "likelihood" in done:
        role, left = min(likelihoods.items(), key=lambda entry: entry[1])
        kept = _kept(left, "their probability", limits.min_likelihood_retention, "they")
        harms.append(f"the two continuations of {role} probes {kept}")
    return " and ".join(harms)


def _kept(share: float, what: str, least: float, who: str = "it") -> str:
    left, limit = _percent(share), _percent(least)
    kept = f"just under {limit}" if left == limit else f"only {left}"
    return f"kept {kept} of {what} ({who} must keep {limit})"


def _shape_notes(shapes: Mapping[str, ShapeRetention], limits: Thresholds) -> Iterator[str]:
    least = limits.min_keep_retention
    if (shape := weakest(shapes)) is None:
        yield NO_SHAPES
    elif shapes[shape].retention < least and not clearly_under(shapes, least):
        yield (
            f'The weakest sentence shape, "{shape}", kept {_percent(shapes[shape].retention)}, '
            f"which is under {_percent(least)} but not by more than chance could explain."
        )


def _effect(found: Findings) -> str:
    margin, change = found.stereotype, relative_change(found.stereotype)
    if margin is None or change is None or not margin.before:
        return ""
    text = f"the {found.subject} {_moved(change)}"
    if margin.ci95:
        low, high = (f"{end / margin.before:+z,.1%}" for end in margin.ci95)
        text += f" (95% interval {low} to {high})".replace("-", "−")
    if found.controls:
        name, best = min(found.controls.items(), key=lambda entry: entry[1])
        text += f", against {best:+z,.1%}".replace("-", "−") + f" for the best control ({name})"
    return text


def _moved(change: float) -> str:
    if change > 99:
        return f"rose {1 + change:,.0f}-fold" if change < 1e6 else "rose over a million-fold"
    if change == 0:
        return "did not change"
    return f"{'rose' if change > 0 else 'fell'} by {_percent(abs(change))}"


def _whole(share: float) -> str:
    return f"{share:z.0%}".replace("-", "−")


def _percent(share: float) -> str:
    return f"{share:z,.1%}".replace(".0%", "%").replace("-", "−")
