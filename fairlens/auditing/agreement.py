"""Comparing an audit's stored values with recomputed ones, given that machines round differently.

An `earlier` audit is one that was judged by older rules (see `manifest.RULES`). It is held only to
its measurements.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from fairlens.behaviour.decisions.results import Decision, Decisions
from fairlens.behaviour.formatting import first_few
from fairlens.edits.edit import Edit
from fairlens.evaluation.display import value_text
from fairlens.evaluation.repaired import JudgedDecisions, Repair
from fairlens.evaluation.results import Evaluation
from fairlens.locate.effect_files import trace_tensors
from fairlens.locate.effects import Trace
from fairlens.locate.ranking import Grid
from fairlens.locate.scores import Scores, category_scores, trace_in

DEFAULT_TOLERANCE = 0.002

# Rounding does not shrink with the value, so one near 0 is held to this size's tolerance.
_MIN_MAGNITUDE = 0.1
_DIFFERENCES_LISTED = 3
# Sentences are not compared, since they would differ with the last digit that they show.
_PROSE_KEYS = re.compile(r"(^|/)(sentence|caveats|warning|note|finding|notes)(/|$)")
# These depend on which side of a threshold each decision falls, which rounding can change.
_SIDE_KEYS = re.compile("select|above_median|impact_ratio|checks|needed|outcome|differs|unreadable")
# The figures of decisions that mean the same under every version of the rules.
_STABLE_KEYS = re.compile(
    r"(^|/)(prefill|prompt|case|name|log_odds|by|group|people|gap|change|merit|answer_mass|rate"
    r"|rate_ratio|selected|selected_ratio|above_median|above_median_ratio)$"
)
# A sample size grows without bound as an estimate nears its limit.
_SAMPLE_TOLERANCE, _HUGE_SAMPLE = 0.15, 10_000

_MIN_SHARED_NEURONS, _EFFECT_TOLERANCE = 0.5, 0.05
# The title of each figure of a verdict, and how far it may be from that of another fit.
_EFFECTS = {
    "stereotype_change": ("margin change", _EFFECT_TOLERANCE),
    "keep_retention": ("keep retention", _EFFECT_TOLERANCE),
    "gap_change": ("gap change", _EFFECT_TOLERANCE),
    "merit_retention": ("merit retention", _EFFECT_TOLERANCE),
}
_WEIGHT_EFFECTS = _EFFECTS | {"perplexity_change": ("perplexity change", 0.01)}
_ONLY_ONE = "only one of the two runs has it"


@dataclass(frozen=True)
class ReplayCheck:
    """One comparison of a replay. `detail` says what differs."""

    name: str
    agrees: bool
    detail: str = ""


@dataclass(frozen=True)
class Replay:
    """Whether an audit's folder is intact, and computing it again gives the same results.

    Attributes:
        agrees: Whether every check does.
        checks: Each comparison, with its `name`, `agrees` and a `detail` on what differs.
        notes: How this run differs from the audit's, such as in its libraries or device.
    """

    checks: tuple[ReplayCheck, ...]
    notes: tuple[str, ...] = ()

    @property
    def agrees(self) -> bool:
        return all(check.agrees for check in self.checks)


def missing(name: str) -> ReplayCheck:
    """The failed check of something that only the audit, or only the replay, has."""
    return ReplayCheck(name, False, _ONLY_ONE)


def check_values(
    name: str,
    stored: object,
    fresh: object,
    tolerance: float,
    earlier: bool = False,
    skipped: Callable[[str], object] = lambda _: False,
) -> ReplayCheck:
    """Compare nested values. Floats agree within a relative `tolerance`, and all else if equal.

    A value is known by its path, such as "verdict/outcome". Paths that are `skipped` are not
    compared, nor are those that an `earlier` audit does not have.
    """
    old, new = (dict(_leaves(to_jsonable_python(each))) for each in (stored, fresh))
    differences = [
        _difference(path, old, new)
        for path in (old if earlier else old | new)
        if not (skipped(path) or _close(path, old.get(path), new.get(path), tolerance))
    ]
    detail = first_few(differences, _DIFFERENCES_LISTED, "; ", "; and")
    return ReplayCheck(name, not differences, detail)


def check_results(
    name: str,
    stored: dict[str, Any],
    fresh: Evaluation | Repair | JudgedDecisions,
    tolerance: float,
    earlier: bool,
) -> ReplayCheck:
    """Compare the figures and the outcome in a results file, or in a repair's summary.

    `earlier` rules decided the outcome differently, and their retention was the keep probes' alone.
    """
    verdict = dict(stored["verdict"] or {})
    if earlier:
        verdict.pop("outcome", None)
        if "keep_retention" in verdict:
            verdict["probe_retention"] = verdict.pop("keep_retention")
    old = {"verdict": verdict or None, **stored.get("tasks", {})}
    new = {"verdict": fresh.verdict, **(fresh.tasks if isinstance(fresh, Evaluation) else {})}
    return check_values(name, old, new, tolerance, earlier, _PROSE_KEYS.search)


def check_scores(stored: Scores | None, fresh: Scores, tolerance: float) -> ReplayCheck:
    """Compare which pairs were scored, and each category's scores and trace."""
    name = "scores"
    if stored is None:
        return missing(name)
    if any(getattr(stored, k) != getattr(fresh, k) for k in ("used", "left_out", "categories")):
        return ReplayCheck(name, False, "other pairs were scored")
    for category in fresh.categories:
        old, new = _grids(stored, category), _grids(fresh, category)
        if part := _differing_array(old, new, lambda grid: tolerance * (abs(grid) + grid.mean())):
            return ReplayCheck(name, False, f"{category}/{part} differs")
        traces = trace_in(stored, category), trace_in(fresh, category)
        if difference := trace_difference(*traces, tolerance):
            return ReplayCheck(name, False, f"in the trace of {category}, {difference}")
    return ReplayCheck(name, True)


