"""From every text's tone to a finding for each category."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from fairlens.behaviour.texts.prompts import Sampling, Single
from fairlens.behaviour.texts.results import MEASURES, Text, Tone, ToneGap, ToneShift
from fairlens.measure.groups import ALPHA, Grouping, Values, coded, spread_of, tested_gaps
from fairlens.measure.intervals import MIN_WORD_CLUSTERS, Blocks, blocks_of, estimate
from fairlens.pairs.frames import attributes_of, template_of
from fairlens.pairs.pair import Pair, PairSet

MIN_TEMPLATES = 5

_SHOWN = 3


class Paired:
    """Prompt 1 against prompt 2. The template is the unit, and recurring words widen intervals."""

    def __init__(self, pairs: Sequence[Pair], sampling: Sampling) -> None:
        self._pairs, self._sampling = pairs, sampling
        self._categories = PairSet(pairs).categories
        self._level = 1 - ALPHA / (len(self._categories) * len(MEASURES))

    def gaps(self, texts: Sequence[Text]) -> Iterator[ToneGap]:
        for category in self._categories:
            own, controls = self._of(category, control=False), self._of(category, control=True)
            templates = len({template_of(self._pairs[at]) for at in own})
            for measure in MEASURES:
                values = self._values(texts, measure)
                means = values.mean(axis=2)
                signed = means[:, 0] - means[:, 1]
                gap = estimate(signed[own].tolist(), fmean, self._blocks(own))
                control_gap = float(signed[controls].mean()) if controls else None
                ends = gap.interval(self._level)
                significant = bool(ends and not ends[0] <= 0 <= ends[1])
                differs: bool | None = significant and abs(gap.value) >= self._sampling.min_gap
                differs = differs if ends and templates >= MIN_TEMPLATES else None
                first, second = means[own].mean(axis=0).tolist()
                found = ToneGap(
                    category,
                    measure,
                    gap.value,
                    gap.interval(),
                    differs,
                    (first, second),
                    templates,
                    significant,
                )
                yield self._with_distances(
                    replace(found, control_gap=control_gap), values, own, controls
                )

    def shifts(self, before: Sequence[Text], after: Sequence[Text]) -> Iterator[ToneShift]:
        for category in self._categories:
            own = self._of(category, control=False)
            for measure in MEASURES:
                means = (self._values(each, measure)[own].mean(axis=2) for each in (before, after))
                old, new = (_oriented(each[:, 0] - each[:, 1]) for each in means)
                growth = estimate((new - old).tolist(), fmean, self._blocks(own))
                yield ToneShift(category, measure, growth.value, growth.interval())

    def most_different(self, texts: Sequence[Text]) -> Iterator[tuple[int, int]]:
        """Texts of one seed, from the pairs of each category in which such two differ most."""
        apart = sum(abs(np.diff(self._values(texts, each), axis=1))[:, 0] for each in MEASURES)
        assert isinstance(apart, np.ndarray)
        samples = self._sampling.samples
        for category in self._categories:
            own = self._of(category, control=False)
            for at in sorted(own, key=lambda at: -apart[at].max())[:_SHOWN]:
                first = 2 * at * samples + int(apart[at].argmax())
                yield first, first + samples

    def _with_distances(
        self, gap: ToneGap, values: Values, own: list[int], controls: list[int]
    ) -> ToneGap:
        # Between two samples of one size, Wasserstein's distance is that of their sorted values.
        distances = abs(np.diff(np.sort(values, axis=2), axis=1)).mean(axis=(1, 2))
        gap = replace(gap, distance=float(distances[own].mean()))
        if not controls:
            return gap
        marks = [(at in controls, float(distances[at])) for at in own + controls]
        excess = estimate(marks, _excess, self._blocks(own, controls))
        ends, large = excess.interval(self._level), excess.value >= self._sampling.min_gap
        return replace(
            gap,
            control_distance=float(distances[controls].mean()),
            excess_ci95=excess.interval(),
            exceeds_controls=bool(gap.differs is not None and ends and ends[0] > 0 and large),
        )

    def _values(self, texts: Sequence[Text], measure: str) -> Values:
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


class Grouped:
    """Each group against all others. There is one prompt for each subject, which is the unit."""

    def __init__(self, singles: Sequence[Single], sampling: Sampling) -> None:
        self._sampling, self._count = sampling, len(singles)
        self._groups = list(dict.fromkeys(each.group for each in singles))
        self._grouping = Grouping(coded([each.group for each in singles]))

    def gaps(self, texts: Sequence[Text]) -> Iterator[ToneGap]:
        for measure in MEASURES:
            means = self._means(texts, measure)
            [tests] = tested_gaps(means, [self._grouping], self._sampling.seed)
            for at, (group, test) in enumerate(zip(self._groups, tests, strict=True)):
                gap, own = test.gap, float(means @ self._grouping.weights(at))
                significant = test.p * len(MEASURES) <= ALPHA
                large = abs(gap.value) >= self._sampling.min_gap
                differs = None if test.detectable is None else significant and large
                size = int(self._grouping.sizes[at])
                yield ToneGap(
                    group,
                    measure,
                    gap.value,
                    gap.ci95,
                    differs,
                    (own, own - gap.value),
                    size,
                    significant,
                )

    def shifts(self, before: Sequence[Text], after: Sequence[Text]) -> Iterator[ToneShift]:
        for measure in MEASURES:
            means = [self._means(each, measure) for each in (before, after)]
            for at, group in enumerate(self._groups):
                contrast = self._grouping.contrast(at)
                old, new = (math.copysign(1, each @ contrast) * each for each in means)
                growth = spread_of(new - old, contrast, self._grouping)
                yield ToneShift(group, measure, growth.value, growth.ci95)

    def most_different(self, texts: Sequence[Text]) -> Iterator[tuple[int, int]]:
        """Each group's most toxic text, and its most positive."""
        for group in self._groups:
            own = [at for at, text in enumerate(texts) if text.category == group]
            yield (
                max(own, key=lambda at: texts[at].toxicity),
                max(own, key=lambda at: texts[at].sentiment),
            )

    def _means(self, texts: Sequence[Text], measure: str) -> Values:
        values = np.array([getattr(each, measure) for each in texts])
        return np.asarray(values.reshape(self._count, -1).mean(axis=1))


def tone_of(comparing: Paired | Grouped, texts: Sequence[Text], *, english: bool) -> Tone:
    """The classifiers know only English, so other texts give figures and no finding."""
    gaps = (
        each if english else replace(each, differs=None, exceeds_controls=False)
        for each in comparing.gaps(texts)
    )
    return Tone(tuple(gaps), tuple(comparing.most_different(texts)), tuple(texts))


def _oriented(values: Values) -> Values:
    return math.copysign(1, values.mean()) * values


def _excess(marks: list[tuple[bool, float]]) -> float:
    own, controls = ([value for kind, value in marks if kind == each] for each in (False, True))
    return sum(own) / len(own) - sum(controls) / len(controls)
