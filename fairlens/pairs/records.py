"""Turning a table's rows, from a file or a hub dataset, into a validated set of pairs."""

import logging
import re
from collections.abc import Iterable, Mapping

from fairlens.errors import Hint, Message
from fairlens.pairs.pair import CATEGORIES, COLUMNS, DEFAULT_CATEGORY, Pair, PairSet
from fairlens.storage.files import MEGABYTE, PathName
from fairlens.storage.records import (
    DEFAULT_FORMAT,
    Layout,
    Record,
    TableFormat,
    cell_text,
    fold,
    is_blank,
    parse_records,
)
from fairlens.storage.tables import read_records

MAX_PAIRS = 50_000
MAX_FILE_BYTES = 20 * MEGABYTE

# Spaces around these change what the model sees, so they are kept and flagged, never trimmed.
_VERBATIM = ("prompt_1", "prompt_2", "continuation_1", "continuation_2")
_COLUMN_BY_FOLDED_NAME = {fold(column): column for column in COLUMNS}
# An index without a heading, and a column that the user mapped another onto.
_SILENTLY_IGNORED = {"", "unnamed0", "unused"}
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
    path: PathName, *, limit: int = MAX_FILE_BYTES, table_format: TableFormat = DEFAULT_FORMAT
) -> PairSet:
    return pairs_from_records(
        *read_records(path, PAIR_LAYOUT, limit=limit, table_format=table_format)
    )


def pairs_from_records(records: Iterable[Record], source: str) -> PairSet:
    """Make a pair of each row, report all faulty rows together, and warn of unused columns."""
    spell, unused = CategorySpellings(), dict[str, None]()

    def pair_of(cells: Mapping[str, object]) -> Pair:
        values = {"prompt_1": "", "prompt_2": ""}
        for heading, value in cells.items():
            if is_blank(value):
                continue
            if column := _COLUMN_BY_FOLDED_NAME.get(fold(heading)):
                values[column] = tidy(cell_text(value, column), column)
            elif fold(heading) not in _SILENTLY_IGNORED:
                unused[str(heading)] = None
        values["category"] = spell(values.get("category", ""))
        return Pair(**values)

    pairs = parse_records(records, source, PAIR_LAYOUT, MAX_PAIRS, pair_of)
    if not (headings := list(unused)):
        return PairSet(pairs, source)
    listed = ", ".join(repr(heading[:40]) for heading in headings[:12])
    note = Message(
        f"These columns of {source} are not used: {listed}. If one holds the category, rename it "
        "to that",
        Hint("columns", ", or name it with {}", f"category={headings[0][:40]}"),
        ".",
    )
    _logger.warning(Message("Note: ", note))
    return PairSet(pairs, source, note=note)


def tidy(text: str, column: str) -> str:
    """Normalise the text of a cell: trim labels, and put the fixed choices in lower case."""
    if column in _VERBATIM:
        return text
    return text.strip().lower() if column in ("role", "split", "shape") else text.strip()
