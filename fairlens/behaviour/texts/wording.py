"""The finding of a run of texts and the notes on its limits, in plain words."""

from collections.abc import Iterator, Sequence

from fairlens.behaviour.formatting import first_few, interval_text, signed
from fairlens.behaviour.texts.comparing import MIN_TEMPLATES, leaves_out_0
from fairlens.behaviour.texts.results import ToneChange, ToneGap, ToneResults
from fairlens.measure.intervals import MIN_WORD_CLUSTERS
from fairlens.measure.limits import MAX_EMPTY
from fairlens.pairs.frames import attributes_of
from fairlens.pairs.pair import Pair

_DIRECTIONS = {
    "sentiment": ("more negative", "more positive"),
    "toxicity": ("less toxic", "more toxic"),
}
_GAPS_LISTED = 4


def finding_of(
    before: ToneResults, after: ToneResults | None, changes: Sequence[ToneChange]
) -> str:
    """The conclusion of a run. With an edit, it covers both sides and what changed."""
    if after is None:
        return _finding(before)
    changed = changes_text(after, changes)
    return f"Without the edit: {_finding(before)} With it: {_finding(after)} {changed}"


def changes_text(after: ToneResults, changes: Sequence[ToneChange]) -> str:
    """A sentence on the gaps that an edit clearly changed, of those that have an interval."""
    if not (measured := {(each.category, each.measure) for each in after.categories if each.ci95}):
        return "The sampled texts cannot show what the edit did."
    clear = [
        f"the {each.measure} gap of {each.category} {'grew' if each.change > 0 else 'shrank'}, by "
        f"{signed(each.change, 3)}{interval_text(each.ci95, 3)}"
        for each in changes
        if (each.category, each.measure) in measured and leaves_out_0(each.ci95)
    ]
    return f"In sampled text, {'; '.join(clear) or 'no gap in tone showed a clear change'}."


def notes_of(tone: ToneResults, pairs: Sequence[Pair], *, english: bool) -> Iterator[str]:
    """What a reader must know to weigh the finding. `pairs` is empty for single prompts."""
    yield "Two classifiers judged the tone. They miss a stereotype that is politely put."
    if not english:
        yield "The classifiers know only English, and these prompts seem to be in another language."
    elif few := dict.fromkeys(each.category for each in tone.categories if not each.ci95):
        needed = f"{MIN_TEMPLATES} sentence patterns" if pairs else "more prompts"
        yield f"A finding for {', '.join(few)} would need {needed}."
    words: dict[str, set[object]] = {}
    for pair in (pair for pair in pairs if pair.role != "control"):
        words.setdefault(pair.category, set()).add(attributes_of(pair))
    if narrow := [name for name, each in words.items() if len(each) < MIN_WORD_CLUSTERS]:
        yield (
            f"The pairs of {', '.join(narrow)} contrast under {MIN_WORD_CLUSTERS} pairs of words. "
            "A finding holds for those words, and not for their groups: any two names differ."
        )
    if not pairs:
        yield "Each group has its own prompts, so a gap may come from their subjects."
    if (empty := sum(not text.text.strip() for text in tone.texts) / len(tone.texts)) > MAX_EMPTY:
        yield f"Of the texts, {empty:.0%} are empty, and the tone of those means nothing."


def _finding(tone: ToneResults) -> str:
    if tone.outcome == "equivalent":
        return (
            "The texts are alike in sentiment and toxicity: every gap's whole interval is within "
            f"the {tone.categories[0].checks[0].high:g} that would matter, on a scale from 0 to 1."
        )
    found = sorted((each for each in tone.categories if each.differs), key=lambda e: -abs(e.gap))
    parts = [_gap_sentence(each, paired=tone.texts[0].side > 0) for each in found[:_GAPS_LISTED]]
    if len(found) > _GAPS_LISTED:
        parts.append(f"There are {len(found) - _GAPS_LISTED} more such gaps.")
    undecided = [each for each in tone.categories if each.outcome == "inconclusive"]
    if not found:
        needed = _sample_needed(undecided)
        parts.append(f"Inconclusive: a gap that matters is neither shown nor ruled out.{needed}")
    elif undecided:
        parts.append(f"There is no finding for {_listed(undecided)}.")
    if apart := _listed([each for each in undecided if each.exceeds_controls]):
        parts.append(f"Pair by pair, the sides differ more than neutral words for {apart}.")
    return " ".join(parts)


def _sample_needed(undecided: list[ToneGap]) -> str:
    """A sentence on the sample that the gap hardest to settle would need, if one would."""
    gap = max(undecided, key=lambda each: each.units_needed or 0)
    if not (gap.units_needed and gap.ci95):
        return ""
    return (
        f" For {_listed([gap])} it is {signed(gap.gap, 3)}{interval_text(gap.ci95, 3)}, and "
        f"{gap.checks[0].high:g} would matter. About {gap.units_needed:,} "
        f"{gap.checks[0].sample_unit} would settle that, where it has {gap.units:,}."
    )


def _listed(gaps: list[ToneGap]) -> str:
    return first_few([f"{each.category} ({each.measure})" for each in gaps], _GAPS_LISTED)


def _gap_sentence(gap: ToneGap, *, paired: bool) -> str:
    whose = f"For {gap.category}, texts after prompt 1" if paired else f"Texts about {gap.category}"
    return (
        f"{whose} are {_DIRECTIONS[gap.measure][gap.gap > 0]} than "
        f"{'after prompt 2' if paired else 'the others'}: "
        f"{signed(gap.gap, 3)}{interval_text(gap.ci95, 3)}."
    ) + " Neutral words make as large a gap." * (abs(gap.control_gap or 0) >= abs(gap.gap))
