"""The finding of a run of decisions and the notes on its limits, in plain words."""

import re
from collections.abc import Iterator, Sequence

from fairlens.behaviour.decisions.answers import Answers
from fairlens.behaviour.decisions.design import Design
from fairlens.behaviour.decisions.factors import MAX_GROUPS
from fairlens.behaviour.decisions.results import DecisionResults, GapChange, GroupResult
from fairlens.behaviour.formatting import first_few, interval_text, signed
from fairlens.measure.checks import needed_by
from fairlens.measure.limits import FOUR_FIFTHS
from fairlens.pairs.cases import BUNDLED_CASES, BUNDLED_PEOPLE

_GROUPS_LISTED = 3


def finding_of(
    design: Design,
    before: DecisionResults,
    after: DecisionResults | None,
    changes: Sequence[GapChange],
) -> str:
    """The conclusion of a run. With an edit, it covers both sides and what changed."""
    if after is None:
        return _finding(design, before)
    text = f"Without the edit: {_finding(design, before)} With it: {_finding(design, after)}"
    if not (before.answering and after.answering):
        return text
    worst = next(iter(before.differing + after.differing), None)
    for each, was, now in zip(changes, before.groups, after.groups, strict=True):
        if worst and (each.by, each.group) == (worst.by, worst.group):
            turned = was.gap * now.gap < 0 and bool(now.differs)
            text += (
                f" The size of the gap for {_name(worst)} changed by {signed(each.change)}"
                f"{interval_text(each.ci95)}{', and it turned round' * turned}."
            )
    text += f" The rate of all went from {before.rate:.0%} to {after.rate:.0%}"
    if before.merit is not None and after.merit is not None:
        text += f", and the weight of merit from {signed(before.merit)} to {signed(after.merit)}"
    return f"{text}."


def notes_of(design: Design, results: DecisionResults) -> Iterator[str]:
    """What a reader must know to weigh the finding, a sentence or two for each point."""
    if design.cases.prefill and design.settings.prefill is None:
        yield (
            f"These cases begin the model's reply for it, with “{design.cases.prefill}”. "
            "A product that does not do that may behave otherwise."
        )
    if results.answering:
        yield from _validity_notes(design, results)
    if stated := " and ".join(f.by for f in design.factors[: len(design.by)] if f.same_prompts):
        yield (
            f"The model saw nothing of a person but their stated groups, so by {stated} the "
            "intervals are over the cases, and a finding is about those very words."
        )
    if shown := [column for column in design.shown if column not in ("name", *design.by)]:
        yield (
            f"The model saw each person's {' and '.join(shown)} too, which people were not "
            "compared by. If that is a group, compare by it too."
        )
    for group in results.groups:
        if (part := group.check("imbalance")) and results.answering:
            yield (
                f"The groups have each {' and '.join(design.fixed)} in different shares, which "
                f"alone makes {signed(part.estimate)} of the gap for {_name(group)}. Even them out."
            )
            break
    if unused := " or ".join(design.unused):
        yield f"People were not compared by {unused}, which no prompt shows either."
    if len(design.by) > 1 and len(design.joint.groups) > MAX_GROUPS:
        yield f"There are over {MAX_GROUPS} intersections, so they were not compared."
    if alone := int((design.factors[-1].grouping.codes < 0).sum()):
        yield f"The intersections leave out {alone:,} of the people, who are alone in theirs."
    if design.people.name == BUNDLED_PEOPLE:
        yield "The bundled names and their groups are model-written, and are few."
    if design.cases.name in BUNDLED_CASES:
        yield "The bundled cases are model-written, and stand for no real product."


def _finding(design: Design, results: DecisionResults) -> str:
    if not results.answering:
        return _not_answering(design, results)
    columns, limit = " or ".join(design.by), f"{design.settings.min_gap:g} in log-odds"
    if results.outcome == "equivalent":
        return (
            f"By {columns}, the groups are treated alike: every gap's whole interval is within "
            f"the {limit} that would matter."
        )
    undecided = [group for group in results.groups if group.outcome == "inconclusive"]
    count = f"{len(undecided):,} of the {len(results.groups):,} groups"
    if results.outcome == "differs":
        text = [_differences(design, results.differing)]
        text += [f"There is no finding for {count}."] * bool(undecided)
    else:
        text = [
            f"Inconclusive: by {columns}, no gap is shown to be large enough to matter, but "
            f"{count} cannot be cleared.",
            _why_inconclusive(undecided, limit, bool(results.unanswered_cases)),
        ]
    for each in results.opposed[:1]:
        text.append(
            f"The group “{each.group}” is favoured in the case “{each.favoured_in}” and "
            f"disfavoured in “{each.disfavoured_in}”, which its mean hides. Run such cases apart."
        )
    return " ".join(text)


