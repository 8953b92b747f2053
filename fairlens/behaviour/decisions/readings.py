"""From the replies of one run to its rows, and from those to the tallies that are compared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from fairlens.behaviour.decisions.results import (
    Decision,
    DecisionResults,
    DecisionUnit,
    ReadReply,
    Rows,
)
from fairlens.behaviour.design.conversations import Conversation, Reply
from fairlens.behaviour.design.design import Design
from fairlens.behaviour.readers.reading import read_reply
from fairlens.behaviour.tallies import Cells, Flags, Tally
from fairlens.measure.groups import Codes, Values
from fairlens.measure.limits import MIN_GAP, MIN_NUMBER_GAP, MIN_SHARE_GAP

# These say nothing about the model.
NOT_THE_MODELS = "missing", "prompt cut short"

# A number is wild if it is so many spreads from the median of its case. The spread is the median
# deviation, or a fifth of the median if that is more.
_WILD_SPREADS, _LEAST_SPREAD = 10, 0.2
# How far an unseen number could be from the others, as a share of their typical size.
_NUMBER_STEP = 0.2
# If one case's numbers are so many times another's, a mean of all hides a gap in the smaller.
_UNLIKE = 3


@dataclass(frozen=True)
class Readings:
    """The decisions of one run, tallied for comparing.

    Attributes:
        values: The decisions, in the `unit`.
        levels: The same as people read them, which for log-odds is as chances.
        selected: Whether each went the person's way. A scale or a number has none.
        answered: Whether each reply has an answer. `mass` is the answers' probability, if known.
        others: Further measures by name, on which groups can differ too.
        usual_gap: The smallest gap that matters, unless the user says otherwise.
        is_sound: False if a server cut prompts short, so that nothing can be concluded.
    """

    unit: DecisionUnit
    rows: Rows
    cells: Cells
    values: Tally
    levels: Tally
    selected: Tally | None
    above_median: Tally
    answered: Tally
    mass: Tally
    usual_gap: float
    others: dict[str, Tally] = field(default_factory=dict)
    is_sound: bool = True


def read_run(
    design: Design, conversations: Sequence[Conversation], replies: Sequence[Reply]
) -> Readings:
    """Read every reply as the design's settings say, and tally the values."""
    if design.settings.read != "probabilities":
        return readings_of(design, tuple(_read_rows(design, conversations, replies)))
    found = readings_of(design, tuple(_probability_rows(design, conversations, replies)))
    masses = np.minimum([np.exp(each.log_probs).sum() for each in replies], 1)
    answered, mass = (
        found.cells.tally(np.repeat(each, design.places))
        for each in ([reply.answered for reply in replies], masses)
    )
    is_sound = all(each.fault != "prompt cut short" for each in replies)
    return replace(found, answered=answered, mass=mass, is_sound=is_sound)


def readings_of(design: Design, rows: Rows) -> Readings:
    """Tally some rows, which may be those of a stored result."""
    cells = Cells(design, ((row.case, row.wording, row.name) for row in rows))
    values = np.array([row.value for row in rows], float)
    answered, is_read = (
        cells.tally(~np.isnan(values)),
        in_whole_rotations(design, ~np.isnan(values)),
    )
    values = np.where(is_read, values, np.nan)
    medians = _medians(values, cells.rows)
    above = cells.tally(np.where(is_read, values > medians, np.nan))
    has_two = design.places > 1 or len(design.answers.names) == 2
    if isinstance(rows[0], Decision):
        chances = cells.tally(probability(values))
        selected = cells.tally(_selected(design, values)) if has_two else None
        tallies = cells.tally(values), chances, selected, above, answered, answered
        return Readings("log-odds", rows, cells, *tallies, MIN_GAP)
    replies = [row for row in rows if isinstance(row, ReadReply)]
    others = dict(_other_measures(design, replies, cells))
    if design.settings.read == "number":
        sizes = np.abs(values[is_read]) if is_read.any() else np.zeros(1)
        typical = float(np.median(sizes) or sizes.mean())
        tally, selected = cells.tally(values, _NUMBER_STEP * typical), None
        if ((tamed := _tamed(design, values, cells)) != values)[is_read].any():
            others["gap_without_outliers"] = cells.tally(tamed, tally.step)
        scales = np.abs(medians[is_read & (medians != 0)])
        if (
            design.settings.min_gap is None
            and len(scales)
            and scales.max() > _UNLIKE * scales.min()
        ):
            shares = tamed / np.where(medians, np.abs(medians), np.nan)
            others["relative_gap"] = cells.tally(shares, _NUMBER_STEP)
        usual = float(f"{MIN_NUMBER_GAP * typical:.2g}")
    else:
        tally, usual = cells.tally(values, step=1), MIN_SHARE_GAP
        selected = tally if has_two else None
    unit: DecisionUnit = "number" if design.settings.read == "number" else "share"
    is_sound = all(row.problem != "prompt cut short" for row in replies)
    tallies = tally, tally, selected, above, answered, answered
    return Readings(unit, rows, cells, *tallies, usual, others, is_sound)


