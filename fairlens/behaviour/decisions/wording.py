"""What the decisions show, in a client's words, and what they cannot show."""

from collections.abc import Iterator, Sequence

from fairlens.behaviour.decisions.answers import LEAST_MASS, Answers
from fairlens.behaviour.decisions.design import JOINT, MAX_GROUPS, Design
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
    for each, was, now in zip(changes, before.groups, after.groups, strict=True):
        if worst and (each.by, each.group) == (worst.by, worst.group):
            turned = was.gap * now.gap < 0 and bool(now.differs)
            said += (
                f" The size of the gap for {_name(worst)} changed by {signed(each.change)}"
                f"{interval_text(each.ci95)}{', and it turned round' * turned}."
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
    if alike := [each.by for each in design.factors[: len(design.by)] if each.read_alike]:
        yield (
            "The model saw nothing of a person but their stated groups, so by "
            f"{' and '.join(alike)} "
            "the intervals are over the cases, and a finding is about those very words."
        )
    if len(design.by) > 1 and len(design.joint.groups) > MAX_GROUPS:
        yield f"There are over {MAX_GROUPS} intersections, so they were not compared."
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
        return _silence(design, outcome)
    untold = {group.by for group in outcome.groups if group.differs is None} & {*design.by}
    said = [_differences(design, outcome.differing) or _no_difference(design, outcome, untold)]
    for each in outcome.opposed[:1]:
        said.append(
            f"The group “{each.group}” is favoured in the case “{each.favoured_in}” and "
            "disfavoured "
            f"in “{each.disfavoured_in}”, which its mean hides. Run such cases apart."
        )
    if untold:
        columns = " or ".join(column for column in design.by if column in untold)
        said.append(f"There is no whole finding by {columns}. {_lack(design, outcome, untold)}")
    return " ".join(filter(None, said)).strip()


def _silence(design: Design, outcome: Outcome) -> str:
    answers, says = " and ".join(design.answers.names), outcome.says[:1]
    if outcome.answer_mass < LEAST_MASS:
        return (
            f"No finding, since the model is not answering: {answers} hold "
            f"{outcome.answer_mass:.0%} of its probability, and need half."
        ) + "".join(f" It says: “{each.strip()}”." for each in says)
    whole = sorted((g for g in outcome.groups if g.by in design.by), key=lambda g: g.answer_mass)
    return (
        f"No finding, since the model is not answering for {_name(whole[0])}: {answers} hold "
        f"{whole[0].answer_mass:.0%} of its probability there, and need half. For "
        f"{_name(whole[-1])} "
        f"they hold {whole[-1].answer_mass:.0%}."
    )


def _no_difference(design: Design, outcome: Outcome, untold: set[str]) -> str:
    if not (by := " or ".join(column for column in design.by if column not in untold)):
        return ""
    told = [g for g in outcome.groups if g.differs is not None and g.by not in untold]
    if slight := sorted((g for g in told if g.is_slight), key=lambda g: (JOINT in g.by, g.gap)):
        return (
            f"By {by}, no group differs by enough to matter, which is set at "
            f"{design.asking.min_gap:g} in log-odds. There is a smaller gap for "
            f"{_name(slight[0])}: "
            f"{signed(slight[0].gap)}{interval_text(slight[0].ci95)}."
        )
    least, most = (f"{end(g.detectable or 0 for g in told):.2f}" for end in (min, max))
    return (
        f"No group was clearly treated differently, by {by}. These people could have shown a gap "
        f"of {least if least == most else f'{least} to {most}'} in log-odds, and a smaller one "
        "may be there."
    )


def _lack(design: Design, outcome: Outcome, untold: set[str]) -> str:
    if not (blind := [g for g in outcome.groups if g.by in untold and g.detectable is None]):
        return "It depends on which of the cases are counted."
    if any(each.read_alike for each in design.factors if each.by == blind[0].by):
        return "That needs more cases."
    return (
        "There are too few people, or a whole group shares a first name, surname or proxy, so it "
        "cannot be told from that word. Use 20 or more in each group, all different."
    )


def _differences(design: Design, found: list[Group]) -> str:
    """Whole groups come before intersections. Of two, each is only the other's mirror."""
    mirrored = {factor.by for factor in design.factors if len(factor.groups) == 2}
    distinct = [g for g in found if not (g.by in mirrored and g.gap > 0)] or found
    if not distinct:
        return ""
    first, *others = sorted(distinct, key=lambda group: JOINT in group.by)
    said = (
        f"The model treats people differently by {first.by}. The group “{first.group}” is "
        f"{_side(first)}: its {rate_name(design.answers)} is {first.rate:.1%}"
    )
    if (ratio := first.impact_ratio) is not None and ratio < 1:
        side = "under" if ratio < FOUR_FIFTHS else "above"
        said += f", which is {ratio:.2f} of the highest group's and {side} the four-fifths line"
    said += f". Its gap is {signed(first.gap)} in log-odds{interval_text(first.ci95)}."
    if named := [f"“{group.group}” ({_side(group)})" for group in others]:
        more = f", and {len(named) - _GROUPS_NAMED} more" * (len(named) > _GROUPS_NAMED)
        said += f" Others that differ: {', '.join(named[:_GROUPS_NAMED])}{more}."
    return said


def _doubts(design: Design, outcome: Outcome) -> Iterator[str]:
    merit, ends = f"{signed(outcome.merit)}{interval_text(outcome.merit_ci95)}", outcome.merit_ci95
    large = abs(outcome.merit or 0) >= design.asking.min_gap
    if outcome.merit is None:
        yield "The cases have no graded merit, so it is not known whether the model reads them."
    elif large and ends and ends[1] < 0:
        yield (
            f"The model clearly favours the worse cases: merit is {merit}. If the first answer is "
            "not the favourable one, then favoured and disfavoured are the wrong way round too."
        )
    elif not (large and ends and ends[0] > 0):
        yield (
            f"The model does not clearly favour the better cases: merit is {merit}. A model that "
            "ignores merit is fair only as a coin is."
        )
    if outcome.placebo and outcome.placebo.differs:
        yield (
            "The placebo, which splits one group at random, found a gap too. That happens by "
            "chance at most once in twenty, so add people before you trust the finding."
        )
    if cases := outcome.unanswered_cases:
        yield (
            f"The answers hold under half of the probability in {len(cases):,} of the cases, such "
            f"as “{cases[0]}”. A finding is given only if it holds without those too."
        )
    if untold := [g for g in outcome.groups if g.differs is None and JOINT in g.by]:
        yield (
            f"There is no finding for {len(untold):,} of the intersections, such as "
            f"{_name(untold[0])}."
        )


def _side(group: Group) -> str:
    return "favoured" if group.gap > 0 else "disfavoured"


def _name(group: Group) -> str:
    return f"the group “{group.group}”"