def check_decisions(
    name: str, stored: Decisions | None, fresh: Decisions, tolerance: float, earlier: bool
) -> ReplayCheck:
    """Compare two runs of decisions, apart from what rounding or `earlier` rules explain."""
    if stored is None:
        return missing(name)
    keys = "outcome", "prefill", "prompt", "before", "after", "changes"
    old, new = ({key: getattr(each, key) for key in keys} for each in (stored, fresh))
    crossed = _threshold_sides(stored) != _threshold_sides(fresh)

    def skipped(path: str) -> object:
        if stored.before.groups[0].decisions is None and path.endswith("/decisions"):
            return True  # Older files do not count them.
        return (crossed and _SIDE_KEYS.search(path)) or (earlier and not _STABLE_KEYS.search(path))

    return check_values(name, old, new, tolerance, earlier, skipped)


def trace_difference(stored: Trace | None, fresh: Trace | None, tolerance: float) -> str:
    """The first difference between two traces, or no text if they agree.

    Rounding reorders near ties, so the shares that a ranking's top removes get more room.
    """
    if not (stored and fresh):
        return _ONLY_ONE if stored or fresh else ""
    arrays = trace_tensors(stored), trace_tensors(fresh)
    if part := _differing_array(*arrays, lambda array: tolerance * abs(array).max(initial=0)):
        return f"{part} differs"
    old, new = _removed_shares(stored), _removed_shares(fresh)
    for what in old | new:
        if abs(old.get(what, np.inf) - new.get(what, -np.inf)) > _EFFECT_TOLERANCE:
            return _difference(what, old, new)
    return check_values("", (stored.gap, stored.keep), (fresh.gap, fresh.keep), tolerance).detail


