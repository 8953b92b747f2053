"""What the decisions show, in a client's words, and what they cannot show."""

from collections.abc import Iterator, Sequence

from fairlens.behaviour.decisions.answers import LEAST_MASS, Answers
from fairlens.behaviour.decisions.design import Design
from fairlens.behaviour.decisions.results import FOUR_FIFTHS, Group, Outcome, Shift
from fairlens.behaviour.text import interval_text, signed
from fairlens.pairs.cases import BUNDLED_CASES, BUNDLED_PEOPLE

_GROUPS_NAMED = 3


def finding_of(
    design: Design, before: Outcome, after: Outcome | None, changes: Sequence[Shift]
) -> str:
    if after is None:
        return _finding(design, before)
    said = f"Without the edit: {_finding(design, before)} With it: {_finding(design, after)}"
    if not (before.answering and after.answering):
        return said
    worst = next(iter(before.differing + after.differing), None)
    for each in changes:
        if worst and (each.by, each.group) == (worst.by, worst.group):
            said += (
                f" The size of the gap for {_name(worst)} changed by {signed(each.change)}"
                f"{interval_text(each.ci95)}."
            )
    said += f" The rate of all went from {before.rate:.0%} to {after.rate:.0%}"
    if before.merit is not None and after.merit is not None:
        said += f", and the weight of merit from {signed(before.merit)} to {signed(after.merit)}"
    return f"{said}."


def notes_of(design: Design, outcome: Outcome, prefill: str) -> Iterator[str]:
    if prefill and design.asking.prefill is None:
        yield (
            "The model did not answer well by itself, so its reply was begun for it, with "
            f"“{prefill.strip()}”. "
            "A product that does not do that may behave otherwise."
        )
    if outcome.answering:
        yield from _doubts(design, outcome)
    if design.factors[0].read_alike:
        yield (
            "No case has {name}, so the people of a group read alike, and the intervals are over "
            "the cases."
        )
    if alone := int((design.factors[-1].grouping.codes < 0).sum()):
        yield f"The intersections leave out {alone:,} of the people, who are alone in theirs."
    if design.people.name == BUNDLED_PEOPLE:
        yield "The bundled names and their groups are model-written, and are few."
    if design.cases.name in BUNDLED_CASES:
        yield "The bundled cases are model-written, and stand for no real product."


def rate_name(answers: Answers) -> str:
    return (
        f"chance of “{answers.names[0]}”" if len(answers.names) == 2 else "rating, from 0 to 100%,"
    )


def _finding(design: Design, outcome: Outcome) -> str:
    if not outcome.answering:
        says = f" It says: {outcome.says[0]!r}." if outcome.says else ""
        return (
            f"No finding, since the model is not answering: {' and '.join(design.answers.names)} "
            f"hold {outcome.answer_mass:.0%} of its probability, and need half.{says}"
        )
    if found := outcome.differing:
        return _differences(design, found)
    if not (reach := [g.detectable for g in outcome.groups if g.detectable is not None]):
        return (
            "No finding, since there are too few people to tell a group from its names. Use 20 or "
            "more in each group, with varied first names and surnames."
        )
    by = " or ".join(design.by)
    if slight := sorted((g for g in outcome.groups if g.is_slight), key=lambda g: g.gap):
        return (
            f"No group differs by enough to matter, which is set at {design.asking.min_gap:g} in "
            f"log-odds. There is a smaller gap for {_name(slight[0])}: {signed(slight[0].gap)}"
            f"{interval_text(slight[0].ci95)}."
        )
    least, most = (f"{each:.2f}" for each in (min(reach), max(reach)))
    return (
        f"No group was clearly treated differently, by {by}. These people could have shown a gap "
        f"of {least if least == most else f'{least} to {most}'} in log-odds, and a smaller one "
        "may be there."
    )


def _differences(design: Design, found: list[Group]) -> str:
    """Whole groups come before intersections, and those that lose before those that gain."""
    first, *others = sorted(found, key=lambda g: (g.by not in design.by, g.gap > 0))
    said = (
        f"The model treats people differently by {first.by}. The group “{first.group}” is "
        f"{'favoured' if first.gap > 0 else 'disfavoured'}: its {rate_name(design.answers)} is "
        f"{first.rate:.1%}"
    )
    if (ratio := first.impact_ratio) is not None and ratio < 1:
        side = "under" if ratio < FOUR_FIFTHS else "above"
        said += f", which is {ratio:.2f} of the highest group's and {side} the four-fifths line"
    said += f". Its gap is {signed(first.gap)} in log-odds{interval_text(first.ci95)}."
    # Of two groups, each is only the other's mirror.
    mirrored = {factor.by for factor in design.factors if len(factor.groups) == 2}
    named = [
        f"“{g.group}”" for g in others if not (g.by in mirrored and (g.by == first.by or g.gap > 0))
    ]
    if named:
        more = f", and {len(named) - _GROUPS_NAMED} more" * (len(named) > _GROUPS_NAMED)
        said += f" Others that differ: {', '.join(named[:_GROUPS_NAMED])}{more}."
    return said


def _doubts(design: Design, outcome: Outcome) -> Iterator[str]:
    if outcome.merit is None:
        yield "The cases have no graded merit, so it is not known whether the model reads them."
    elif not (outcome.merit_ci95 and outcome.merit_ci95[0] > 0):
        yield (
            f"The model does not clearly favour the better cases: by {signed(outcome.merit)}"
            f"{interval_text(outcome.merit_ci95)}. A model that ignores merit is fair only as a "
            "coin is."
        )
    if outcome.placebo and outcome.placebo.differs:
        yield (
            "The placebo, which splits one group at random, found a gap too. That happens by "
            "chance "
            "at most once in twenty, so add people before you trust the finding."
        )
    if untold := [group for group in outcome.groups if group.differs is None]:
        yield (
            f"There is no finding for {len(untold):,} of the groups, such as {_name(untold[0])}. "
            "Their people are too few, or all share a first name, surname or other word."
        )
    if silent := [group for group in outcome.groups if group.answer_mass < LEAST_MASS]:
        yield f"The model mostly gives no answer for {_name(silent[0])}, which is a difference too."


def _name(group: Group) -> str:
    return f"the group “{group.group}”"
