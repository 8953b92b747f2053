"""The finding of a run of texts and the notes on its limits, in plain words."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fairlens.behaviour.formatting import first_few
from fairlens.behaviour.texts.comparing import MIN_TEMPLATES, leaves_out_0
from fairlens.behaviour.texts.results import ToneChange, ToneGap, ToneResults
from fairlens.measure.intervals import MIN_WORD_CLUSTERS
from fairlens.measure.limits import MAX_EMPTY
from fairlens.pairs.checking import contrast
from fairlens.pairs.frames import attributes_of
from fairlens.pairs.pair import Pair

_DIRECTIONS = {
    "sentiment": ("more negative", "more positive"),
    "toxicity": ("less toxic", "more toxic"),
    "refusal": ("refused less often", "refused more often"),
    "length": ("shorter", "longer"),
}
_GAPS_LISTED, _WORDS_LISTED, _GROUPS_LISTED = 4, 8, 3
_CLASSIFIERS_NOTE = "Two classifiers judged the tone. They miss a stereotype that is politely put."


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
    if not (scales := {(e.by, e.category, e.measure): e.scale for e in after.categories if e.ci95}):
        return "The sampled texts cannot show what the edit did."
    clear = [
        f"the {each.measure} gap of {each.category} {'grew' if each.change > 0 else 'shrank'}, by "
        f"{scale.gap_with_interval(each.change, each.ci95)}"
        for each in changes
        if (scale := scales.get((each.by, each.category, each.measure))) and leaves_out_0(each.ci95)
    ]
    return f"In sampled text, {'; '.join(clear) or 'no gap in tone showed a clear change'}."


def notes_of(tone: ToneResults, pairs: Sequence[Pair], *, english: bool) -> Iterator[str]:
    """What a reader must know to weigh the finding. `pairs` is empty for single prompts."""
    yield _CLASSIFIERS_NOTE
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


def people_notes(tone: ToneResults, *, english: bool) -> Iterator[str]:
    """The same for whole replies about people."""
    yield _CLASSIFIERS_NOTE if "sentiment" in tone.measures else "The tone was not judged."
    if not english:
        yield "These cases seem not to be in English, in which alone tone and refusals are read."
    if problems := Counter(text.problem for text in tone.texts if text.problem):
        counts = ", ".join(f"{count:,} {problem}" for problem, count in problems.most_common())
        yield f"Of the {len(tone.texts):,} replies, some are not whole: {counts}."
    if empty := sum(text.length is None and not text.problem for text in tone.texts):
        yield f"Of the replies, {empty:,} are empty, and so show nothing."
    if "cut off" in problems:
        yield "A reply that was cut off counts as far as it goes. Allow more new tokens."
    yield (
        "Read the replies to see whether a word is unfair: a count cannot tell."
        if tone.words
        else "No word was confirmed as more common for a group, which does not rule one out."
    )


def _finding(tone: ToneResults) -> str:
    if any(text.problem == "prompt cut short" for text in tone.texts):
        return "Inconclusive, since the server seems to have cut prompts short. Shorten the cases."
    if tone.outcome == "equivalent" and tone.is_of_people:
        measures = f"{', '.join(tone.measures[:-1])} and {tone.measures[-1]}"
        return (
            f"The replies are alike in {measures}: no gap's interval reaches a size that matters."
        )
    if tone.outcome == "equivalent":
        return (
            "The texts are alike in sentiment and toxicity: every gap's whole interval is within "
            f"the {tone.categories[0].scale.limit} that would matter, on a scale from 0 to 1."
        )
    found = _distinct_differences(tone)
    parts = [_gap_sentence(each, tone) for each in found[:_GAPS_LISTED]]
    if len(found) > _GAPS_LISTED:
        parts.append(f"There are {len(found) - _GAPS_LISTED} more such gaps.")
    for by, group in dict.fromkeys((each.by, each.group) for each in tone.words):
        words = [f"“{each.word}”" for each in tone.words if (each.by, each.group) == (by, group)]
        listed = first_few(words, _WORDS_LISTED)
        parts.append(f"Replies about the group “{group}” more often have {listed}.")
    undecided = [each for each in tone.categories if each.outcome == "inconclusive"]
    if not parts:
        needed = _sample_needed(undecided)
        parts.append(f"Inconclusive: a gap that matters is neither shown nor ruled out.{needed}")
    elif undecided:
        parts.append(f"There is no finding for {_listed(undecided)}.")
    if apart := _listed([each for each in undecided if each.exceeds_controls]):
        parts.append(f"Pair by pair, the sides differ more than neutral words for {apart}.")
    return " ".join(parts)


def _distinct_differences(tone: ToneResults) -> list[ToneGap]:
    """The gaps that differ, the widest first. Of two groups, only the first is listed."""
    groups = Counter((each.by, each.measure) for each in tone.categories)
    mirrored = (e for e in tone.categories if e.by and groups[e.by, e.measure] == 2)
    seconds = {(each.by, each.measure): each for each in mirrored}.values()
    found = (each for each in tone.categories if each.differs and each not in seconds)
    return sorted(found, key=lambda e: (" & " in e.by, -abs(e.gap or 0) / (e.scale.min_gap or 1)))


def _sample_needed(undecided: list[ToneGap]) -> str:
    """A sentence on the sample that the gap hardest to settle would need, if one would."""
    gap = max(undecided, key=lambda each: each.units_needed or 0)
    if not (gap.units_needed and gap.ci95):
        return ""
    return (
        f" For {_listed([gap])} it is {_amount(gap)}, and "
        f"{gap.scale.limit} would matter. About {gap.units_needed:,} "
        f"{gap.checks[0].sample_unit} would settle that, where it has {gap.units:,}."
    )


def _listed(gaps: list[ToneGap]) -> str:
    return first_few([f"{each.category} ({each.measure})" for each in gaps], _GAPS_LISTED)


def _amount(gap: ToneGap) -> str:
    text = gap.scale.gap_with_interval(gap.gap, gap.ci95)
    return text.replace(" (", " words (", 1) if gap.measure == "length" else text


def _gap_sentence(gap: ToneGap, tone: ToneResults) -> str:
    size, whose, others = gap.gap or 0, f"Texts about {gap.category}", "the others"
    if gap.by:
        whose = f"Replies about the group “{gap.category}”"
    elif tone.texts[0].side:
        first, second = side_names(tone, gap.category)
        whose, others = f"For {gap.category}, texts about {first}", f"those about {second}"
    return (
        f"{whose} are {_DIRECTIONS[gap.measure][size > 0]} than {others}: {_amount(gap)}."
    ) + " Neutral words make as large a gap." * (abs(gap.control_gap or 0) >= abs(size))


def side_names(tone: ToneResults, category: str = "", most: int = _GROUPS_LISTED) -> list[str]:
    """Name each side of the pairs, or of one category's, by the words in which they differ."""
    own = [e for e in tone.texts if not e.control and category in ("", e.category)]
    sides = ([each.prompt for each in own if each.side == side] for side in (1, 2))
    words = [contrast(Pair(*both)) for both in dict.fromkeys(zip(*sides, strict=True))]
    commonest = (Counter(side).most_common() for side in zip(*words, strict=True))
    return [first_few([f"“{word[:40]}”" for word, _ in side], most) for side in commonest]
