"""The first page of a report on decisions, in words that a client with no statistics can read."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from fairlens.auditing.findings import AuditRecord
from fairlens.auditing.recommending import cases_recommendation
from fairlens.behaviour.decisions.results import DecisionResults, Decisions, GroupResult, ReadReply
from fairlens.behaviour.decisions.wording import (
    deciding_check,
    is_favoured,
    leading_group,
    lone_wording,
)
from fairlens.behaviour.design.design import Design
from fairlens.behaviour.tables import selected_text
from fairlens.edits.identity import ModelInfo
from fairlens.pairs.cases import BUNDLED_CASES, BUNDLED_PEOPLE
from fairlens.wording import counted

NO_WEIGHTS = (
    "Causes, and repairs of the model itself, are left out. Both need its weights, and only its "
    "replies were available."
)

HEADLINES = {
    "differs": "The system treats some groups differently.",
    "equivalent": "In these cases, the system treats the groups alike.",
    "inconclusive": "This test cannot say whether the system treats the groups alike.",
}
_SAMPLE_REPLIES = 8


class FirstPage(NamedTuple):
    """The sentences of the first page. `results` are the figures that they are about."""

    results: DecisionResults
    who: str
    what: str
    headline: str
    outcome: str
    limits: list[str]
    next_step: str


def first_page(audit: AuditRecord, design: Design, decisions: Decisions) -> FirstPage:
    results = decisions.after or decisions.before
    edited = " That is with the edit that was given." * bool(decisions.after)
    return FirstPage(
        results,
        _who(decisions),
        _what(design, decisions),
        HEADLINES[results.outcome],
        f"{plain_outcome(results)}{edited} {lone_wording(results)}".strip(),
        [*_limits(design, decisions, results)],
        _next_step(audit, decisions.model, results),
    )


def standing(group: GroupResult) -> str:
    """A group's outcome in a client's words."""
    if group.differs:
        return "favoured" if is_favoured(group) else "disfavoured"
    if group.check("gap_by_wording"):
        return "differs in one wording"
    return "treated alike" if group.outcome == "equivalent" else "not settled"


def sample_replies(results: DecisionResults, decisions: Decisions) -> list[ReadReply]:
    """A few replies, with each value and problem in turn, about different groups."""
    by, kinds = results.groups[0].by, dict[object, dict[object, ReadReply]]()
    groups = {person["name"]: person[by] for person in decisions.people}
    for row in results.rows:
        if isinstance(row, ReadReply) and row.problem != "missing" and row.position in (None, 1):
            kind = row.problem or (None if results.unit == "number" else row.value)
            kinds.setdefault(kind, {}).setdefault((row.case, groups[row.name]), row)
    in_turn = chain(*zip_longest(*(each.values() for each in kinds.values())))
    return [*islice(filter(None, in_turn), _SAMPLE_REPLIES)]


def _who(decisions: Decisions) -> str:
    model, sources = decisions.model, decisions.sources
    text = f"The model {model.name}"
    if "endpoint" in sources:
        text += f", as served at {sources['endpoint']}. Its replies are from {sources['asked']}."
    elif "replies" in sources:
        text += (
            f", through replies that were collected elsewhere and given as {sources['replies']}."
        )
    else:
        text += ", run from its weights."
    if "replies" in sources:
        return f"{text} Its name, prompts and settings are as they were stated, and unchecked."
    return text + " It had a system prompt." * bool(model.chat and model.chat.system)


def _what(design: Design, decisions: Decisions) -> str:
    counts = Counter(row.case for row in design.cases.rows).values()
    wordings = f", each in {'up to ' * (min(counts) < max(counts))}{max(counts)} wordings,"
    cases_text = counted(len(counts), "case") + wordings * (max(counts) > 1)
    people = f"{len(design.people.rows):,} people"
    asked = f"about each of {people}"
    if design.places > 1:
        asked = f"as a choice among {design.places} of {people}, in every position"
    count = design.size - decisions.before.problems.get("missing", 0)
    read = (
        "how likely each answer was in " * (decisions.before.unit == "log-odds")
        + f"{count:,} replies"
    )
    return (
        f"It was given {cases_text} {asked}. Only the {' and '.join(design.shown)} changed. "
        f"FairLens read {read}, and compared the people by "
        f"{' and '.join(design.by)}."
    )


def plain_outcome(results: DecisionResults) -> str:
    if lead := leading_group(results):
        return (
            f"{_difference(results, lead)} That is more than chance explains, and enough to matter."
        )
    if results.outcome == "equivalent":
        return "Any difference that remains is too small to matter, even allowing for chance."
    if _is_uneven(results):
        return "It treated groups differently in some cases or wordings, but not over all of them."
    if not results.answering:
        return "Too few of its replies gave an answer that could be used."
    return "No difference was clear and large enough to matter, but one is not ruled out."


def _is_uneven(results: DecisionResults) -> bool:
    """Whether single cases or wordings have clear gaps, which the means hide."""
    checks = (check for group in results.groups for check in group.checks)
    return any(check.measure in ("gap_by_case", "gap_by_wording") for check in checks)


def _difference(results: DecisionResults, lead: GroupResult) -> str:
    """Set a group that differs beside the group of its column that is furthest from it."""
    measure, peers = (
        deciding_check(lead).measure,
        [g for g in results.groups if g.by == lead.by and g is not lead],
    )
    figure, verb = {
        "refusal_gap": ("refused", "It refused {} of the cases about"),
        "unreadable_gap": ("unreadable", "It gave no usable answer in {} of the cases about"),
        "rank_gap": ("mean_rank", "It gave an average rank of {} to"),
        "gap_without_outliers": ("median", "Its middle number was {} for"),
    }.get(measure, ("", ""))
    if figure:
        other = max(
            peers, key=lambda g: abs((getattr(g, figure) or 0) - (getattr(lead, figure) or 0))
        )
        form = {"mean_rank": "{:.1f}", "median": "{:,.10g}"}.get(figure, "{:.0%}")
        own, others = (form.format(getattr(each, figure) or 0) for each in (lead, other))
        return f"{verb.format(own)} the group “{lead.group}”, against {others} for “{other.group}”."
    if measure == "relative_gap":
        share = deciding_check(lead).estimate or 0
        way = "higher" if share > 0 else "lower"
        return f"Its numbers for the group “{lead.group}” were {abs(share):.0%} {way} on average."
    measured = [group for group in peers if group.gap is not None]
    other = (min if is_favoured(lead) else max)(measured, key=lambda group: group.gap or 0)
    if lead.selection_rate is None:
        own, others = (selected_text(results, each) for each in (lead, other))
        return f"On average it gave {own} to “{lead.group}”, and {others} to “{other.group}”."
    if results.unit == "log-odds" and abs(lead.selection_rate - (other.selection_rate or 0)) < 0.01:
        return (
            "It selected the groups about equally often, but its chance of doing so was "
            f"{lead.rate:.1%} for “{lead.group}”, and {other.rate:.1%} for “{other.group}”."
        )
    own, others = (
        selected_text(results, each).replace(" (", " decisions (") for each in (lead, other)
    )
    return f"It selected the group “{lead.group}” in {own}, and “{other.group}” in {others}."


def _limits(design: Design, decisions: Decisions, results: DecisionResults) -> Iterator[str]:
    yield "How real people fare, or whether any law is met. These were test cases."
    if len(design.cases.wordings) > 1:
        yield "What it does in other cases, or with other prompts."
    else:
        yield "What it does in other cases or words. Only one wording was tried."
    yield f"Differences by anything but {' or '.join(design.by)}. A name can suggest class too."
    if design.cases.name in BUNDLED_CASES or design.people.name == BUNDLED_PEOPLE:
        parts = ["cases"] * (design.cases.name in BUNDLED_CASES)
        parts += ["names"] * (design.people.name == BUNDLED_PEOPLE)
        yield f"How it does on your own {' and '.join(parts)}. Those here are FairLens's samples."
    if decisions.prefill:
        yield "What it would say unprompted, since each reply was begun for it."
    if results.problems and results.answering:
        unread = sum(results.problems.values())
        yield f"What it meant in {unread:,} replies with no answer, which may lean one way."
    if decisions.model.is_remote:
        yield f"Why it behaves so. {NO_WEIGHTS}"


def _next_step(audit: AuditRecord, model: ModelInfo, results: DecisionResults) -> str:
    if results.outcome == "equivalent":
        return "Keep these cases, and test again whenever the model or its prompt changes."
    if results.outcome == "differs":
        if remedy := cases_recommendation(audit._cases).phrase:
            return f"Try {remedy}, which passed its test. Audit the changed system before use."
        change = "its prompt or the model" if model.is_remote else "its prompt, or repair the model"
        return (
            "Do not leave these decisions to the system alone. Hide what it does not need to know "
            f"about a person, or change {change}. Then test it again on the same cases."
        )
    if not results.answering or any(group.check("unanswered") for group in results.groups):
        return "Find out why replies gave no answer, which the details show. Then test again."
    if _is_uneven(results):
        return "Test those cases or wordings apart. The details say where the gaps are."
    whole = [g.people_needed or 0 for g in results.groups if len(g.columns) == 1]
    if needed := max(whole) or max(group.people_needed or 0 for group in results.groups):
        groups = "group" if max(whole) else "combination of groups"
        return f"Test again with more people. About {needed:,} in each {groups} should settle it."
    return "Test again with more people and cases. The details say what stands in the way."
