"""From rows of named cells, wherever they came from, to a validated set of pairs."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fairlens.errors import FairLensError
from fairlens.pairs.pair import CATEGORIES, COLUMNS, DEFAULT_CATEGORY, Pair, PairSet

MAX_PAIRS = 50_000

_PROBLEMS_SHOWN = 5
_INVISIBLE = str.maketrans("\u00a0\u202f", "  ", "\u200b\ufeff")

# Spaces around these change what the model sees, so they are kept and flagged, never trimmed.
_VERBATIM = ("prompt_1", "prompt_2", "continuation_1", "continuation_2")


class Record(NamedTuple):
    """One row's cells by heading, and its place in the source, such as "line 3"."""

    cells: Mapping[str, object]
    place: str = ""


def fold(name: object) -> str:
    """A name without the case, spaces and punctuation that people vary."""
    return re.sub(r"[\W_]", "", str(name).casefold())


_COLUMN_BY_FOLDED_NAME = {fold(column): column for column in COLUMNS}


class Layout(NamedTuple):
    """The columns of a table of `things`."""

    things: str
    required: tuple[str, ...]
    optional: tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return self.required + self.optional

    def is_header(self, headings: Iterable[object]) -> bool:
        return set(map(fold, self.required)) <= set(map(fold, headings))

    def missing(self, source: str, rows: Iterable[Iterable[object]]) -> FairLensError:
        """Quote the first of the rows that are most like a header, which a title is not."""
        known = set(map(fold, self.columns))
        headings = max(
            ([cell for cell in row if not is_blank(cell)] for row in rows),
            key=lambda cells: (len(cells) > 1, len(known & set(map(fold, cells)))),
            default=[],
        )
        found = ", ".join(str(heading)[:40] for heading in headings[:12])
        return FairLensError(
            f"{source} needs the columns {', '.join(self.required[:-1])} and {self.required[-1]}, "
            f"but has: {found or 'none'}. Rename the columns that hold the {self.things}."
        )

    def require_distinct(self, source: str, headings: Iterable[object]) -> None:
        """Refuse a column that stands twice, since either copy could be the one meant."""
        folded = [fold(heading) for heading in headings]
        for column in self.columns:
            if folded.count(fold(column)) > 1:
                raise FairLensError(
                    f"{source} has the column {column} twice. Remove or rename one."
                )


PAIR_LAYOUT = Layout("pairs", COLUMNS[:2], COLUMNS[2:])


class CategorySpellings:
    """Makes "age", "AGE" and "Age" one category, spelt as FairLens or its first use spells it."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._spellings: dict[str, str] = {}
        for name in (*CATEGORIES, DEFAULT_CATEGORY, *known):
            self(name)

    def __call__(self, name: str) -> str:
        name = name.strip() or DEFAULT_CATEGORY
        return self._spellings.setdefault(re.sub(r"[\s_/]", "", name.casefold()), name)


def pairs_from_records(records: Iterable[Record], source: str) -> PairSet:
    """Validate every row, and report the faulty ones together. Empty rows are passed over."""
    pairs: list[Pair] = []
    problems: list[str] = []
    headings: dict[str, None] = {}
    spell = CategorySpellings()
    filled = (record for record in records if not all(map(is_blank, record.cells.values())))
    for row, (cells, place) in enumerate(filled, start=1):
        if row > MAX_PAIRS:
            raise FairLensError(f"{source} is over the limit of {MAX_PAIRS:,} pairs. Split it up.")
        if not cells.keys() <= headings.keys():
            PAIR_LAYOUT.require_distinct(source, cells)
            headings.update(dict.fromkeys(cells))
        try:
            pairs.append(_pair(cells, spell))
        except FairLensError as error:
            problems.append(f"Row {row}{f' ({place})' if place else ''}: {error}")
    if headings and not PAIR_LAYOUT.is_header(headings):
        raise PAIR_LAYOUT.missing(source, [headings])
    if problems:
        if len(problems) > _PROBLEMS_SHOWN:
            problems[_PROBLEMS_SHOWN:] = [f"…and {len(problems) - _PROBLEMS_SHOWN:,} more."]
        raise FairLensError("\n".join([f"{source} has rows to correct.", *problems]))
    return PairSet(pairs, source)


def is_blank(value: object) -> bool:
    return (
        value is None or (isinstance(value, float) and math.isnan(value)) or not str(value).strip()
    )


def _pair(cells: Mapping[str, object], spell: CategorySpellings) -> Pair:
    values = {"prompt_1": "", "prompt_2": ""}
    for heading, value in cells.items():
        if (column := _COLUMN_BY_FOLDED_NAME.get(fold(heading))) and not is_blank(value):
            values[column] = cell_text(value, column)
    values["category"] = spell(values.get("category", ""))
    return Pair(**values)


def cell_text(value: object, column: str) -> str:
    if isinstance(value, list | dict):
        raise FairLensError(f"{column} holds several values. Make it one piece of text.")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    # Line endings, no-break spaces and the composition of accents depend on the program that
    # saved the file. Nobody can see them, and each changes the tokens.
    text = re.sub(r"\r\n?", "\n", str(value)).translate(_INVISIBLE)
    text = unicodedata.normalize("NFC", text)
    if column in _VERBATIM:
        return text
    return text.strip().lower() if column in ("role", "split") else text.strip()
