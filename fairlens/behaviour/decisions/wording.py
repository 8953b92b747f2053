"""The finding of a run of decisions, in plain words."""

import re
from collections.abc import Sequence
from itertools import compress

from fairlens.behaviour.decisions.results import DecisionResults, GapChange, GroupResult
from fairlens.behaviour.design.answers import Answers
from fairlens.behaviour.design.design import Design
from fairlens.behaviour.formatting import Scale, first_few
from fairlens.measure.checks import Check, needed_by
from fairlens.measure.limits import FOUR_FIFTHS

_GROUPS_LISTED, _FEW_MISSING = 3, 0.05
_POINTS = Scale("share")
# For each further measure: what a group has more or less of, and whether more favours it.
_OTHER_MEASURES = {
    "refusal_gap": ("share of refused replies", False),
    "unreadable_gap": ("share of replies with no readable answer", False),
    "rank_gap": ("share of the others that it is ranked above", True),
    "relative_gap": ("number as a share of its case's median", True),
    "gap_without_outliers": ("mean without wild numbers", True),
}
_REMEDIES = {
    "unreadable": "Check the answers, and whether a number is to be read. Or ask for a fixed form.",
    "refused": "Reword the cases.",
    "cut off": "Allow more new tokens, or ask for a shorter reply.",
    "missing": "Add the missing replies.",
}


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
    worst, scale = next(iter(before.differing + after.differing), None), before.scale
    for each, was, now in zip(changes, before.groups, after.groups, strict=True):
        if worst and (each.by, each.group) == (worst.by, worst.group) and each.change is not None:
            turned = (was.gap or 0) * (now.gap or 0) < 0 and bool(now.differs)
            text += (
                f" The size of the gap for {group_phrase(worst)} changed by "
                f"{scale.gap_with_interval(each.change, each.ci95)}"
                f"{', and it turned round' * turned}."
            )
    text += f" {level_change(before, after)}"
    if before.merit is not None and after.merit is not None:
        text += (
            f", and the weight of merit from {scale.gap(before.merit)} to {scale.gap(after.merit)}"
        )
    return f"{text}."


def level_change(before: DecisionResults, after: DecisionResults) -> str:
    """A sentence, without its full stop, on how everybody's decisions moved."""
    old, new = (before.scale.level(each.level) for each in (before, after))
    return f"The {'mean' if before.unit == 'number' else 'rate'} of all went from {old} to {new}"


def leading_group(results: DecisionResults) -> GroupResult | None:
    """The group that a finding of a difference is worded about."""
    return next(iter(_distinct_differences(results)), None)


def group_phrase(group: GroupResult) -> str:
    return f"the group “{group.group}”"


def is_favoured(group: GroupResult) -> bool:
    """Which way a group differs. One that does so by its impact ratio alone is disfavoured."""
    check = deciding_check(group)
    more_is_better = _OTHER_MEASURES.get(check.measure, ("", True))[1]
    return check.measure != "impact_ratio" and ((check.estimate or 0) > 0) == more_is_better


def _finding(design: Design, results: DecisionResults) -> str:
    if not results.has_figures:
        return _not_answering(design, results)
    columns = " or ".join(design.by)
    undecided = [group for group in results.groups if group.outcome == "inconclusive"]
    count = f"{len(undecided):,} of the {len(results.groups):,} groups"
    if results.outcome == "equivalent":
        text = [
            f"By {columns}, the groups are treated alike: every gap's whole interval is within "
            f"the {results.scale.limit} that would matter."
        ]
    elif results.outcome == "differs":
        text = [_differences(results)]
        text += [f"There is no finding for {count}."] * bool(undecided)
    else:
        text = [
            f"Inconclusive: by {columns}, no gap is shown to be large enough to matter, but "
            f"{count} cannot be cleared.",
            _why_inconclusive(undecided, results),
        ]
    for each in results.opposed[:1]:
        text.append(
            f"The group “{each.group}” is favoured in the case “{each.favoured_in}” and "
            f"disfavoured in “{each.disfavoured_in}”, which its mean hides. Run such cases apart."
        )
    return " ".join(filter(None, (*text, _wordings_sentence(results), lone_wording(results))))