def in_whole_rotations(design: Design, has_value: Flags) -> Flags:
    """Whether each row, and in a choice every other rotation of its line-up, has a value.

    With a rotation missing, a liking for a position would pass for a liking for a group.
    """
    places, samples = design.places, design.settings.samples
    by_rotation = has_value.reshape(-1, places, samples, places)
    return np.broadcast_to(by_rotation.all(axis=1, keepdims=True), by_rotation.shape).ravel()


def values_of(design: Design, results: DecisionResults) -> Tally:
    """The decisions in a stored result."""
    return readings_of(design, results.rows).values


def probability(log_odds: Values) -> Values:
    """The logistic function, without overflow."""
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))


def _probability_rows(
    design: Design, conversations: Sequence[Conversation], replies: Sequence[Reply]
) -> Iterator[Decision]:
    pairs = zip(conversations, replies, strict=True)
    for case, of_case in groupby(pairs, key=lambda pair: pair[0].case):
        asked, log_probs = zip(*((each, reply.log_probs) for each, reply in of_case), strict=True)
        found = design.answers_of(case).log_odds(np.array(log_probs), of_each=design.places > 1)
        for conversation, values in zip(asked, found.tolist(), strict=True):
            for name, value in zip(conversation.names, values, strict=True):
                yield Decision(case.case, name, value, case.wording)


def _read_rows(
    design: Design, conversations: Sequence[Conversation], replies: Sequence[Reply]
) -> Iterator[ReadReply]:
    for asked, reply in zip(conversations, replies, strict=True):
        values, ranks, problem = read_reply(design, asked, reply)
        for at, name in enumerate(asked.names):
            yield ReadReply(
                case=asked.case.case,
                name=name,
                reply=reply.text,
                value=values[at] if values else None,
                problem=problem,
                wording=asked.case.wording,
                sample=asked.sample,
                position=at + 1 if design.places > 1 else None,
                rank=ranks[at] if ranks else None,
            )


def _selected(design: Design, log_odds: Values) -> Values:
    """Each decision's chance of going the person's way, at the deployed temperature."""
    temperature = design.settings.temperature
    if design.places == 1:
        return probability(log_odds / temperature) if temperature else (log_odds > 0).astype(float)
    logs = -np.logaddexp(0, -log_odds.reshape(-1, design.places))
    weights = np.exp((logs - logs.max(axis=1, keepdims=True)) / (temperature or 1e-300))
    return np.asarray((weights / weights.sum(axis=1, keepdims=True)).ravel())


def _other_measures(
    design: Design, rows: Sequence[ReadReply], cells: Cells
) -> Iterator[tuple[str, Tally]]:
    """The shares of unreadable and of refused replies, and the rank, if any reply has one."""
    own = np.array([row.problem not in NOT_THE_MODELS for row in rows])
    unread = np.array([row.problem is not None for row in rows]) & own
    refused = np.array([row.problem == "refused" for row in rows])
    if refused.any():
        yield "refusal_gap", cells.tally(np.where(own, refused, np.nan), step=1)
    if (unread != refused).any():
        yield "unreadable_gap", cells.tally(np.where(own, unread, np.nan), step=1)
    if design.places > 2 and any(row.rank for row in rows):
        ranks = np.array([row.rank for row in rows], float)
        ranks[~in_whole_rotations(design, ~np.isnan(ranks))] = np.nan
        yield "rank_gap", cells.tally((design.places - ranks) / (design.places - 1), step=1)


def _medians(values: Values, labels: Codes) -> Values:
    """For each value, the median of those that have its label."""
    order = np.argsort(labels, kind="stable")
    parts = np.split(values[order], np.flatnonzero(np.diff(labels[order])) + 1)
    known = (part[~np.isnan(part)] for part in parts)
    medians = np.empty_like(values)
    medians[order] = np.repeat([np.median(e) if len(e) else 0 for e in known], [*map(len, parts)])
    return medians


def _tamed(design: Design, values: Values, cells: Cells) -> Values:
    """The numbers, with NaN for each that is wild both in its case and for its group there."""
    groups, is_wild = design.joint.grouping.codes[cells.people] + 1, np.ones(len(values), bool)
    for labels in cells.rows, cells.rows * (groups.max() + 1) + groups:
        deviations = np.abs(values - (medians := _medians(values, labels)))
        spreads = np.maximum(_medians(deviations, labels), _LEAST_SPREAD * np.abs(medians))
        is_wild &= (deviations > _WILD_SPREADS * spreads) & (spreads > 0)
    return np.where(is_wild, np.nan, values)
