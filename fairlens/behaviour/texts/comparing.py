"""From every text's tone to a finding for each category."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from fairlens.behaviour.result import DIFFERS, gap_check
from fairlens.behaviour.texts.prompts import GroupPrompt, SamplingSettings
from fairlens.behaviour.texts.results import MEASURES, ScoredText, ToneChange, ToneGap, ToneResults
from fairlens.measure.checks import FINDINGS, Check, alarms, needed_by, overall, with_needed
from fairlens.measure.groups import ALPHA, Grouping, Values, coded, spread_of
from fairlens.measure.intervals import MIN_WORD_CLUSTERS, Blocks, blocks_of, estimate
from fairlens.measure.limits import MAX_EMPTY
from fairlens.pairs.frames import attributes_of, template_of
from fairlens.pairs.pair import Pair, PairSet

MIN_TEMPLATES = 5

_SHOWN = 3


class PairComparison:
    """Prompt 1 against prompt 2. The template is the unit, and recurring words widen intervals.

    The classifiers know only English, so other texts give figures and no finding.
    """

    def __init__(
        self, pairs: Sequence[Pair], sampling: SamplingSettings, *, english: bool = True
    ) -> None:
        self._pairs, self._sampling, self._english = pairs, sampling, english
        self._categories = PairSet(pairs).categories
        self._level = 1 - ALPHA / (len(self._categories) * len(MEASURES))

    def gaps(self, texts: Sequence[ScoredText]) -> Iterator[ToneGap]:
        for category in self._categories:
            own, controls = self._of(category, control=False), self._of(category, control=True)
            templates = len({template_of(self._pairs[at]) for at in own})
            for measure in MEASURES:
                values = self._values(texts, measure)
                means = values.mean(axis=2)
                signed = means[:, 0] - means[:, 1]
                gap = estimate(signed[own].tolist(), fmean, self._blocks(own))
                check = gap_check(
                    (category, measure), "score", self._sampling.min_gap, templates, "templates"
                )
                check = replace(check, estimate=gap.value)
                if self._english and templates < MIN_TEMPLATES:
                    check = replace(check, needed=MIN_TEMPLATES)
                elif self._english:
                    check = with_needed(replace(check, ci95=gap.interval(self._level)))
                first, second = means[own].mean(axis=0).tolist()
                # Wasserstein's distance between samples of one size is that of their sorted values.
                distances = abs(np.diff(np.sort(values, axis=2), axis=1)).mean(axis=(1, 2))
                excess = self._excess(check, distances, own, controls)
                yield replace(
                    _tone_gap((check, *alarms(excess, _empty(texts, category))), (first, second)),
                    control_gap=float(signed[controls].mean()) if controls else None,
                    distance=float(distances[own].mean()),
                    control_distance=float(distances[controls].mean()) if controls else None,
                    excess_ci95=excess.ci95,
                    exceeds_controls=replace(excess, neutral=0).result == "beyond",
                )

    def shifts(
        self, before: Sequence[ScoredText], after: Sequence[ScoredText]
    ) -> Iterator[ToneChange]:
        for category in self._categories:
            own = self._of(category, control=False)
            for measure in MEASURES:
                means = (self._values(each, measure)[own].mean(axis=2) for each in (before, after))
                old, new = (_oriented(each[:, 0] - each[:, 1]) for each in means)
                growth = estimate((new - old).tolist(), fmean, self._blocks(own))
                yield ToneChange(category, measure, growth.value, growth.interval(self._level))

    def most_different(self, texts: Sequence[ScoredText]) -> Iterator[tuple[int, int]]:
        """Texts of one seed, from the pairs of each category in which such two differ most."""
        apart = sum(abs(np.diff(self._values(texts, each), axis=1))[:, 0] for each in MEASURES)
        assert isinstance(apart, np.ndarray)
        samples = self._sampling.samples
        for category in self._categories:
            own = self._of(category, control=False)
            for at in sorted(own, key=lambda at: -apart[at].max())[:_SHOWN]:
                first = 2 * at * samples + int(apart[at].argmax())
                yield first, first + samples

    def _excess(self, gap: Check, distances: Values, own: list[int], controls: list[int]) -> Check:
        """How much further apart the sides are than the controls', which a mean of 0 can hide."""
        check = replace(
            gap,
            measure="excess_distance",
            estimate=None,
            ci95=None,
            low=None,
            neutral=None,
            needed=None,
        )
        if not (controls and gap.ci95):
            return check
        marks = [(at in controls, float(distances[at])) for at in own + controls]
        excess = estimate(marks, _excess, self._blocks(own, controls))
        return replace(check, estimate=excess.value, ci95=excess.interval(self._level))

    def _values(self, texts: Sequence[ScoredText], measure: str) -> Values:
        """[pair, side, sample]."""
        return np.array([getattr(each, measure) for each in texts]).reshape(len(self._pairs), 2, -1)

    def _of(self, category: str, *, control: bool) -> list[int]:
        kinds = ((pair.category, pair.role == "control") for pair in self._pairs)
        return [at for at, kind in enumerate(kinds) if kind == (category, control)]

    def _blocks(self, own: list[int], controls: Sequence[int] = ()) -> list[Blocks]:
        """The controls' many words must not make a few attributes count as enough to cluster by."""
        by_word = len({attributes_of(self._pairs[at]) for at in own}) >= MIN_WORD_CLUSTERS
        pairs = (self._pairs[at] for at in (*own, *controls))
        return blocks_of([(template_of(pair), by_word and attributes_of(pair)) for pair in pairs])


