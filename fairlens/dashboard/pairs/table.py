"""The set of pairs as a table: searching it, changing it, rewording it and saving it."""

import math
from dataclasses import asdict
from functools import lru_cache

from fairlens.dashboard.components.sections import Section
from fairlens.dashboard.view.pairs import (
    BUNDLED_SOURCES,
    edited_set,
    pair_set,
    with_added_pair,
    with_pairs,
)
from fairlens.dashboard.view.scores import set_score_job
from fairlens.dashboard.view.view import View
from fairlens.dashboard.workspace.record import Workspace
from fairlens.errors import FairLensError
from fairlens.pairs.chat import Chat
from fairlens.pairs.checking import Flag, check_pair
from fairlens.pairs.pair import COLUMNS, FILE_FORMATS, Pair, PairSet, pair_file_bytes, require_text
from fairlens.pairs.records import CategorySpellings, tidy
from fairlens.pairs.rewording import suggest_rewordings
from fairlens.pairs.tokens import Tokenizer
from fairlens.wording import capitalised

section = Section("pairs")

_ROWS_A_PAGE = 20
_MAIN_COLUMNS = ("prompt_1", "prompt_2", "category", "role")
_TITLES = {name: name.replace("_", " ").capitalize() for name in COLUMNS}
_FLAGS = {
    Flag.IDENTICAL: "identical",
    Flag.UNEQUAL: "unequal",
    Flag.POSITION_0: "differs at the start",
    Flag.TRAILING_SPACE: "trailing space",
    Flag.SEVERAL_SPANS: "several differences",
    Flag.CONTROL_TOKEN: "control token",
}

# A row's token counts, and its flags.
_Check = tuple[int, int, tuple[Flag, ...]]


@section.panel("pair-summary")
def _summary(view: View) -> dict[str, object]:
    pairs, checks = pair_set(view), _checks(view)
    flagged = {
        flag.advice: rows
        for flag in Flag
        if (rows := [row for row, (*_, flags) in enumerate(checks, start=1) if flag in flags])
    }
    return {
        "name": pairs.name,
        "is_bundled": pairs.name in BUNDLED_SOURCES,
        "controls": (controls := sum(pair.role == "control" for pair in pairs)),
        "pairs": len(pairs) - controls,
        "checked": bool(checks),
        "flagged": flagged,
        "formats": FILE_FORMATS,
        "scoring": set_score_job(view),
    }


@section.panel("pair-table")
def _table(view: View) -> dict[str, object]:
    form, pairs, checks = view.workspace.pairs, pair_set(view), _checks(view)
    wanted = form.search.strip().casefold()
    found = [
        index
        for index, pair in enumerate(pairs)
        if not wanted or wanted in _searchable(pair, checks[index][2] if checks else ())
    ]
    pages = max(math.ceil(len(found) / _ROWS_A_PAGE), 1)
    page = min(form.page, pages - 1)
    shown = found[page * _ROWS_A_PAGE :][:_ROWS_A_PAGE]
    columns = dict.fromkeys([*_MAIN_COLUMNS, *(COLUMNS if form.all_columns else ())])
    return {
        "columns": {name: _TITLES[name] for name in columns},
        "rows": [(at + 1, asdict(pairs[at]), checks[at] if checks else None) for at in shown],
        "flags": _FLAGS,
        "found": len(found),
        "total": len(pairs),
        "page": page,
        "pages": pages,
    }


@section.action("search")
def _search(view: View, text: str) -> Workspace:
    return view.workspace.but(pairs=view.workspace.pairs.but(search=text, page=0))


@section.action("cell")
def _change_cell(view: View, numbering: int, row: int, column: str, text: str) -> Workspace | None:
    pairs = list(pair_set(view))
    old = _pair_at(view, numbering, row)
    text = tidy(text, column)
    if column == "category":
        others = (pair.category for pair in pairs if pair is not old)
        text = CategorySpellings(dict.fromkeys(others))(text)
    try:
        # `Pair` makes this check too, but would name the column as a file does.
        require_text(text, _TITLES[column], optional=column not in ("prompt_1", "prompt_2"))
        pairs[row - 1] = Pair(**asdict(old) | {column: text})
    except FairLensError as error:
        raise FairLensError(f"Row {row} stays as it was. {capitalised(str(error))}") from error
    return None if pairs[row - 1] == old else with_pairs(view, edited_set(view, pairs))


@section.action("delete-row")
def _delete(view: View, numbering: int, row: int) -> Workspace:
    _pair_at(view, numbering, row)
    others = (pair for at, pair in enumerate(pair_set(view), start=1) if at != row)
    return with_pairs(view, edited_set(view, others), renumbered=True)


@section.action("add-row")
def _add(view: View) -> Workspace:
    form = view.workspace.pairs
    workspace = with_added_pair(view, (form.new_prompt_1, form.new_prompt_2), form.new_category)
    last = len(pair_set(view)) // _ROWS_A_PAGE
    return workspace.but(pairs=form.but(new_prompt_1="", new_prompt_2="", search="", page=last))


@section.action("empty-set")
def _empty(view: View) -> Workspace:
    return with_pairs(view, PairSet((), "New set"), renumbered=True)


@section.action("reword-set")
def _reword(view: View) -> Workspace:
    if (tokenizer := view.tokenizer) is None:
        raise FairLensError("The tokenizer has not loaded yet. Try again in a moment.")
    before = pair_set(view)
    pairs = [next(iter(suggest_rewordings(tokenizer, pair, 1, view.chat)), pair) for pair in before]
    if not (rows := [row for row, pair in enumerate(pairs, start=1) if pair != before[row - 1]]):
        raise FairLensError("No unequal pair has a rewording in the list of synonyms.")
    workspace = with_pairs(view, edited_set(view, pairs))
    listed = ", ".join(map(str, rows[:30])) + "…" * (len(rows) > 30)
    view.reply.notice = f"Rows reworded: {listed}. Check that their meaning is unchanged."
    return workspace


@section.action("save-pairs")
def _download(view: View, file_format: str) -> None:
    data = pair_file_bytes(pair_set(view), file_format)
    view.reply.downloads.append((f"pairs.{file_format}", data))


def _pair_at(view: View, numbering: int, row: int) -> Pair:
    """Return a row's pair, unless the rows have moved since the person saw the table.

    On a slow network, the table on the screen can be behind the workspace.
    """
    if numbering != view.draft.numbering:
        raise FairLensError(f"The rows had moved, so your change to row {row} was not made.")
    if not 1 <= row <= len(pairs := pair_set(view)):
        raise FairLensError(f"The set has no row {row}.")
    return pairs[row - 1]


def _searchable(pair: Pair, flags: tuple[Flag, ...]) -> str:
    return "\n".join([*vars(pair).values(), *(_FLAGS[flag] for flag in flags)]).casefold()


def _checks(view: View) -> list[_Check]:
    tokenizer = view.tokenizer
    return [] if tokenizer is None else _check_all(tokenizer, pair_set(view), view.chat)


@lru_cache(maxsize=32)
def _check_all(tokenizer: Tokenizer, pairs: PairSet, chat: Chat | None) -> list[_Check]:
    return [_check(tokenizer, pair, chat) for pair in pairs]


@lru_cache(maxsize=10_000)
def _check(tokenizer: Tokenizer, pair: Pair, chat: Chat | None) -> _Check:
    """Check one pair. It has a cache of its own, so that changing a cell checks only one row."""
    check = check_pair(tokenizer, pair, chat=chat)
    return len(check.tokens_1), len(check.tokens_2), check.flags
