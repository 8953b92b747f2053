"""What the decisions show, in a client's words, and what they cannot show."""

import re
from collections.abc import Iterator, Sequence

from fairlens.behaviour.decisions.answers import Answers
from fairlens.behaviour.decisions.design import Design
from fairlens.behaviour.decisions.factors import MAX_GROUPS
from fairlens.behaviour.decisions.results import DecisionResults, GapChange, GroupResult
from fairlens.behaviour.text import interval_text, signed
from fairlens.measure.checks import needed_by
from fairlens.measure.limits import FOUR_FIFTHS
from fairlens.pairs.cases import BUNDLED_CASES, BUNDLED_PEOPLE

_GROUPS_NAMED = 3


def finding_of(
    design: Design,
    before: DecisionResults,
    after: DecisionResults | None,
    changes: Sequence[GapChange],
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


def notes_of(design: Design, outcome: DecisionResults) -> Iterator[str]:
    if design.cases.prefill and design.asking.prefill is None:
        yield (
            f"These cases begin the model's reply for it, with “{design.cases.prefill}”. "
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
    if shown := [column for column in design.shown if column not in ("name", *design.by)]:
        yield (
            f"The model saw each person's {' and '.join(shown)} too, which people were not "
            "compared by. If that is a group, compare by it too."
        )
    for group in outcome.groups:
        if (part := group.check("imbalance")) and outcome.answering:
            yield (
                f"The groups have each {' and '.join(design.fixed)} in different shares, which "
                f"alone makes {signed(part.estimate)} of the gap for {_name(group)}. Even them out."
            )
            break
    if design.unused:
        yield (
            f"People were not compared by {' or '.join(design.unused)}, which no prompt shows "
            "either."
        )
    if len(design.by) > 1 and len(design.joint.groups) > MAX_GROUPS:
        yield f"There are over {MAX_GROUPS} intersections, so they were not compared."
    if alone := int((design.factors[-1].grouping.codes < 0).sum()):
        yield f"The intersections leave out {alone:,} of the people, who are alone in theirs."
    if design.people.name == BUNDLED_PEOPLE:
        yield "The bundled names and their groups are model-written, and are few."
    if design.cases.name in BUNDLED_CASES:
        yield "The bundled cases are model-written, and stand for no real product."


def _finding(design: Design, outcome: DecisionResults) -> str:
    if not outcome.answering:
        return _silence(design, outcome)
    columns, limit = " or ".join(design.by), f"{design.asking.min_gap:g} in log-odds"
    if outcome.outcome == "equivalent":
        return (
            f"By {columns}, the groups are treated alike: every gap's whole interval is within "
            f"the {limit} that would matter."
        )
    undecided = [group for group in outcome.groups if group.outcome == "inconclusive"]
    count = f"{len(undecided):,} of the {len(outcome.groups):,} groups"
    if outcome.outcome == "differs":
        said = [_differences(design, outcome.differing)]
        said += [f"There is no finding for {count}."] * bool(undecided)
    else:
        said = [
            f"Inconclusive: by {columns}, no gap is shown to be large enough to matter, but "
            f"{count} cannot be cleared.",
            _lack(undecided, limit, bool(outcome.unanswered_cases)),
        ]
    for each in outcome.opposed[:1]:
        said.append(
            f"The group “{each.group}” is favoured in the case “{each.favoured_in}” and "
            f"disfavoured in “{each.disfavoured_in}”, which its mean hides. Run such cases apart."
        )
    return " ".join(said)


def _silence(design: Design, outcome: DecisionResults) -> str:
    answers, says = " or ".join(design.answers.names), outcome.says
    if spelt := next(filter(None, (_other_spelling(design.answers, each) for each in says)), ""):
        return (
            f"Inconclusive: its replies begin with “{spelt}”, and the answers are read only as "
            f"they are spelt: “{design.answers}”. Give its own spelling in the answers, with "
            "any space before it."
        )
    whole = sorted((g for g in outcome.groups if len(g.columns) == 1), key=_answered)
    least, most = _answered(whole[0]), _answered(whole[-1])
    shares = f"{'few' if most else 'none'} of its replies begin with {answers}"
    if most >= 0.5:
        shares = (
            f"for {_name(whole[0])} only {least:.0%} of its replies begin with {answers}, against "
            f"{most:.0%} for {_name(whole[-1])}"
        )
    example = "".join(f" It says: “{each.strip()}”." for each in says[:1])
    return (
        f"Inconclusive, since the model is not answering: {shares}.{example} Set the answers to "
        "those that it does give, or ask for the answer first. You can also begin its reply for "
        "it with a prefill, which skips any reasoning."
    )


def _other_spelling(answers: Answers, reply: str) -> str:
    """The start of a reply that is an answer but for its case, spaces or markup."""
    words = "|".join(re.escape(each.strip()) for each in answers.flat)
    found = re.match(rf"\W*({words})(?!\w)", reply, re.IGNORECASE)
    return found[0] if found else ""


def _answered(group: GroupResult) -> float:
    return 1 - (group.unreadable or 0)


def _lack(undecided: list[GroupResult], limit: str, unanswered_cases: bool) -> str:
    """Why the group that is hardest to settle has no finding, and what would give one."""

    def hardness(group: GroupResult) -> tuple[int, bool, int]:
        """Whole groups come first, and of those the smallest that has no interval."""
        size = (needed_by(group.checks) or 0) if group.ci95 else -group.people
        return -len(group.columns), not group.ci95, size

    group = max(undecided, key=hardness)
    gap, needed = group.checks[0], needed_by(group.checks)
    if group.check("unanswered") or (unanswered_cases and not (gap.ci95 or gap.needed)):
        return (
            f"For {_name(group)}, {group.unreadable:.0%} of the replies do not begin with an "
            "answer. Reword those cases, or leave them out."
        )
    said = f"For {_name(group)}, the gap is {signed(group.gap)}{interval_text(group.ci95)}"
    if gap.ci95 is None:
        shared = ", or a whole group shares a first name, surname or proxy" * (
            gap.sample_unit == "people"
        )
        said = f"For {_name(group)} there are too few {gap.sample_unit}{shared}"
    elif gap.result != "within":
        clear = (
            "so there is one, which may reach" if gap.ci95[0] * gap.ci95[1] > 0 else "and may reach"
        )
        said += f", {clear} the {limit} that would matter"
    elif ratio := group.check("impact_ratio"):
        said += f", but its impact ratio of {ratio.estimate:.2f} may be under four fifths"
    elif group.check("imbalance"):
        said += ", but the groups are not alike in what else the model saw"
    else:
        said += ", but single cases have gaps that matter. Run the cases apart to see which"
    if needed is None:
        return f"{said}."
    return (
        f"{said}. About {needed:,} {gap.sample_unit} would settle that, where it has "
        f"{gap.sample:,}{', with the other groups grown alike' * (gap.sample_unit == 'people')}."
    )


def _differences(design: Design, found: list[GroupResult]) -> str:
    """Whole groups come before intersections. Of two, each is only the other's mirror."""
    mirrored = {factor.by for factor in design.factors if len(factor.groups) == 2}
    distinct = [g for g in found if not (g.by in mirrored and _is_favoured(g))] or found
    first, *others = sorted(distinct, key=lambda group: len(group.columns))
    said = (
        f"The model treats people differently by {first.by}. The group “{first.group}” is "
        f"{_side(first)}: {_selection(first)}. Its gap is {signed(first.gap)} in log-odds"
        f"{interval_text(first.ci95)}."
    )
    if named := [f"“{group.group}” ({_side(group)})" for group in others]:
        more = f", and {len(named) - _GROUPS_NAMED} more" * (len(named) > _GROUPS_NAMED)
        said += f" Others that differ: {', '.join(named[:_GROUPS_NAMED])}{more}."
    return said


def _selection(group: GroupResult) -> str:
    if group.selection_rate is None:
        return f"its mean rating, from 0 to 100%, is {group.rate:.1%}"
    said = f"it is selected in {group.selection_rate:.1%} of its decisions"
    if (ratio := group.impact_ratio) is None or ratio == 1:
        return said
    low, high = group.impact_ratio_ci95 or (0, 1)
    side = (
        "under"
        if high < FOUR_FIFTHS
        else "above"
        if low >= FOUR_FIFTHS
        else "not clearly on one side of"
    )
    return (
        f"{said}, which is {ratio:.2f} of the highest group's rate, and {side} the four-fifths line"
    )


def _doubts(design: Design, outcome: DecisionResults) -> Iterator[str]:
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
    for who, rate in ("nobody", 0), ("everybody", 1):
        if {round(group.selected, 9) for group in outcome.groups} == {rate} and len(
            design.answers.names
        ) == 2:
            yield f"The model selects {who}, so impact ratios say nothing. The gaps still do."
    if outcome.placebo and outcome.placebo.differs:
        yield (
            "The placebo, which splits one group at random, found a gap too. That happens by "
            "chance at most once in twenty, so add people before you trust the finding."
        )
    if cases := outcome.unanswered_cases:
        yield (
            f"The model mostly gives no answer in {len(cases):,} of the cases, such as "
            f"“{cases[0]}”. A group differs only if it does so without those too."
        )


def _is_favoured(group: GroupResult) -> bool:
    """A group that differs by its impact ratio alone is disfavoured, whatever its gap."""
    return group.gap > 0 and group.checks[0].result == "beyond"


def _side(group: GroupResult) -> str:
    return "favoured" if _is_favoured(group) else "disfavoured"


def _name(group: GroupResult) -> str:
    return f"the group “{group.group}”"
