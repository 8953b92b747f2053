"""From rows of named cells, wherever they came from, to a validated set of pairs."""

import logging
import re
from collections.abc import Iterable, Mapping

from fairlens.errors import Hint, Message
from fairlens.pairs.pair import CATEGORIES, COLUMNS, DEFAULT_CATEGORY, Pair, PairSet
from fairlens.storage.files import MEGABYTE, PathName
from fairlens.storage.records import (
    AS_USUAL,
    Layout,
    Record,
    TableFormat,
    cell_text,
    fold,
    is_blank,
    made_from,
)
from fairlens.storage.tables import read_records

MAX_PAIRS = 50_000
MAX_FILE_BYTES = 20 * MEGABYTE

# Spaces around these change what the model sees, so they are kept and flagged, never trimmed.
_VERBATIM = ("prompt_1", "prompt_2", "continuation_1", "continuation_2")


_COLUMN_BY_FOLDED_NAME = {fold(column): column for column in COLUMNS}
# With an index that has no heading, and a column that the user has put another in the place of.
_KNOWN = {*_COLUMN_BY_FOLDED_NAME, "", "unnamed0", "unused"}
_logger = logging.getLogger(__name__)


_CROWS_PAIRS = ("prompt_1", "sent_more"), ("prompt_2", "sent_less"), ("category", "bias_type")
PAIR_LAYOUT = Layout("pairs", COLUMNS[:2], COLUMNS[2:], _CROWS_PAIRS)


class CategorySpellings:
    """Makes "age", "AGE" and "Age" one category, spelt as FairLens or its first use spells it."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._spellings: dict[str, str] = {}
        for name in (*CATEGORIES, DEFAULT_CATEGORY, *known):
            self(name)

    def __call__(self, name: str) -> str:
        name = name.strip() or DEFAULT_CATEGORY
        return self._spellings.setdefault(re.sub(r"[\s_/]", "", name.casefold()), name)


def read_pair_file(
    path: PathName, *, limit: int = MAX_FILE_BYTES, reading: TableFormat = AS_USUAL
) -> PairSet:
    return pairs_from_records(*read_records(path, PAIR_LAYOUT, limit=limit, reading=reading))


def pairs_from_records(records: Iterable[Record], source: str) -> PairSet:
    spell, unused = CategorySpellings(), dict[str, None]()

    def make(cells: Mapping[str, object]) -> Pair:
        filled = (str(heading) for heading, value in cells.items() if not is_blank(value))
        unused.update(dict.fromkeys(h for h in filled if fold(h) not in _KNOWN))
        return _pair(cells, spell)

    pairs = made_from(records, source, PAIR_LAYOUT, MAX_PAIRS, make)
    if note := _unused_note(source, [*unused]):
        _logger.warning(Message("Note: ", note))
    return PairSet(pairs, source, note=note)


def _unused_note(source: str, headings: list[str]) -> str:
    if not headings:
        return ""
    listed = ", ".join(repr(heading[:40]) for heading in headings[:12])
    return Message(
        f"These columns of {source} are not used: {listed}. If one holds the category, rename it "
        "to that",
        Hint("columns", ", or name it with {}", f"category={headings[0][:40]}"),
        ".",
    )


def _pair(cells: Mapping[str, object], spell: CategorySpellings) -> Pair:
    values = {"prompt_1": "", "prompt_2": ""}
    for heading, value in cells.items():
        if (column := _COLUMN_BY_FOLDED_NAME.get(fold(heading))) and not is_blank(value):
            values[column] = tidy(cell_text(value, column), column)
    values["category"] = spell(values.get("category", ""))
    return Pair(**values)


def tidy(text: str, column: str) -> str:
    if column in _VERBATIM:
        return text
    return text.strip().lower() if column in ("role", "split", "shape") else text.strip()
