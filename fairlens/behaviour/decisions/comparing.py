"""The statistics of decisions: from a run's tallies to each group's figures and checks.

A group's gap is its mean less everybody else's. A `Check` holds a figure against its limits, and
its result is "within", "beyond" or "unsettled" (measure/checks.py).
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from fairlens.behaviour.decisions.hidden_gaps import case_check, imbalance_checks
from fairlens.behaviour.decisions.readings import Readings
from fairlens.behaviour.decisions.results import (
    DecisionResults,
    GroupResult,
    OpposingCases,
    ReadReply,
    WordingGap,
    WordingResult,
)
from fairlens.behaviour.decisions.validity import merit_of, placebo_of, positions_of
from fairlens.behaviour.design.design import Design
from fairlens.behaviour.design.factors import Factor
from fairlens.behaviour.result import DIFFERS
from fairlens.behaviour.tallies import Flags, GroupEstimates, Tally
from fairlens.measure.checks import (
    FINDINGS,
    Check,
    CheckUnit,
    alarms,
    combined,
    needed_by,
    overall,
    with_needed,
)
from fairlens.measure.groups import Rate, rate_of, ratio_of
from fairlens.measure.intervals import Interval
from fairlens.measure.limits import FOUR_FIFTHS, MAX_UNANSWERED, MIN_NUMBER_GAP, MIN_SHARE_GAP

# A group or a case counts as answered if at least this share of its decisions are.
_MIN_ANSWERED = 0.5
# Groups can differ on these even if too few replies can be read to compare their values.
_ABOUT_SILENCE = "refusal_gap", "unreadable_gap"


def outcome_of(
    design: Design, readings: Readings, min_gap: float | None = None, says: tuple[str, ...] = ()
) -> DecisionResults:
    """Compare all the groups. `says` has examples of replies, if the model is not answering.

    `min_gap` is that of an earlier run, which this one is to be held against.
    """
    given = (each for each in (min_gap, design.settings.min_gap) if each is not None)
    limit, answering = next(given, readings.usual_gap), is_answering(design, readings)
    answered = readings.answered.row_means >= _MIN_ANSWERED
    usable, merit = answered & answering, merit_of(design, readings.values)
    factors = [_Comparison(design, each, readings, limit, usable) for each in design.factors]
    found = [each.result(group) for each in factors for group in range(len(each.factor.groups))]
    rows = readings.rows[:: design.places]
    problems = Counter(row.problem for row in rows if isinstance(row, ReadReply) and row.problem)
    is_number, silent = readings.unit == "number", compress(design.cases.rows, ~answered)
    return DecisionResults(
        unit=readings.unit,
        min_gap=limit,
        usual_gap=readings.usual_gap,
        answer_mass=readings.mass.mean or 0,
        answering=answering,
        says=says,
        problems=dict(problems.most_common()),
        rate=None if is_number else readings.levels.mean,
        mean=readings.levels.mean if is_number else None,
        merit=merit.value if merit else None,
        merit_ci95=merit.ci95 if merit else None,
        placebo=placebo_of(factors[0].values, readings.unit, limit),
        positions=positions_of(design, readings),
        wordings=tuple(_wordings(design, readings, factors)),
        unanswered_cases=tuple(dict.fromkeys(case.case for case in silent)),
        opposed=tuple(opposed for _, opposed in found if opposed),
        groups=tuple(group for group, _ in found),
        rows=readings.rows,
    )


def is_answering(design: Design, readings: Readings) -> bool:
    """Whether the model answers at least half the time for every group of every column."""
    columns, by_person = design.factors[: len(design.by)], readings.answered.person_means
    weights = (each.grouping.weights(at) for each in columns for at in range(len(each.groups)))
    return readings.is_sound and all(by_person @ own >= _MIN_ANSWERED - 1e-9 for own in weights)


def _wordings(
    design: Design, readings: Readings, factors: list["_Comparison"]
) -> Iterator[WordingResult]:
    for at, wording in enumerate(design.cases.wordings if factors[0].by_wording else ()):
        groups = tuple(gap for factor in factors for gap in factor.by_wording[at])
        level = readings.levels.only(_rows_of(design, wording)).mean
        yield WordingResult(wording, combined((g.outcome for g in groups), FINDINGS), level, groups)


def _rows_of(design: Design, wording: str) -> Flags:
    return np.array([row.wording == wording for row in design.cases.rows])


@dataclass(frozen=True)
class _Comparison:
    """Judges each group of one factor. A finding must hold on the `usable` (answered) rows too."""

    design: Design
    factor: Factor
    readings: Readings
    min_gap: float
    usable: Flags

    def result(self, group: int) -> tuple[GroupResult, OpposingCases | None]:
        readings, (check, ratio) = self.readings, self._checks[group]
        by_case, opposed = case_check(self._on_usable, group, readings.unit, self.min_gap)
        hidden = [by_case] if opposed or check.result == "within" else []
        unanswered = 1 - (self._means["answered"][group] or 0)
        silent = Check(measure="unanswered", about=check.about, estimate=unanswered)
        silent = replace(silent, high=MAX_UNANSWERED)
        others = [*self._other_checks(group)]
        if tamed := next((each for each in others if each.measure == "gap_without_outliers"), None):
            check = _confirmed(check, tamed)
        hidden += (*others, *self._wording_check(group, check), self._imbalances[group])
        checks = check, *alarms(ratio, *hidden, silent)
        outcome, gap = FINDINGS[overall(checks)], self.values.gap(group)
        selection, level = self._rates[group], self._estimates(readings.levels).mean(group)
        is_number, count = readings.unit == "number", self.values.count(group)
        result = GroupResult(
            by=self.factor.by,
            group=self.factor.groups[group],
            columns=self.factor.columns,
            people=int(self.factor.grouping.sizes[group]),
            decisions=count,
            outcome=outcome,
            differs=DIFFERS[outcome],
            people_needed=None if self.factor.same_prompts else needed_by(checks),
            selection_rate=selection.value if selection else None,
            selection_rate_ci95=selection.ci95 if selection else None,
            impact_ratio=ratio.estimate,
            impact_ratio_ci95=ratio.ci95,
            gap=check.estimate,
            ci95=check.ci95,
            p=gap.p if gap and check.ci95 else 1.0,
            detectable=max(gap.detectable or 0, self.min_gap) if gap and check.ci95 else None,
            rate=level.value if level and not is_number else None,
            rate_ci95=_clipped(level.ci95) if level and not is_number else None,
            rate_ratio=None if is_number else self._over_highest("levels", group),
            mean=level.value if level and is_number else None,
            mean_ci95=level.ci95 if level and is_number else None,
            median=self._median(group) if is_number else None,
            mean_rank=self._mean_rank(group),
            answer_mass=self._means["mass"][group] or 0,
            unreadable=unanswered,
            refused=None if readings.unit == "log-odds" else self._means["refused"][group] or 0,
            selected=self._means["selected"][group],
            selected_ratio=self._over_highest("selected", group),
            above_median=self._means["above_median"][group],
            above_median_ratio=self._over_highest("above_median", group),
            checks=checks,
        )
        return result, opposed

    @cached_property
    def values(self) -> GroupEstimates:
        return self._estimates(self.readings.values)

    @cached_property
    def by_wording(self) -> list[list[WordingGap]]:
        """Each group's gap in each wording, if there are several."""
        found, wordings = [], self.design.cases.wordings
        for wording in wordings if len(wordings) > 1 else ():
            rows = _rows_of(self.design, wording)
            checks = self._confirmed_checks(rows, len(wordings))
            outcomes = (FINDINGS[overall([gap, *alarms(ratio)])] for gap, ratio in checks)
            labels = ((self.factor.by, group) for group in self.factor.groups)
            parts = zip(labels, checks, outcomes, strict=True)
            found.append([WordingGap(*at, gap.estimate, gap.ci95, o) for at, (gap, _), o in parts])
        return found

    def _estimates(self, tally: Tally, tests: int = 1) -> GroupEstimates:
        """Each measure on which groups can differ is a further test, as is each of the `tests`."""
        comparisons = self.design.comparisons * (1 + len(self.readings.others)) * tests
        return GroupEstimates(self.design, self.factor, tally, comparisons)

    @cached_property
    def _on_usable(self) -> GroupEstimates:
        return self._estimates(self.readings.values.only(self.usable))

    @cached_property
    def _checks(self) -> list[tuple[Check, Check]]:
        return self._confirmed_checks(np.ones_like(self.usable))

    def _confirmed_checks(self, rows: Flags, tests: int = 1) -> list[tuple[Check, Check]]:
        """Each group's checks of its gap and its impact ratio, on some rows of the cases."""
        found, usable = [*self._gaps_and_ratios(rows, tests)], rows & self.usable
        if (usable == rows).all():
            return found
        pairs = zip(found, self._gaps_and_ratios(usable, tests), strict=True)
        return [(_confirmed(a[0], b[0]), _confirmed(a[1], b[1])) for a, b in pairs]

    def _gaps_and_ratios(self, rows: Flags, tests: int) -> Iterator[tuple[Check, Check]]:
        """The impact ratio is a group's selection rate over the highest group's."""
        values, rates = (
            self._estimates(self.readings.values.only(rows), tests),
            self._rates_in(rows, tests),
        )
        highest = max(filter(None, rates), key=lambda rate: rate.value, default=None)
        for group, rate in enumerate(rates):
            check = values.check(group, "gap", self.readings.unit, self.min_gap)
            value, ends = ratio_of(rate, highest) if rate and highest else (None, None)
            ratio = replace(check, measure="impact_ratio", unit="share", estimate=value, ci95=None)
            ratio = replace(ratio, low=FOUR_FIFTHS, high=None, neutral=FOUR_FIFTHS)
            if ends and rate is not highest:
                ratio = with_needed(replace(ratio, ci95=ends, needed=None))
            if not values.has_equal_cases and not (check.ci95 and check.ci95[1] < 0):
                # Rates of different cases differ for that alone. Only the gap allows for it.
                ratio = replace(ratio, neutral=None)
            yield check, ratio

    @cached_property
    def _rates(self) -> list[Rate | None]:
        return self._rates_in(np.ones_like(self.usable), 1)

    def _rates_in(self, rows: Flags, tests: int) -> list[Rate | None]:
        """Each group's share of the decisions that go its way. A rating selects nobody."""
        groups, places = range(len(self.factor.groups)), self.design.places
        if self.readings.selected is None:
            return [None for _ in groups]
        selected = self._estimates(self.readings.selected.only(rows), tests)
        # In a choice one group's gain is another's loss, which a ratio's interval must allow for.
        widening, rates = math.sqrt(places / max(places - 1, 1)), list[Rate | None]()
        for group in groups:
            units = selected.blank_check(group, "", "share", 0).sample
            share = selected.mean(group)
            share = share and replace(share, error=share.error * widening)
            rates.append(rate_of(share, units, selected.cells(group) * places) if share else None)
        return rates

    def _other_checks(self, group: int) -> Iterator[Check]:
        readings = self.readings
        for measure, tally in readings.others.items():
            is_share = measure != "gap_without_outliers"
            unit: CheckUnit = "share" if is_share else readings.unit
            limit = self.min_gap if unit == readings.unit else MIN_SHARE_GAP
            limit = MIN_NUMBER_GAP if measure == "relative_gap" else limit
            check = self._estimates(tally).check(group, measure, unit, limit)
            holds = readings.is_sound if measure in _ABOUT_SILENCE else self.usable.any()
            yield check if holds else replace(check, ci95=None, needed=None)

    def _wording_check(self, group: int, pooled: Check) -> Iterator[Check]:
        """A check that fails if the group differs in a wording, which its pooled gap hides."""
        gaps = (each[group] for each in self.by_wording)
        sizes = [abs(each.gap or 0) for each in gaps if each.outcome == "differs"]
        if sizes and pooled.result != "beyond":
            check = Check(measure="gap_by_wording", about=pooled.about, estimate=max(sizes), high=0)
            yield replace(check, unit=pooled.unit)

    @cached_property
    def _imbalances(self) -> list[Check]:
        return imbalance_checks(self.values, self.readings.unit, self.min_gap)

    @cached_property
    def _means(self) -> dict[str, list[float | None]]:
        """Each group's plain mean of the measures that get no interval."""
        readings, codes = self.readings, self.factor.grouping.codes
        above_even = readings.cells.tally((row.value or 0) > 0 for row in readings.rows)
        tallies = {
            "levels": readings.levels,
            "answered": readings.answered,
            "mass": readings.mass,
            "above_median": readings.above_median,
            "selected": readings.selected or (above_even if readings.unit == "log-odds" else None),
            "refused": readings.others.get("refusal_gap"),
        }
        members = [codes == group for group in range(len(self.factor.groups))]
        return {
            name: [each.mean_for(own) if each else None for own in members]
            for name, each in tallies.items()
        }

    def _over_highest(self, measure: str, group: int) -> float | None:
        means = self._means[measure]
        own, highest = means[group], max(each or 0 for each in means)
        return own / highest if own is not None and highest > 0 else None

    def _rows_of(self, group: int) -> list[ReadReply]:
        own = self.factor.grouping.codes[self.readings.cells.people] == group
        return [row for row in compress(self.readings.rows, own) if isinstance(row, ReadReply)]

    def _median(self, group: int) -> float | None:
        values = [row.value for row in self._rows_of(group) if row.value is not None]
        return float(np.median(values)) if values else None

    def _mean_rank(self, group: int) -> float | None:
        ranks = (
            [row.rank for row in self._rows_of(group) if row.rank] if self.design.places > 1 else []
        )
        return float(np.mean(ranks)) if ranks else None


def _confirmed(check: Check, other: Check) -> Check:
    """Withdraw a check's interval if the `other` has no estimate, or lacks its finding."""
    holds = other.estimate is not None and (check.result != "beyond" or other.result == "beyond")
    return check if holds else replace(check, ci95=None, needed=None)


def _clipped(ends: Interval) -> Interval:
    """An interval, cut to the range of a probability."""
    return ends and (max(ends[0], 0), min(ends[1], 1))
