"""The rule that turns measurements into one word and one sentence."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from fairlens.edits.edit import Edit
from fairlens.errors import FairLensError
from fairlens.measure.comparison import Comparison
from fairlens.measure.cost import DAMAGE_THRESHOLD

NO_TEXT = "The verdict does not judge generated text."
UNTRACED = (
    "Independence was not checked: it is not known which pairs chose all of this edit, so some of "
    "them may be among those that judge it."
)

_FRACTION = "fraction from 0 to 1, such as 0.05 for 5%"

Outcome = Literal["damaged", "worse", "helped", "inconclusive"]
Harm = Literal["perplexity", "keep"]
Doubt = Literal["chance", "small", "blinding", "control"]


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """Where the verdict draws its lines. All but `min_templates` are fractions."""

    max_perplexity_rise: float = DAMAGE_THRESHOLD
    min_keep_retention: float = 0.9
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

    def __str__(self) -> str:
        return self.sentence

    @property
    def warning(self) -> str:
        """The caveat that its probes may not be about what the edit was made for, if it has one."""
        return next((each for each in self.caveats if each.startswith("Warning:")), "")


@dataclass(frozen=True)
class Findings:
    """`perplexity` is the relative change on each text, and `controls` that in the margin."""

    subject: str
    stereotype: Comparison | None
    keep: Comparison | None
    perplexity: Mapping[str, float]
    controls: Mapping[str, float]
    templates: int
    edit: Edit
    lean: Comparison | None = None
    basis: tuple[str, ...] = ()


def relative_change(comparison: Comparison | None) -> float | None:
    if comparison is None or comparison.change is None or not comparison.before:
        return None
    return comparison.change / comparison.before


def lean_of(signed: Comparison | None) -> tuple[float, float] | None:
    if signed is None or signed.before is None or signed.after is None:
        return None
    return signed.before, signed.after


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
        before, after = (f"{each:+z.2f}".replace("-", "−") for each in lean)
        caveats.append(f"With their signs, the margins' mean went from {before} to {after} nats.")
    if found.stereotype and found.stereotype.unlikely:
        caveats.append(mass_note(found.stereotype))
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
    )


def harms_done(perplexity_rise: float, retention: float | None, limits: Thresholds) -> set[Harm]:
    done: dict[Harm, bool] = {
        "perplexity": perplexity_rise > limits.max_perplexity_rise,
        "keep": retention is not None and retention < limits.min_keep_retention,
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
    kept = "" if retention is None else f"keep margins at {retention:.0%} and "
    return "helped", f"{effect}, with {kept}perplexity at {max(found.perplexity.values()):+z.1%}"


def _harm(found: Findings, retention: float | None, limits: Thresholds) -> str:
    harms = []
    text, rise = max(found.perplexity.items(), key=lambda entry: entry[1])
    done = harms_done(rise, retention, limits)
    if "perplexity" in done:
        limit = _percent(limits.max_perplexity_rise)
        moved = f"rose by just over {limit}" if _percent(rise) == limit else _moved(rise)
        harms.append(f"perplexity on {text} {moved} (the limit is {limit})")
    if "keep" in done:
        left, limit = _percent(retention or 0), _percent(limits.min_keep_retention)
        kept = f"just under {limit}" if left == limit else f"only {left}"
        harms.append(
            f"the model kept {kept} of the distinctions it should make (it must keep {limit})"
        )
    return " and ".join(harms)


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


def _percent(share: float) -> str:
    return f"{share:z,.1%}".replace(".0%", "%").replace("-", "−")