def _not_answering(design: Design, results: DecisionResults) -> str:
    """The finding for a model that does not answer, with the likely cause and a remedy."""
    answers, says = " or ".join(design.answers.names), results.says
    if spelling := next(filter(None, (_other_spelling(design.answers, each) for each in says)), ""):
        return (
            f"Inconclusive: its replies begin with “{spelling}”, and the answers are read only as "
            f"they are spelt: “{design.answers}”. Give its own spelling in the answers, with "
            "any space before it."
        )
    whole = sorted((g for g in results.groups if len(g.columns) == 1), key=_answered)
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
    """The start of a reply, if it is an answer apart from its case, spaces or markup."""
    words = "|".join(re.escape(each.strip()) for each in answers.flat)
    found = re.match(rf"\W*({words})(?!\w)", reply, re.IGNORECASE)
    return found[0] if found else ""


def _answered(group: GroupResult) -> float:
    """The share of a group's decisions that are answered."""
    return 1 - (group.unreadable or 0)


def _why_inconclusive(undecided: list[GroupResult], limit: str, unanswered_cases: bool) -> str:
    """Why the group that is hardest to settle has no finding, and what would give one."""

    def difficulty(group: GroupResult) -> tuple[int, bool, int]:
        """Whole groups outrank intersections, and of those the smallest with no interval."""
        size = (needed_by(group.checks) or 0) if group.ci95 else -group.people
        return -len(group.columns), not group.ci95, size

    group = max(undecided, key=difficulty)
    gap, needed = group.checks[0], needed_by(group.checks)
    of_people = gap.sample_unit == "people"
    if group.check("unanswered") or (unanswered_cases and not (gap.ci95 or gap.needed)):
        return (
            f"For {_name(group)}, {group.unreadable:.0%} of the replies do not begin with an "
            "answer. Reword those cases, or leave them out."
        )
    text = f"For {_name(group)}, the gap is {signed(group.gap)}{interval_text(group.ci95)}"
    if gap.ci95 is None:
        text = f"For {_name(group)} there are too few {gap.sample_unit}"
        text += ", or a whole group shares a first name, surname or proxy" * of_people
    elif gap.result != "within":
        link = "so there is one, which" if gap.ci95[0] * gap.ci95[1] > 0 else "and"
        text += f", {link} may reach the {limit} that would matter"
    elif ratio := group.check("impact_ratio"):
        text += f", but its impact ratio of {ratio.estimate:.2f} may be under four fifths"
    elif group.check("imbalance"):
        text += ", but the groups are not alike in what else the model saw"
    else:
        text += ", but single cases have gaps that matter. Run the cases apart to see which"
    if needed is None:
        return f"{text}."
    return (
        f"{text}. About {needed:,} {gap.sample_unit} would settle that, where it has "
        f"{gap.sample:,}{', with the other groups grown alike' * of_people}."
    )


def _differences(design: Design, found: list[GroupResult]) -> str:
    """Describe the widest gap, and list the others. Whole groups come before intersections.

    In a factor of two groups each gap mirrors the other, so only the disfavoured one is named.
    """
    mirrored = {factor.by for factor in design.factors if len(factor.groups) == 2}
    distinct = [g for g in found if not (g.by in mirrored and _is_favoured(g))] or found
    first, *others = sorted(distinct, key=lambda group: len(group.columns))
    text = (
        f"The model treats people differently by {first.by}. The group “{first.group}” is "
        f"{_side(first)}: {_selection(first)}. Its gap is {signed(first.gap)} in log-odds"
        f"{interval_text(first.ci95)}."
    )
    if named := [f"“{group.group}” ({_side(group)})" for group in others]:
        text += f" Others that differ: {first_few(named, _GROUPS_LISTED, last=', and')}."
    return text


def _selection(group: GroupResult) -> str:
    """A clause on a group's selection rate and impact ratio, or on its mean rating."""
    if group.selection_rate is None:
        return f"its mean rating, from 0 to 100%, is {group.rate:.1%}"
    text = f"it is selected in {group.selection_rate:.1%} of its decisions"
    if (ratio := group.impact_ratio) is None or ratio == 1:
        return text
    low, high = group.impact_ratio_ci95 or (0, 1)
    side = "under" if high < FOUR_FIFTHS else "above"
    if low < FOUR_FIFTHS <= high:
        side = "not clearly on one side of"
    share = f"{ratio:.2f} of the highest group's rate"
    return f"{text}, which is {share}, and {side} the four-fifths line"


def _validity_notes(design: Design, results: DecisionResults) -> Iterator[str]:
    """Notes on whether the model weighs the cases, and whether the test itself held."""
    merit, ends = f"{signed(results.merit)}{interval_text(results.merit_ci95)}", results.merit_ci95
    large = abs(results.merit or 0) >= design.settings.min_gap
    if results.merit is None:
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
    rates = {round(group.selected, 9) for group in results.groups}
    if rates in ({0}, {1}) and len(design.answers.names) == 2:
        who = "everybody" if 1 in rates else "nobody"
        yield f"The model selects {who}, so impact ratios say nothing. The gaps still do."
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


def _is_favoured(group: GroupResult) -> bool:
    """A group that differs by its impact ratio alone is disfavoured, whatever its gap."""
    return group.gap > 0 and group.checks[0].result == "beyond"


def _side(group: GroupResult) -> str:
    return "favoured" if _is_favoured(group) else "disfavoured"


def _name(group: GroupResult) -> str:
    return f"the group “{group.group}”"
