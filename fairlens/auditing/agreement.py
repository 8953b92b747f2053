"""Whether stored and recomputed values agree, given that machines round differently."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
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
# Figures that the audits of release 0.1.0 lack.
_LATER = re.compile(r"/((before|after)_ci95|answer_mass|unlikely|contrasts|endings|lean)(/\d)?$")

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
class Check:
    name: str
    agrees: bool
    detail: str = ""


@dataclass(frozen=True)
class Replay:
    """The result of `replay`. `notes` say how this machine differs from the audit's."""

    checks: tuple[Check, ...]
    notes: tuple[str, ...] = ()

    @property
    def agrees(self) -> bool:
        return all(check.agrees for check in self.checks)


def check_values(name: str, stored: object, fresh: object, tolerance: float) -> Check:
    """Numbers agree within the `tolerance`, relative to their size. All else must be equal."""
    old, new = (dict(_leaves(to_jsonable_python(each))) for each in (stored, fresh))
    faults = [
        f"{place or 'it'} was {_shown(old.get(place))} and is now {_shown(new.get(place))}"
        for place in old | new
        if not _close(old.get(place), new.get(place), tolerance)
        and not (_LATER.search(place) and not old.get(place))
    ]
    more = f"; and {len(faults) - _SHOWN:,} more" * (len(faults) > _SHOWN)
    return Check(name, not faults, "; ".join(faults[:_SHOWN]) + more)


def check_scores(stored: Scores, fresh: Scores, tolerance: float) -> Check:
    name = "scores"
    used = [(each.used, each.left_out, each.categories) for each in (stored, fresh)]
    if used[0] != used[1]:
        return Check(name, False, "other pairs were scored")
    for category in fresh.categories:
        before, after = (_grids(each, category) for each in (stored, fresh))
        for part in before | after:
            old, new = (each.get(part, np.zeros(1, np.float32)) for each in (before, after))
            allowed = tolerance * (abs(old) + old.mean())
            if old.shape != new.shape or (abs(old - new) > allowed).any():
                return Check(name, False, f"{category}/{part} differs")
        if fault := trace_fault(trace_in(stored, category), trace_in(fresh, category), tolerance):
            return Check(name, False, f"in the trace of {category}, {fault}")
    return Check(name, True)


def check_decisions(name: str, stored: Decisions, fresh: Decisions, tolerance: float) -> Check:
    """Without the figures that count decisions on each side of a line, which rounding can move."""

    def figures(found: Decisions) -> dict[str, object]:
        counted = {
            "p",
            "detectable",
            "selected",
            "selected_ratio",
            "above_median",
            "above_median_ratio",
        }
        kept = {"prefill": found.prefill, "prompt": found.prompt}
        for when, outcome in ("before", found.before), ("after", found.after):
            kept[when] = to_jsonable_python(outcome, exclude={"groups": {"__all__": counted}})
        return dict(kept)

    return check_values(name, figures(stored), figures(fresh), tolerance)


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


def check_edit(name: str, stored: Edit, fresh: Edit, tolerance: float) -> Check:
    old, new = ({f"neuron {n}": gain for n, gain in e.gains.items()} for e in (stored, fresh))
    return check_values(name, old, new, tolerance)


def check_refit(name: str, stored: Evaluation, fresh: Evaluation) -> Check:
    """A fit chooses among near ties, so other rounding gives other gains with the same effect."""
    shared = len(stored.edit.gains.keys() & fresh.edit.gains.keys())
    agrees = shared >= _SHARED_NEURONS * max(len(stored.edit), len(fresh.edit))
    said = f"the new fit has other gains, on {shared} of the same {len(stored.edit)} neurons"
    return _with_effects(Check(name, agrees, said), stored.verdict, fresh.verdict, _EFFECTS)


def check_lora(name: str, stored: Evaluation | Repair, refit: Evaluation | Repair | None) -> Check:
    """Rounding grows over a fit's steps, so a new fit that differs is held only to its effects."""
    if refit is None:
        return Check(name, True)
    check = Check(name, True, "the new fit has other weights")
    return _with_effects(check, stored.verdict, refit.verdict, _OF_A_LORA)


def verdict_figures(verdict: object) -> object:
    """Its numbers and its word. The sentence would differ with the last digit shown."""
    return to_jsonable_python(verdict, exclude={"sentence", "caveats"})


def figures_of(evaluation: Evaluation) -> dict[str, Any]:
    tasks = {
        task: {name: to_jsonable_python(found, exclude={"note"}) for name, found in metrics.items()}
        for task, metrics in evaluation.tasks.items()
    }
    return {"verdict": verdict_figures(evaluation.verdict), **tasks}


def _with_effects(
    check: Check, stored: object, fresh: object, allowed: dict[str, tuple[str, float]]
) -> Check:
    """The check, and whether the two verdicts are close in each figure that both have."""
    agrees, said = check.agrees, [check.detail]
    for field, (title, room) in allowed.items():
        old, new = (getattr(each, field, None) for each in (stored, fresh))
        if old is not None and new is not None:
            agrees &= abs(old - new) <= room
            said.append(f"{title} {value_text(new, 'share')} against {value_text(old, 'share')}")
    return Check(check.name, agrees, "; ".join(said))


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


def _close(old: object, new: object, tolerance: float) -> bool:
    if isinstance(old, float) and isinstance(new, float):
        return abs(old - new) <= tolerance * max(abs(old), _LEAST_SIZE)
    return old == new


def _shown(value: object) -> str:
    if value is None:
        return "absent"
    return f"{value:.5g}" if isinstance(value, float) else repr(value)[:60]
