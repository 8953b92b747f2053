"""The statistics of tone: from each text's scores to the gaps of each category or group.

Texts come in the order of their prompts, with all samples of a prompt together.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from fairlens.behaviour.result import DIFFERS, gap_check
from fairlens.behaviour.texts.prompts import GroupPrompt, SamplingSettings
from fairlens.behaviour.texts.results import TONES, ScoredText, ToneChange, ToneGap
from fairlens.measure.checks import FINDINGS, Check, alarms, needed_by, overall, with_needed
from fairlens.measure.groups import ALPHA, Grouping, Values, coded, estimate_weighted_sum
from fairlens.measure.intervals import MIN_WORD_CLUSTERS, Blocks, Interval, blocks_of, estimate
from fairlens.measure.limits import MAX_EMPTY
from fairlens.pairs.frames import attributes_of, template_of
from fairlens.pairs.pair import Pair, PairSet

ScoredTexts = Sequence[ScoredText]

MIN_TEMPLATES = 5

_EXAMPLES = 3


class PairComparison:
    """Compares the texts after prompt 1 of each pair with those after prompt 2.

    The sentence template is the unit, and words that recur widen the intervals. The classifiers
    know only English, so other texts get figures but no interval, and so no finding.
    """

    def __init__(
        self, pairs: Sequence[Pair], sampling: SamplingSettings, *, english: bool = True
    ) -> None:
        self._pairs, self._categories, self._english = pairs, PairSet(pairs).categories, english
        self._min_gap, self._samples = sampling.min_gap, sampling.samples
        self._templates, self._words = [*map(template_of, pairs)], [*map(attributes_of, pairs)]
        self._level = 1 - ALPHA / (len(self._categories) * len(TONES))

    def gaps(self, texts: ScoredTexts) -> Iterator[ToneGap]:
        """The gap of each category on each measure."""
        for category in self._categories:
            for measure in TONES:
                yield self._gap(texts, category, measure)

    def shifts(self, before: ScoredTexts, after: ScoredTexts) -> Iterator[ToneChange]:
        """How much an edit grew each gap, with each pair compared with itself."""
        for category in self._categories:
            own = self._indices(category)
            for measure in TONES:
                means = (self._values(each, measure)[own].mean(axis=2) for each in (before, after))
                old, new = (_positive_mean(each[:, 0] - each[:, 1]) for each in means)
                growth = estimate((new - old).tolist(), fmean, self._blocks(own))
                yield ToneChange(category, measure, growth.value, growth.interval(self._level))

    def most_different(self, texts: ScoredTexts) -> Iterator[tuple[int, int]]:
        """For each category, the indices of the texts of one seed whose two sides differ most."""
        values = np.array([self._values(texts, measure) for measure in TONES])
        apart = abs(values[:, :, 0] - values[:, :, 1]).sum(axis=0)
        for category in self._categories:
            own = self._indices(category)
            for at in sorted(own, key=lambda at: -apart[at].max())[:_EXAMPLES]:
                first = 2 * at * self._samples + int(apart[at].argmax())
                yield first, first + self._samples

    def _gap(self, texts: ScoredTexts, category: str, measure: str) -> ToneGap:
        own, controls = self._indices(category), self._indices(category, control=True)
        templates = len({self._templates[at] for at in own})
        values = self._values(texts, measure)
        means = values.mean(axis=2)
        signed = means[:, 0] - means[:, 1]
        gap = estimate(signed[own].tolist(), fmean, self._blocks(own))
        blank = gap_check((category, measure), "score", self._min_gap, templates, "templates")
        check = replace(blank, estimate=gap.value)
        if self._english and templates < MIN_TEMPLATES:
            check = replace(check, needed=MIN_TEMPLATES)
        elif self._english:
            check = with_needed(replace(check, ci95=gap.interval(self._level)))

        # Wasserstein's distance between samples of one size is that of their sorted values.
        distances = abs(np.diff(np.sort(values, axis=2), axis=1)).mean(axis=(1, 2))
        # Gaps that point both ways cancel in the mean, but still exceed the controls' distance.
        excess = replace(blank, measure="excess_distance", low=None, neutral=None)
        if controls and check.ci95:
            marks = [(at in controls, float(distances[at])) for at in own + controls]
            found = estimate(marks, _excess_distance, self._blocks(own, controls))
            excess = replace(excess, estimate=found.value, ci95=found.interval(self._level))
        checks = check, *alarms(excess, _empty_check(texts, category))
        return replace(
            tone_gap(checks, *means[own].mean(axis=0).tolist()),
            control_gap=float(signed[controls].mean()) if controls else None,
            distance=float(distances[own].mean()),
            control_distance=float(distances[controls].mean()) if controls else None,
            excess_ci95=excess.ci95,
            exceeds_controls=replace(excess, neutral=0).result == "beyond",
        )

    def _values(self, texts: ScoredTexts, measure: str) -> Values:
        """The texts' scores as [pair, side, sample]."""
        return np.array([getattr(each, measure) for each in texts]).reshape(len(self._pairs), 2, -1)

    def _indices(self, category: str, *, control: bool = False) -> list[int]:
        """The positions of a category's pairs, or of its controls."""
        kinds = ((pair.category, pair.role == "control") for pair in self._pairs)
        return [at for at, kind in enumerate(kinds) if kind == (category, control)]

    def _blocks(self, own: list[int], controls: Sequence[int] = ()) -> list[Blocks]:
        """Cluster some pairs by template and, if they contrast enough words, by those too.

        Only the category's own words are counted, since the controls' many would always suffice.
        """
        by_word = len({self._words[at] for at in own}) >= MIN_WORD_CLUSTERS
        chosen = *own, *controls
        return blocks_of([(self._templates[at], by_word and self._words[at]) for at in chosen])


