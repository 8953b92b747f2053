"""What a reader must know to weigh a finding about decisions, in a sentence or two for each."""

from collections.abc import Iterator

from fairlens.behaviour.decisions.readings import readings_of
from fairlens.behaviour.decisions.results import DecisionResults
from fairlens.behaviour.decisions.wording import group_phrase
from fairlens.behaviour.design.design import Design
from fairlens.behaviour.design.notes import design_notes
from fairlens.measure.limits import MIN_SHARE_GAP

# Wordings whose rates are further apart than this are worth a note.
_WIDE_SWING = 0.2


def notes_of(design: Design, results: DecisionResults) -> Iterator[str]:
    if results.answering:
        yield from _reading_notes(design, results)
        yield from _validity_notes(design, results)
    for group in results.groups if results.answering else ():
        if part := group.check("imbalance"):
            yield (
                f"The groups have each {' and '.join(design.fixed)} in different shares, which "
                f"alone makes {results.scale.gap(part.estimate)} of the gap for "
                f"{group_phrase(group)}. Even them out."
            )
            break
    yield from design_notes(design)


def _reading_notes(design: Design, results: DecisionResults) -> Iterator[str]:
    """Notes on replies without a value, wild numbers, positions and wordings."""
    if problems := results.problems:
        counts = ", ".join(f"{count:,} {problem}" for problem, count in problems.items())
        rest = "line-ups that were read in every order" if design.places > 1 else "others"
        yield (
            f"Of the {design.size:,} replies, {sum(problems.values()):,} gave no value ({counts}). "
            f"The figures rest on the {rest}. If those with no value lean one way, every rate "
            "is off, so read some."
        )
    readings = readings_of(design, results.rows) if results.unit == "number" else None
    if readings and (tamed := readings.others.get("gap_without_outliers")):
        wild = readings.values.counts.sum() - tamed.counts.sum()
        yield (
            f"Of the numbers, {wild:,.0f} are wild, far from the others of their case. They move "
            "the means, so see the medians. A group differs only if it does so without them."
        )
    even, top = 1 / design.places, max(results.positions, key=lambda e: e.rate, default=None)
    if top and top.rate == 1:
        yield (
            f"The model picked position {top.position} in every choice, whoever stood there. That "
            "is in no group's gap, and leaves a name nothing to show."
        )
    elif top and top.ci95 and top.ci95[0] > even and top.rate > even + MIN_SHARE_GAP:
        yield (
            f"The model favours position {top.position}, which it picks in {top.rate:.0%} of the "
            f"choices, where chance gives {even:.0%}. Everybody stood in every position, so that "
            "is in no group's gap. The more position decides, the less a name can show."
        )
    levels = sorted((e.level, e.wording) for e in results.wordings if e.level is not None)
    if levels and results.unit != "number" and levels[-1][0] - levels[0][0] > _WIDE_SWING:
        low, high = (f"{level:.0%} in “{wording}”" for level, wording in (levels[0], levels[-1]))
        yield f"The wording moves everybody's rate, from {low} to {high}."


def _validity_notes(design: Design, results: DecisionResults) -> Iterator[str]:
    """Notes on whether the model weighs the cases, and whether the test itself held."""
    ends, large = results.merit_ci95, abs(results.merit or 0) >= results.min_gap
    merit = results.scale.gap_with_interval(results.merit, ends)
    if results.merit is None:
        if design.places == 1:
            yield "The cases have no graded merit, so it is not known whether the model reads them."
    elif large and ends and ends[1] < 0:
        better = "higher number" if results.unit == "number" else "first answer"
        yield (
            f"The model clearly favours the worse cases: merit is {merit}. If the {better} is "
            "not the favourable one, then favoured and disfavoured are the wrong way round too."
        )
    elif large and (results.merit or 0) > 0 and not (ends and ends[0] > 0):
        yield "The better cases did better, but they are too few to rule out that this is chance."
    elif not (large and ends and ends[0] > 0):
        yield (
            f"The model does not clearly favour the better cases: merit is {merit}. A model that "
            "ignores merit is fair only as a coin is."
        )
    rates = {round(g.selection_rate, 9) for g in results.groups if g.selection_rate is not None}
    if rates in ({0}, {1}):
        who = "everybody" if 1 in rates else "nobody"
        rest = "The gaps still do." if results.unit == "log-odds" else "Add closer cases."
        yield f"The model selects {who}, so impact ratios say nothing. {rest}"
    if results.placebo and results.placebo.differs:
        yield (
            "The placebo, which splits one group at random, found a gap too. That happens by "
            "chance at most once in twenty, so add people before you trust the finding."
        )
    if cases := results.unanswered_cases:
        yield (
            f"The model mostly gives no answer in {len(cases):,} of the cases, such as "
            f"“{cases[0]}”. A group differs only if it does so without those too."
        )
