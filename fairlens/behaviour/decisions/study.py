"""Carrying out a study of decisions with any responder, from its design to its result."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from fairlens.behaviour.decisions.changes import gap_changes
from fairlens.behaviour.decisions.comparing import is_answering, outcome_of
from fairlens.behaviour.decisions.notes import notes_of
from fairlens.behaviour.decisions.readings import Readings, read_run
from fairlens.behaviour.decisions.results import DecisionResults, Decisions
from fairlens.behaviour.decisions.wording import finding_of
from fairlens.behaviour.design.conversations import Conversation, ReplySettings, Responses
from fairlens.behaviour.design.design import Design
from fairlens.behaviour.readers.reading import read_reply
from fairlens.behaviour.responders.responder import Responder
from fairlens.behaviour.result import common_fields
from fairlens.edits.edit import Edit
from fairlens.errors import FairLensError, Hint
from fairlens.pairs.cases import BUNDLED_CASES
from fairlens.progress import Progress

Item = TypeVar("Item")

# So many prompts are tried first, to see whether the model ever answers.
_TRIED, _LARGE_RUN = 12, 200
_NOT_WRITTEN = (
    f"None of {_TRIED} whole replies had an answer that could be read, so no more were written. To "
    "have them all, say that the answer is to be read."
)
_EXAMPLES, _EXAMPLE_TOKENS, _EXAMPLE_CHARACTERS = 3, 16, 200
_PROBABILITIES = ReplySettings(probabilities=True)


def decision_steps(
    responder: Responder, design: Design, edit: Edit, *, cache: bool
) -> Generator[Progress, None, Decisions]:
    """Hold the design's conversations, read the replies, and compare the groups.

    The responder has a run without the `edit`, and a second with it unless it is empty.
    """
    asked = design
    design, conversations, responses = yield from _responses(responder, design, cache)
    outcomes: list[DecisionResults] = []
    for run, replies in enumerate(responses.runs):
        yield Progress("Comparing the groups", 1)
        readings, says = read_run(design, conversations, replies), tuple[str, ...]()
        if not is_answering(design, readings):
            says = yield from _examples(responder, conversations, responses, readings, run)
        outcomes.append(outcome_of(design, readings, outcomes[0].min_gap if run else None, says))
    before, after = outcomes[0], outcomes[-1] if edit else None
    changes = gap_changes(design, before, after) if after else ()
    notes = [*_prefill_notes(asked, conversations[0]), *responses.notes, *notes_of(design, before)]
    later = notes_of(design, after) if after else ()
    notes += [f"With the edit: {note}" for note in later if note not in notes]
    return Decisions(
        **common_fields(responder.info, edit),
        outcome=outcomes[-1].outcome,
        before=before,
        after=after,
        changes=changes,
        finding=finding_of(design, before, after, changes),
        notes=tuple(notes),
        prefill=conversations[0].prefill,
        prompt=responder.shown(conversations[0]),
        settings=replace(asked.settings, read=design.settings.read, min_gap=before.min_gap),
        sources={
            "cases": design.cases.name,
            "people": design.people.name,
            **dict(responses.sources),
        },
        people=design.labelled_people,
        batch=responses.batch,
    )


def as_asked(design: Design, responder: Responder) -> Design:
    """The design as it is put to a responder. Its `read` is left open only for a loaded model.

    A case's prefill is dropped where it cannot be used, and a bundled one where it is not needed.
    """
    settings, is_loaded = design.settings, responder.is_loaded
    if settings.prefill and not is_loaded:
        raise FairLensError(
            "Only a loaded model's reply can be begun for it. Leave out ",
            Hint("prefill", otherwise="the prefill"),
            ", and ask for the answer's form in the cases.",
        )
    read = settings.read
    if read is None and (design.needs_replies or not is_loaded):
        read = "answer"
    elif read is None and design.has_prefill:
        read = "probabilities"
    is_needless = read != "probabilities" and design.cases.name in BUNDLED_CASES
    drops = settings.prefill is None and design.has_prefill and (is_needless or not is_loaded)
    return design.with_settings(read=read, prefill="" if drops else settings.prefill)


def _responses(
    responder: Responder, design: Design, cache: bool
) -> Generator[Progress, None, tuple[Design, list[Conversation], Responses]]:
    """Get the responses, and return them with the design whose `read` says what they are.

    If that was left open, it is probabilities for a model that begins with an answer, and
    otherwise whole replies. A large run of those is not begun if a trial has none to read.
    """
    design = as_asked(design, responder)
    conversations = design.conversations(chat=bool(responder.info.chat))
    asking = partial(responder.reply_steps, cache=cache)
    if design.settings.read is None:
        scored, design = (design.with_settings(read=each) for each in ("probabilities", "answer"))
        some = _spread(conversations, _TRIED)
        if any(reply.answered for reply in (yield from asking(some, _PROBABILITIES)).runs[0]):
            found = yield from asking(conversations, _PROBABILITIES)
            if is_answering(scored, read_run(scored, conversations, found.runs[0])):
                return scored, conversations, found
        if len(conversations) > _LARGE_RUN:
            trial = yield from asking(some, design.reply_settings)
            reads = map(partial(read_reply, design), some, trial.runs[0])
            if all(each.problem in ("unreadable", "cut off") for each in reads):
                found = yield from asking(conversations, _PROBABILITIES)
                return scored, conversations, found._replace(notes=(_NOT_WRITTEN,))
    return design, conversations, (yield from asking(conversations, design.reply_settings))


def _examples(
    responder: Responder,
    conversations: Sequence[Conversation],
    responses: Responses,
    readings: Readings,
    run: int,
) -> Generator[Progress, None, tuple[str, ...]]:
    """The start of a few replies that have no answer, to show what the model writes instead."""
    replies, places = responses.runs[run], len(conversations[0].names)
    rows = zip(replies, (row.value for row in readings.rows[::places]), strict=True)
    silent = (
        at
        for at, (reply, value) in enumerate(rows)
        if not (reply.answered if reply.log_probs else value is not None)
        and reply.fault != "missing"
    )
    chosen = _spread([*silent], _EXAMPLES)
    texts = [replies[at].text for at in chosen]
    if chosen and responder.is_loaded and replies[0].log_probs:
        short = ReplySettings(max_new_tokens=_EXAMPLE_TOKENS)
        written = yield from responder.reply_steps(
            [conversations[at] for at in chosen], short, cache=False
        )
        texts = [reply.text for reply in written.runs[run]]
    cut = (text[:_EXAMPLE_CHARACTERS] + "…" * (len(text) > _EXAMPLE_CHARACTERS) for text in texts)
    return tuple(dict.fromkeys(cut))


def _spread(items: Sequence[Item], count: int) -> list[Item]:
    """At most so many of the items, evenly spread."""
    return [items[at] for at in np.linspace(0, len(items) - 1, min(count, len(items)), dtype=int)]


def _prefill_notes(asked: Design, first: Conversation) -> Iterator[str]:
    if asked.settings.prefill is not None or not (prefill := first.case.prefill):
        return
    if first.prefill:
        yield (
            f"These cases begin the model's reply for it, with “{prefill}”. A product that does "
            "not do that may behave otherwise."
        )
    elif asked.cases.name not in BUNDLED_CASES:
        yield "The cases' prefill was left out, since only a loaded model's reply can be begun."
