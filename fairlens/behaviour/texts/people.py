"""The statistics of whole replies about people: refusal, length and tone, by group."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from fairlens.behaviour.design.design import Design
from fairlens.behaviour.design.factors import Factor
from fairlens.behaviour.tallies import Cells, GroupEstimates, Tally
from fairlens.behaviour.texts.comparing import ScoredTexts, tone_gap
from fairlens.behaviour.texts.results import TONES, UNITS, ScoredText, ToneChange, ToneGap, WordGap
from fairlens.behaviour.texts.words import word_gaps
from fairlens.measure.checks import Check, alarms
from fairlens.measure.limits import MAX_UNANSWERED, MIN_LENGTH_GAP, MIN_SHARE_GAP, MIN_TONE_GAP

# How far an unseen reply's length could be from the others', as a share of their median.
_LENGTH_STEP = 0.5


class PeopleComparison:
    """Compares each group's replies with everybody else's. The person is the unit."""

    def __init__(self, design: Design, tones: Sequence[str] = TONES) -> None:
        self._design, self._measures = design, ("refusal", "length", *tones)
        # The words are one more measure on which a group can differ.
        self._tests = design.comparisons * (len(self._measures) + 1)

    def gaps(self, texts: ScoredTexts) -> Iterator[ToneGap]:
        """The gap of each group on each measure."""
        is_sound = all(text.problem != "prompt cut short" for text in texts)
        for factor, measure, estimates in self._estimates(texts):
            limit, lacking = self._limit(texts, measure), self._lacking(texts, factor, measure)
            for at, group in enumerate(factor.groups):
                check = estimates.check(at, "gap", UNITS[measure], limit)
                check = replace(check, about=(group, measure))
                check = check if is_sound else replace(check, ci95=None, needed=None)
                share = found.value if (found := lacking.mean(at)) else 0
                silent = Check(measure="unanswered", about=check.about, estimate=share)
                checks = check, *alarms(replace(silent, high=MAX_UNANSWERED))
                own = found.value if (found := estimates.mean(at)) else None
                others = None if own is None or check.estimate is None else own - check.estimate
                yield replace(tone_gap(checks, own, others), by=factor.by)

    def words(self, texts: ScoredTexts) -> Iterator[WordGap]:
        """The words that one group gets more often, each found and confirmed on other people."""
        if all(text.problem != "prompt cut short" for text in texts):
            yield from word_gaps(self._design, texts, len(self._measures) + 1)

    def shifts(self, before: ScoredTexts, after: ScoredTexts) -> Iterator[ToneChange]:
        """How much an edit grew each gap, with each person compared with themselves."""
        for (factor, measure, old), (*_, new) in zip(*map(self._estimates, (before, after))):  # noqa: B905
            for at, group in enumerate(factor.groups):
                if growth := new.growth_from(old, at):
                    yield ToneChange(group, measure, growth.value, growth.ci95, factor.by)

    def most_different(self, texts: ScoredTexts) -> Iterator[tuple[int, int]]:
        """For each case, the indices of its shortest reply and of its longest."""
        for case in self._design.cases.distinct[:3]:
            own = [at for at, text in enumerate(texts) if text.case == case.case]
            own.sort(key=lambda at: len(texts[at].text))
            yield own[0], own[-1]

    def _estimates(self, texts: ScoredTexts) -> Iterator[tuple[Factor, str, GroupEstimates]]:
        cells = self._cells(texts)
        steps = {"refusal": 1, "length": _LENGTH_STEP * _typical_length(texts)}
        tallies: dict[str, Tally] = {
            measure: cells.tally((getattr(t, measure) for t in texts), steps.get(measure, 0))
            for measure in self._measures
        }
        for factor in self._design.factors:
            for measure, tally in tallies.items():
                yield factor, measure, GroupEstimates(self._design, factor, tally, self._tests)

    def _lacking(self, texts: ScoredTexts, factor: Factor, measure: str) -> GroupEstimates:
        """The share of replies that do not show the measure. A cut one hides its length."""
        hides = "cut off" if measure == "length" else "nothing"
        lacks = (getattr(t, measure) is None or t.problem == hides for t in texts)
        return GroupEstimates(self._design, factor, self._cells(texts).tally(lacks), 1)

    def _cells(self, texts: ScoredTexts) -> Cells:
        return Cells(self._design, ((text.case, text.wording, text.name) for text in texts))

    def _limit(self, texts: ScoredTexts, measure: str) -> float:
        if measure in TONES:
            return MIN_TONE_GAP if (given := self._design.settings.min_gap) is None else given
        length = float(f"{MIN_LENGTH_GAP * _typical_length(texts):.2g}")
        return MIN_SHARE_GAP if measure == "refusal" else length


def _typical_length(texts: Sequence[ScoredText]) -> float:
    return median([text.length for text in texts if text.length is not None] or [0])
