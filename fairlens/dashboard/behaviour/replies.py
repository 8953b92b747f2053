"""A page of whole replies to read, each beside what was taken from it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from fairlens.dashboard.workspace.forms import ReplyList

_A_PAGE = 8


class ShownReply(NamedTuple):
    """A reply's `case`, who it is `about`, its `text`, and what was `taken` from it."""

    case: str
    about: str
    text: str
    taken: str
    has_problem: bool


class ReplyPage(NamedTuple):
    """The `replies` on page `number`, from 0, of those `found` among the `total`."""

    replies: list[ShownReply]
    number: int
    pages: int
    found: int
    total: int


def page_of(replies: Iterable[ShownReply], chosen: ReplyList) -> ReplyPage:
    every, wanted = [*replies], chosen.search.strip().casefold()
    found = [
        each
        for each in every
        if (each.has_problem or not chosen.problems)
        and (not wanted or wanted in " ".join(each[:4]).casefold())
    ]
    pages = max(math.ceil(len(found) / _A_PAGE), 1)
    number = min(max(chosen.page, 0), pages - 1)
    return ReplyPage(found[number * _A_PAGE :][:_A_PAGE], number, pages, len(found), len(every))


def case_label(case: str, wording: str) -> str:
    return f"{case} ({wording})" if wording else case