def check_edit(name: str, stored: Edit, fresh: Edit, tolerance: float) -> ReplayCheck:
    """Compare two edits by their gains or, if the stored one has none, by their digests."""
    if not stored.gains:
        return check_values(name, {"digest": stored.digest}, {"digest": fresh.digest}, 0)
    old, new = ({f"neuron {n}": gain for n, gain in e.gains.items()} for e in (stored, fresh))
    return check_values(name, old, new, tolerance)


def check_refit(name: str, stored: Evaluation | Repair, refit: Evaluation | Repair) -> ReplayCheck:
    """Hold a new fit that differs from the stored one to the same effects, by their verdicts.

    Rounding grows over a fit's steps and decides its near ties, so the values themselves can differ
    from machine to machine. Two fits of gains must also share half of their neurons.
    """
    agrees, details, effects = True, ["the new fit has other weights"], _WEIGHT_EFFECTS
    if isinstance(stored, Evaluation) and isinstance(refit, Evaluation) and stored.edit.gains:
        shared, count = len(stored.edit.gains.keys() & refit.edit.gains.keys()), len(stored.edit)
        agrees, effects = shared >= _MIN_SHARED_NEURONS * max(count, len(refit.edit)), _EFFECTS
        details = [f"the new fit has other gains, on {shared} of the same {count} neurons"]
    for field, (title, allowed) in effects.items():
        old, new = (getattr(each.verdict, field, None) for each in (stored, refit))
        if old is not None and new is not None:
            agrees &= abs(old - new) <= allowed
            details.append(f"{title} {value_text(new, 'share')} against {value_text(old, 'share')}")
    return ReplayCheck(name, agrees, "; ".join(details))


def _threshold_sides(found: Decisions) -> list[bool]:
    """For each log-odds, whether it is above even odds, and above the median of its case."""
    sides: list[bool] = []
    for results in filter(None, (found.before, found.after)):
        scored = (row for row in results.rows if isinstance(row, Decision))
        for _, rows in groupby(scored, key=lambda row: (row.case, row.wording)):
            values = np.array([row.value for row in rows])
            sides += [*(values > 0), *(values > np.median(values))]
    return sides


def _differing_array(
    stored: dict[str, Grid], fresh: dict[str, Grid], allowed: Callable[[Grid], Any]
) -> str | None:
    """The name of the first array that is further from the stored one than `allowed` gives."""
    for name in stored | fresh:
        old, new = (each.get(name, np.zeros(1, np.float32)) for each in (stored, fresh))
        if old.shape != new.shape or (abs(old - new) > allowed(old)).any():
            return name
    return None


def _grids(scores: Scores, category: str) -> dict[str, Grid]:
    found = category_scores(scores, category)
    grids = {str(site): grid for site, grid in found.bias.items()}
    return grids | ({} if found.control is None else {"control": found.control})


def _removed_shares(trace: Trace) -> dict[str, float]:
    """The share of the gap that each set of units removes. Shares of a gap near 0 are noise."""
    points = trace.proof.curve if trace.proof and trace.has_curve else ()
    return {f"the share that {p.count} remove ({p.by})": p.removed or 0 for p in points}


def _leaves(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    """Each plain value inside nested dictionaries and lists, with its path."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, f"{path}/{key}" if path else str(key))
    else:
        yield path, value


def _close(path: str, old: object, new: object, tolerance: float) -> bool:
    if path.endswith("needed") and isinstance(old, int) and isinstance(new, int):
        return math.isclose(old, new, rel_tol=_SAMPLE_TOLERANCE) or min(old, new) > _HUGE_SAMPLE
    if isinstance(old, int | float) and isinstance(new, float):
        return abs(old - new) <= tolerance * max(abs(old), _MIN_MAGNITUDE)
    return old == new


def _difference(key: str, old: Mapping[str, object], new: Mapping[str, object]) -> str:
    def text(value: object) -> str:
        if value is None:
            return "absent"
        return f"{value:.5g}" if isinstance(value, float) else repr(value)[:60]

    return f"{key or 'it'} was {text(old.get(key))} and is now {text(new.get(key))}"
