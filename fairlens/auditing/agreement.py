"""Whether stored and recomputed values agree, given that machines round differently."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from fairlens.behaviour.decisions.results import Decisions
from fairlens.edits.edit import Edit
from fairlens.evaluation.display import value_text
from fairlens.evaluation.repaired import Repair
from fairlens.evaluation.results import Evaluation
from fairlens.locate.effect_files import trace_tensors
from fairlens.locate.effects import Trace
from fairlens.locate.ranking import Grid
from fairlens.locate.scores import Scores, category_scores, trace_in

DEFAULT_TOLERANCE = 0.002

# Rounding does not shrink with the value, so one near 0 is held to this size's tolerance.
_LEAST_SIZE = 0.1
_SHOWN = 3
# A sentence would differ with the last digit that it shows.
_PROSE = re.compile(r"(^|/)(sentence|caveats|warning|note|finding|notes)(/|$)")
# Rounding can move a decision across a line, and these count the decisions on each side of one.
_COUNTED = re.compile(r"select|above_median|impact_ratio|checks|needed|outcome|differs|unreadable")
# What an audit under earlier rules holds of its decisions, and today's define as those did.
_MEASURED = re.compile(
    r"(^|/)(prefill|prompt|case|name|log_odds|by|group|people|gap|change|merit|answer_mass|rate"
    r"|rate_ratio|selected|selected_ratio|above_median|above_median_ratio)$"
)
# A sample size grows without bound as an estimate nears its limit.
_SAME_SAMPLE, _HOPELESS = 0.15, 10_000

_SHARED_NEURONS, _SAME_EFFECT = 0.5, 0.05
# How far a verdict's figures may be from those of another fit of the same thing.
_EFFECTS = {
    "stereotype_change": ("margin change", _SAME_EFFECT),
    "keep_retention": ("keep retention", _SAME_EFFECT),
    "gap_change": ("gap change", _SAME_EFFECT),
    "merit_retention": ("merit retention", _SAME_EFFECT),
}
_OF_A_LORA = _EFFECTS | {"perplexity_change": ("perplexity change", 0.01)}


@dataclass(frozen=True)
class ReplayCheck:
    name: str
    agrees: bool
    detail: str = ""


@dataclass(frozen=True)
class Replay:
    """The result of `replay`. `notes` say how this machine differs from the audit's."""

    checks: tuple[ReplayCheck, ...]
    notes: tuple[str, ...] = ()

    @property
    def agrees(self) -> bool:
        return all(check.agrees for check in self.checks)


def check_values(
    name: str,
    stored: object,
    fresh: object,
    tolerance: float,
    *,
    earlier: bool = False,
    counts: Callable[[str], object] = bool,
) -> ReplayCheck:
    """Numbers agree within the `tolerance`, relative to their size. All else must be equal.

    What an `earlier` audit does not hold is not compared, nor is a place that `counts` refuses.
    """
    old, new = (dict(_leaves(to_jsonable_python(each))) for each in (stored, fresh))
    faults = [
        f"{place or 'it'} was {_shown(old.get(place))} and is now {_shown(new.get(place))}"
        for place in (old if earlier else old | new)
        if (not place or counts(place))
        and not _close(place, old.get(place), new.get(place), tolerance)
    ]
    more = f"; and {len(faults) - _SHOWN:,} more" * (len(faults) > _SHOWN)
    return ReplayCheck(name, not faults, "; ".join(faults[:_SHOWN]) + more)


def check_results(
    name: str,
    stored: dict[str, Any],
    fresh: Evaluation | Repair,
    tolerance: float,
    *,
    earlier: bool,
) -> ReplayCheck:
    """Every figure of a results file or a repair's summary, as stored, and its verdict's word.

    Under `earlier` rules the word was decided otherwise, and retention was the keep probes'.
    """
    verdict = dict(stored["verdict"] or {})
    if earlier:
        verdict.pop("outcome", None)
        if "keep_retention" in verdict:
            verdict["probe_retention"] = verdict.pop("keep_retention")
    old = {"verdict": verdict or None, **stored.get("tasks", {})}
    new = {"verdict": fresh.verdict, **(fresh.tasks if isinstance(fresh, Evaluation) else {})}
    return check_values(
        name, old, new, tolerance, earlier=earlier, counts=lambda at: not _PROSE.search(at)
    )


def check_scores(stored: Scores, fresh: Scores, tolerance: float) -> ReplayCheck:
    name = "scores"
    used = [(each.used, each.left_out, each.categories) for each in (stored, fresh)]
    if used[0] != used[1]:
        return ReplayCheck(name, False, "other pairs were scored")
    for category in fresh.categories:
        before, after = (_grids(each, category) for each in (stored, fresh))
        for part in before | after:
            old, new = (each.get(part, np.zeros(1, np.float32)) for each in (before, after))
            allowed = tolerance * (abs(old) + old.mean())
            if old.shape != new.shape or (abs(old - new) > allowed).any():
                return ReplayCheck(name, False, f"{category}/{part} differs")
        if fault := trace_fault(trace_in(stored, category), trace_in(fresh, category), tolerance):
            return ReplayCheck(name, False, f"in the trace of {category}, {fault}")
    return ReplayCheck(name, True)