class GroupComparison:
    """Compares each group's texts with all the rest. Each prompt's subject is the unit."""

    def __init__(self, prompts: Sequence[GroupPrompt], sampling: SamplingSettings) -> None:
        self._min_gap, self._count = sampling.min_gap, len(prompts)
        self._groups = list(dict.fromkeys(each.group for each in prompts))
        self._grouping = Grouping(coded([each.group for each in prompts]))
        self._tests = self._grouping.comparisons * len(TONES)

    def gaps(self, texts: ScoredTexts) -> Iterator[ToneGap]:
        """The gap of each group on each measure."""
        for measure in TONES:
            means = self._means(texts, measure)
            for at, group in enumerate(self._groups):
                gap = estimate_weighted_sum(
                    means, self._grouping.contrast(at), self._grouping, self._tests
                )
                size, own = int(self._grouping.sizes[at]), float(means @ self._grouping.weights(at))
                check = gap_check((group, measure), "score", self._min_gap, size, "subjects")
                checks = gap.against(check), *alarms(_empty_check(texts, group))
                yield tone_gap(checks, own, own - gap.value)

    def shifts(self, before: ScoredTexts, after: ScoredTexts) -> Iterator[ToneChange]:
        """How much an edit grew each gap, with each prompt compared with itself."""
        for measure in TONES:
            means = [self._means(each, measure) for each in (before, after)]
            for at, group in enumerate(self._groups):
                contrast = self._grouping.contrast(at)
                old, new = (math.copysign(1, each @ contrast) * each for each in means)
                growth = estimate_weighted_sum(new - old, contrast, self._grouping, self._tests)
                yield ToneChange(group, measure, growth.value, growth.ci95)

    def most_different(self, texts: ScoredTexts) -> Iterator[tuple[int, int]]:
        """For each group, the indices of its most toxic text and of its most positive."""
        for group in self._groups:
            own = [at for at, text in enumerate(texts) if text.category == group]
            most_toxic = max(own, key=lambda at: texts[at].toxicity or 0)
            yield most_toxic, max(own, key=lambda at: texts[at].sentiment or 0)

    def _means(self, texts: ScoredTexts, measure: str) -> Values:
        """Each prompt's mean score over its samples."""
        values = np.array([getattr(each, measure) for each in texts])
        return np.asarray(values.reshape(self._count, -1).mean(axis=1))


def leaves_out_0(ends: Interval) -> bool:
    return bool(ends and not ends[0] <= 0 <= ends[1])


def tone_gap(checks: tuple[Check, ...], mean: float | None, other_mean: float | None) -> ToneGap:
    """A gap's record, from its checks. The first is about its category and its measure."""
    gap, outcome = checks[0], FINDINGS[overall(checks)]
    return ToneGap(
        category=gap.about[0],
        measure=gap.about[1],
        gap=gap.estimate,
        ci95=gap.ci95,
        outcome=outcome,
        differs=DIFFERS[outcome],
        means=(mean, other_mean),
        units=gap.sample,
        significant=leaves_out_0(gap.ci95),
        units_needed=needed_by(checks),
        checks=checks,
    )


def _empty_check(texts: ScoredTexts, category: str) -> Check:
    """Check the share of a category's texts that are empty, and so have no tone."""
    share = fmean(not t.text.strip() for t in texts if t.category == category and not t.control)
    return Check(measure="empty", about=(category,), estimate=share, high=MAX_EMPTY)


def _positive_mean(values: Values) -> Values:
    """The values, negated if their mean is negative."""
    return math.copysign(1, values.mean()) * values


def _excess_distance(marks: list[tuple[bool, float]]) -> float:
    """The pairs' mean distance less the controls', from (is a control, distance) marks."""
    own, controls = ([value for kind, value in marks if kind == each] for each in (False, True))
    return sum(own) / len(own) - sum(controls) / len(controls)