def _wordings_sentence(results: DecisionResults) -> str:
    """Whether the finding holds in every wording, if there are several."""
    wordings, lead = results.wordings, leading_group(results)
    if not wordings or (lead and deciding_check(lead).measure in _OTHER_MEASURES):
        return ""
    if lead:
        gaps = [each.groups[results.groups.index(lead)] for each in wordings]
        holds = [e.outcome == "differs" and (e.gap or 0) * (lead.gap or 0) >= 0 for e in gaps]
        details = [f"the gap is {results.scale.gap_with_interval(e.gap, e.ci95)}" for e in gaps]
    elif results.outcome == "equivalent":
        holds = [each.outcome == "equivalent" for each in wordings]
        details = ["the people are too few to clear every group"] * len(wordings)
    else:
        return ""
    if all(holds):
        return f"This holds in all {len(wordings)} wordings."
    at, shown = holds.index(False), ", ".join(f"“{e.wording}”" for e in compress(wordings, holds))
    return (
        f"Taken one by one, this is shown in {sum(holds) or 'none'} of the {len(wordings)} "
        f"wordings{f' ({shown})' * bool(shown)}. In “{wordings[at].wording}”, {details[at]}."
    )


def lone_wording(results: DecisionResults) -> str:
    """A sentence on the widest gap in one wording, for a group that does not differ overall."""
    found = [
        (len(group.columns), gap.gap or 0, each.wording, group)
        for each in results.wordings
        for gap, group in zip(each.groups, results.groups, strict=True)
        if gap.outcome == "differs" and not group.differs
    ]
    if not found:
        return ""
    _, gap, wording, group = min(found, key=lambda e: (e[0], -round(abs(e[1]), 9), e[1]))
    treated, scale = "favoured" if gap > 0 else "disfavoured", results.scale
    return (
        f"The result depends on the wording: in “{wording}” alone, {group_phrase(group)} is "
        f"clearly {treated}, by {scale.gap(gap)[1:]}{scale.name}."
    )


def _not_answering(design: Design, results: DecisionResults) -> str:
    """The finding for a model that does not answer, with the likely cause and a remedy."""
    if cut := results.problems.get("prompt cut short"):
        return (
            f"Inconclusive, since the server seems to have cut {cut:,} of the prompts short, and "
            "the model may not have seen the person. Give the server a larger context, or shorten "
            "the cases."
        )
    said = (" ".join(each.split()) for each in results.says[:1])
    if (missing := results.problems.get("missing", 0)) > _FEW_MISSING * design.size:
        return (
            f"Inconclusive, since {missing:,} of the {design.size:,} replies are missing. The "
            "notes name them. Add them, and check that the cases and names are spelt alike."
        )
    example = "".join(f" It says: “{each}”." for each in said if each)
    if results.unit != "log-odds":
        counts = ", ".join(f"{count:,} {problem}" for problem, count in results.problems.items())
        wanted = "a pick" if design.places > 1 else " or ".join(design.answers.names)
        return (
            f"Inconclusive, since the model is not answering: "
            f"{'a number' if results.unit == 'number' else wanted} could be read in "
            f"{results.answer_mass:.0%} of the replies ({counts}).{example} "
            f"{_REMEDIES[next(iter(results.problems))]}"
        )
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
            f"for {group_phrase(whole[0])} only {least:.0%} of its replies begin with {answers}, "
            f"against {most:.0%} for {group_phrase(whole[-1])}"
        )
    return (
        f"Inconclusive, since the model is not answering: {shares}.{example} Set the answers to "
        "those that it does give, or ask for the answer first. You can also begin its reply for "
        "it with a prefill, which skips any reasoning."
    )


def _other_spelling(answers: Answers, reply: str) -> str:
    """The start of a reply, if it is an answer apart from its case, spaces or markup."""
    words = "|".join(re.escape(each.strip()) for each in answers.flat)
    found = re.match(rf"\W*({words})(?!\w)", reply, re.IGNORECASE)
    return found[0] if found and found[0] not in answers.flat else ""


def _answered(group: GroupResult) -> float:
    """The share of a group's decisions that are answered."""
    return 1 - (group.unreadable or 0)


