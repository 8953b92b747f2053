"""Reading one reply, with the reader that a design's settings call for."""

import json
from typing import Literal, NamedTuple

from fairlens.behaviour.design.answers import Answers
from fairlens.behaviour.design.conversations import Conversation, Fault, Reply
from fairlens.behaviour.design.design import Design
from fairlens.behaviour.readers.answer import answer_in
from fairlens.behaviour.readers.extracting import field_of, match_of, plain, without_thinking
from fairlens.behaviour.readers.number import number_in
from fairlens.behaviour.readers.pick import ranking_in
from fairlens.behaviour.readers.refusal import is_refusal

# Why a reply has no value.
Problem = Fault | Literal["unreadable"]

_MOST_NUMBER = 1e15


class Read(NamedTuple):
    """A value for each person of a conversation and any `ranks` from 1, or else the `problem`."""

    values: tuple[float, ...] = ()
    ranks: tuple[int, ...] = ()
    problem: Problem | None = None


def read_reply(design: Design, conversation: Conversation, reply: Reply) -> Read:
    """Take the value from a reply: an answer's worth from 0 to 1, a number, or 1 for a pick."""
    if reply.fault:
        return Read(problem=reply.fault)
    text = without_thinking(reply.text)
    part = _part_to_read(design, conversation, text)
    if found := part is not None and _value_in(design, conversation, plain(part)):
        return found
    return Read(problem="refused" if is_refusal(plain(text)) else "unreadable")


def _part_to_read(design: Design, conversation: Conversation, text: str) -> str | None:
    """The text, or the part of it that the settings ask for. A prefill may have begun that part."""
    field, pattern = design.settings.field, design.settings.pattern
    part: str | None = conversation.prefill + text if field or pattern else text
    if field and part is not None:
        value = field_of(part, field)
        if isinstance(value, bool) and (answers := conversation.answers):
            value = _answer_for(value, answers)
        if isinstance(value, float):
            value = f"{value:.6f}"
        part = value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)
    return match_of(part, pattern) if pattern and part is not None else part


def _answer_for(flag: bool, answers: Answers) -> str:
    """The answer that JSON's true or false stands for. Unless they say, true is the first."""
    names = [each.casefold() for each in answers.names]
    said = {"true", "yes"} if flag else {"false", "no"}
    return next(iter(said & {*names}), names[not flag] if len(names) == 2 else "")


def _value_in(design: Design, conversation: Conversation, text: str) -> Read | None:
    answers, names = conversation.answers, conversation.names
    assert answers
    if len(names) > 1:
        labels = answers.spellings if design.has_labels else ()
        if not (order := ranking_in(text, names, labels, _prompt_of(conversation))):
            return None
        ranks = (
            [order.index(at) + 1 for at in range(len(names))] if len(order) == len(names) else []
        )
        return Read(tuple(float(at == order[0]) for at in range(len(names))), tuple(ranks))
    if design.settings.read == "number":
        value = number_in(text, _prompt_of(conversation))
        return None if value is None or abs(value) > _MOST_NUMBER else Read((float(value),))
    index = _index_of_answer(text, answers)
    return None if index is None else Read((float(answers.worth[index]),))


def _index_of_answer(text: str, answers: Answers) -> int | None:
    if not answers.numbers:
        return answer_in(text, answers.spellings)
    number = number_in(text)
    return answers.numbers.index(number) if number in answers.numbers else None


def _prompt_of(conversation: Conversation) -> str:
    return "\n".join(turn.content for turn in conversation.turns)