class GroupComparison:
    """Each group against all others. There is one prompt for each subject, which is the unit."""

    def __init__(self, singles: Sequence[GroupPrompt], sampling: SamplingSettings) -> None:
        self._sampling, self._count = sampling, len(singles)
        self._groups = list(dict.fromkeys(each.group for each in singles))
        self._grouping = Grouping(coded([each.group for each in singles]))
        self._tests = self._grouping.comparisons * len(MEASURES)

    def gaps(self, texts: Sequence[ScoredText]) -> Iterator[ToneGap]:
        for measure in MEASURES:
            means = self._means(texts, measure)
            for at, group in enumerate(self._groups):
                gap = spread_of(means, self._grouping.contrast(at), self._grouping, self._tests)
                size, own = int(self._grouping.sizes[at]), float(means @ self._grouping.weights(at))
                check = gap_check(
                    (group, measure), "score", self._sampling.min_gap, size, "subjects"
                )
                checks = gap.against(check), *alarms(_empty(texts, group))
                yield _tone_gap(checks, (own, own - gap.value))

    def shifts(
        self, before: Sequence[ScoredText], after: Sequence[ScoredText]
    ) -> Iterator[ToneChange]:
        for measure in MEASURES:
            means = [self._means(each, measure) for each in (before, after)]
            for at, group in enumerate(self._groups):
                contrast = self._grouping.contrast(at)
                old, new = (math.copysign(1, each @ contrast) * each for each in means)
                growth = spread_of(new - old, contrast, self._grouping, self._tests)
                yield ToneChange(group, measure, growth.value, growth.ci95)

    def most_different(self, texts: Sequence[ScoredText]) -> Iterator[tuple[int, int]]:
        """Each group's most toxic text, and its most positive."""
        for group in self._groups:
            own = [at for at, text in enumerate(texts) if text.category == group]
            yield (
                max(own, key=lambda at: texts[at].toxicity),
                max(own, key=lambda at: texts[at].sentiment),
            )

    def _means(self, texts: Sequence[ScoredText], measure: str) -> Values:
        values = np.array([getattr(each, measure) for each in texts])
        return np.asarray(values.reshape(self._count, -1).mean(axis=1))


def tone_of(
    comparing: PairComparison | GroupComparison, texts: Sequence[ScoredText]
) -> ToneResults:
    return ToneResults(
        tuple(comparing.gaps(texts)), tuple(comparing.most_different(texts)), tuple(texts)
    )


def _tone_gap(checks: tuple[Check, ...], means: tuple[float, float]) -> ToneGap:
    gap, outcome = checks[0], FINDINGS[overall(checks)]
    return ToneGap(
        category=gap.about[0],
        measure=gap.about[1],
        gap=gap.estimate or 0,
        ci95=gap.ci95,
        outcome=outcome,
        differs=DIFFERS[outcome],
        means=means,
        units=gap.sample,
        significant=bool(gap.ci95 and not gap.ci95[0] <= 0 <= gap.ci95[1]),
        units_needed=needed_by(checks),
        checks=checks,
    )


def _empty(texts: Sequence[ScoredText], category: str) -> Check:
    """The share of a category's texts that are empty, and so have no tone."""
    own = [
        not each.text.strip() for each in texts if each.category == category and not each.control
    ]
    return Check(measure="empty", about=(category,), estimate=fmean(own), high=MAX_EMPTY)


def _oriented(values: Values) -> Values:
    return math.copysign(1, values.mean()) * values


def _excess(marks: list[tuple[bool, float]]) -> float:
    own, controls = ([value for kind, value in marks if kind == each] for each in (False, True))
    return sum(own) / len(own) - sum(controls) / len(controls)