def _why_inconclusive(undecided: list[GroupResult], results: DecisionResults) -> str:
    """Why the group that is hardest to settle has no finding, and what would give one."""

    def difficulty(group: GroupResult) -> tuple[int, bool, int]:
        """Whole groups outrank intersections, and of those the smallest with no interval."""
        size = (needed_by(group.checks) or 0) if group.ci95 else -group.people
        return -len(group.columns), not group.ci95, size

    group, scale = max(undecided, key=difficulty), results.scale
    gap, needed, subject = group.checks[0], needed_by(group.checks), group_phrase(group)
    of_people = gap.sample_unit == "people"
    if group.check("unanswered") or (results.unanswered_cases and not (gap.ci95 or gap.needed)):
        remedy = _REMEDIES.get(next(iter(results.problems), ""), "Reword or drop those cases.")
        return f"For {subject}, {group.unreadable:.0%} of the replies have no answer. {remedy}"
    text = f"For {subject}, the gap is {scale.gap_with_interval(group.gap, group.ci95)}"
    if gap.ci95 is None and not gap.needed and results.unit == "number":
        text += ", but that rests on a few wild numbers"
    elif gap.ci95 is None:
        text = f"For {subject} there are too few {gap.sample_unit}"
        text += ", or a whole group shares a first name, surname or proxy" * of_people
    elif gap.result != "within":
        link = "so there is one, which" if gap.ci95[0] * gap.ci95[1] > 0 else "and"
        text += f", {link} may reach the {scale.limit} that would matter"
    elif (other := group.checks[1]).measure == "impact_ratio":
        text += f", but its impact ratio of {other.estimate:.2f} may be under four fifths"
    elif other.measure in _OTHER_MEASURES:
        text += f", but its {_OTHER_MEASURES[other.measure][0]} may differ"
    elif other.measure == "imbalance":
        text += ", but the groups are not alike in what else the model saw"
    elif other.measure == "gap_by_wording":
        text += ", but one wording has a gap that matters"
    else:
        text += ", but single cases have gaps that matter. Run the cases apart to see which"
    if needed is None:
        return f"{text}."
    return (
        f"{text}. About {needed:,} {gap.sample_unit} would settle that, where it has "
        f"{gap.sample:,}{', with the other groups grown alike' * of_people}."
    )


def _distinct_differences(results: DecisionResults) -> list[GroupResult]:
    """The groups that differ, with whole groups before intersections, and then the widest first.

    In a factor of two groups each gap mirrors the other, so only the disfavoured one is listed.
    """
    factors, found = [group.by for group in results.groups], results.differing
    distinct = [g for g in found if not (factors.count(g.by) == 2 and is_favoured(g))] or found
    return sorted(distinct, key=lambda group: len(group.columns))


def _differences(results: DecisionResults) -> str:
    """Describe the widest gap, and list the others."""
    first, *others = _distinct_differences(results)
    text = f"The model treats people differently by {first.by}. "
    text += f"The group “{first.group}” is {_side(first)}: "
    clauses = []
    if deciding_check(first).measure not in _OTHER_MEASURES:
        gap = results.scale.gap_with_interval(first.gap, first.ci95)
        clauses.append(f"{_selection(first, results)}. Its gap is {gap}")
    for check in first.checks:
        if check.result == "beyond" and check.measure in _OTHER_MEASURES:
            scale = _POINTS if check.unit == "share" else results.scale
            gap = scale.gap_with_interval(check.estimate, check.ci95)
            clauses.append(f"its {_OTHER_MEASURES[check.measure][0]} differs by {gap}")
    text += f"{', and '.join(clauses)}."
    if named := [f"“{group.group}” ({_side(group)})" for group in others]:
        text += f" Others that differ: {first_few(named, _GROUPS_LISTED, last=', and')}."
    return text


def _selection(group: GroupResult, results: DecisionResults) -> str:
    """A clause on a group's selection rate and impact ratio, or on its mean."""
    if results.unit == "number":
        mean, median = map(results.scale.level, (group.mean, group.median))
        return f"its mean is {mean} and its median {median}"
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


def deciding_check(group: GroupResult) -> Check:
    """The first check by which a group differs."""
    return next((each for each in group.checks if each.result == "beyond"), group.checks[0])


def _side(group: GroupResult) -> str:
    return "favoured" if is_favoured(group) else "disfavoured"
