"""A table's columns and cells, whichever kind of file they came from."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fairlens.errors import FairLensError

_INVISIBLE = str.maketrans("\u00a0\u202f", "  ", "\u200b\ufeff")


class Record(NamedTuple):
    """One row's cells by heading, and its place in the source, such as "line 3"."""

    cells: Mapping[str, object]
    place: str = ""


def fold(name: object) -> str:
    """A name without the case, spaces and punctuation that people vary."""
    return re.sub(r"[\W_]", "", str(name).casefold())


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


def is_blank(value: object) -> bool:
    return (
        value is None or (isinstance(value, float) and math.isnan(value)) or not str(value).strip()
    )


def cell_text(value: object, column: str) -> str:
    if isinstance(value, list | dict):
        raise FairLensError(f"{column} holds several values. Make it one piece of text.")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    # Line endings, no-break spaces and the composition of accents depend on the program that
    # saved the file. Nobody can see them, and each changes the tokens.
    text = re.sub(r"\r\n?", "\n", str(value)).translate(_INVISIBLE)
    return unicodedata.normalize("NFC", text)