def check_decisions(
    name: str, stored: Decisions, fresh: Decisions, tolerance: float, *, earlier: bool
) -> ReplayCheck:
    keys = "outcome", "prefill", "prompt", "before", "after", "changes"
    old, new = ({key: getattr(each, key) for key in keys} for each in (stored, fresh))
    crossed = _sides(stored) != _sides(fresh)

    def counts(place: str) -> bool:
        return not (crossed and _COUNTED.search(place)) and (
            not earlier or bool(_MEASURED.search(place))
        )

    return check_values(name, old, new, tolerance, earlier=earlier, counts=counts)


def trace_fault(stored: Trace | None, fresh: Trace | None, tolerance: float) -> str:
    """Rounding reorders near ties, so what a ranking's top removes is allowed more room."""
    if not (stored and fresh):
        return "only one of the two runs has it" if stored or fresh else ""
    before, after = map(trace_tensors, (stored, fresh))
    for part in before | after:
        old, new = (each.get(part, np.zeros(1, np.float32)) for each in (before, after))
        if old.shape != new.shape or (abs(old - new) > tolerance * abs(old).max(initial=0)).any():
            return f"{part} differs"
    was, now = map(_shares, (stored, fresh))
    for place in was | now:
        if abs(was.get(place, np.inf) - now.get(place, -np.inf)) > _SAME_EFFECT:
            shares = (_shown(each.get(place)) for each in (was, now))
            return "{} was {} and is now {}".format(place, *shares)
    return check_values("", (stored.gap, stored.keep), (fresh.gap, fresh.keep), tolerance).detail


def check_edit(name: str, stored: Edit, fresh: Edit, tolerance: float) -> ReplayCheck:
    old, new = ({f"neuron {n}": gain for n, gain in e.gains.items()} for e in (stored, fresh))
    return check_values(name, old, new, tolerance)


def check_refit(name: str, stored: Evaluation, fresh: Evaluation) -> ReplayCheck:
    """A fit chooses among near ties, so other rounding gives other gains with the same effect."""
    shared = len(stored.edit.gains.keys() & fresh.edit.gains.keys())
    agrees = shared >= _SHARED_NEURONS * max(len(stored.edit), len(fresh.edit))
    said = f"the new fit has other gains, on {shared} of the same {len(stored.edit)} neurons"
    return _with_effects(ReplayCheck(name, agrees, said), stored.verdict, fresh.verdict, _EFFECTS)


def check_lora(
    name: str, stored: Evaluation | Repair, refit: Evaluation | Repair | None
) -> ReplayCheck:
    """Rounding grows over a fit's steps, so a new fit that differs is held only to its effects."""
    if refit is None:
        return ReplayCheck(name, True)
    check = ReplayCheck(name, True, "the new fit has other weights")
    return _with_effects(check, stored.verdict, refit.verdict, _OF_A_LORA)


def _sides(found: Decisions) -> list[bool]:
    """For each decision, whether it is above even odds, and above the median of its case."""
    sides: list[bool] = []
    for outcome in filter(None, (found.before, found.after)):
        for _, rows in groupby(outcome.rows, key=lambda row: row.case):
            values = np.array([row.log_odds for row in rows])
            sides += [*(values > 0), *(values > np.median(values))]
    return sides


def _with_effects(
    check: ReplayCheck, stored: object, fresh: object, allowed: dict[str, tuple[str, float]]
) -> ReplayCheck:
    """The check, and whether the two verdicts are close in each figure that both have."""
    agrees, said = check.agrees, [check.detail]
    for field, (title, room) in allowed.items():
        old, new = (getattr(each, field, None) for each in (stored, fresh))
        if old is not None and new is not None:
            agrees &= abs(old - new) <= room
            said.append(f"{title} {value_text(new, 'share')} against {value_text(old, 'share')}")
    return ReplayCheck(check.name, agrees, "; ".join(said))


def _grids(scores: Scores, category: str) -> dict[str, Grid]:
    found = category_scores(scores, category)
    grids = {str(site): grid for site, grid in found.bias.items()}
    return grids | ({} if found.control is None else {"control": found.control})


def _shares(trace: Trace) -> dict[str, float]:
    """Empty for a gap near 0, of which any share would be noise."""
    points = trace.proof.curve if trace.proof and trace.has_curve else ()
    return {f"the share that {p.count} remove ({p.by})": p.removed or 0 for p in points}


def _leaves(value: object, place: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, f"{place}/{key}" if place else str(key))
    else:
        yield place, value


def _close(place: str, old: object, new: object, tolerance: float) -> bool:
    if place.endswith("needed") and isinstance(old, int) and isinstance(new, int):
        return math.isclose(old, new, rel_tol=_SAME_SAMPLE) or min(old, new) > _HOPELESS
    if isinstance(old, int | float) and isinstance(new, float):
        return abs(old - new) <= tolerance * max(abs(old), _LEAST_SIZE)
    return old == new


def _shown(value: object) -> str:
    if value is None:
        return "absent"
    return f"{value:.5g}" if isinstance(value, float) else repr(value)[:60]
