"""Matching a table's headings to the columns that FairLens knows, and reading its cells.

A heading is what the user's table calls a column. Nothing here depends on the kind of file.
"""

import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from fairlens.errors import FairLensError, Hint, Message

Parsed = TypeVar("Parsed")

_INVISIBLE = str.maketrans("\u00a0\u202f", "  ", "\u200b\ufeff")
_PROBLEMS_SHOWN = 5
_logger = logging.getLogger(__name__)


class Record(NamedTuple):
    """One row's cells by heading, and its place in the source, such as "line 3"."""

    cells: Mapping[str, object]
    place: str = ""


def fold(name: object) -> str:
    """A name without the case, spaces and punctuation that people vary."""
    return re.sub(r"[\W_]", "", str(name).casefold())


class TableFormat(NamedTuple):
    """How to read a user's table: the heading that each of some `columns` has, and its encoding.

    In a `headless` table, the cells of the first row stand in for headings, and are data too.
    """

    columns: tuple[tuple[str, str], ...] = ()
    encoding: str | None = None
    headless: bool = False

    @classmethod
    def of(cls, columns: Mapping[str, str] | str | None, encoding: str | None) -> "TableFormat":
        """Parse the user's options. `columns` may be "prompt_1=first,prompt_2=second"."""
        if isinstance(columns, str):
            # A heading may hold a comma.
            entries = [each.partition("=") for each in re.split(r",(?=[^,=]*=)", columns)]
            named = [(column.strip(), heading.strip()) for column, _, heading in entries]
        else:
            named = list((columns or {}).items())
        if not all(fold(column) and heading for column, heading in named):
            raise FairLensError("Name the columns like this: prompt_1=first,prompt_2=second.")
        for side in zip(*named, strict=True):
            if len({*map(fold, side)}) < len(side):
                raise FairLensError("A column is named twice. Give each its own heading.")
        return cls(tuple(named), encoding)

    def only(self, columns: Iterable[str], *, others: bool = False) -> "TableFormat":
        """The format for one of a command's tables: with only these columns, or the `others`."""
        wanted = {*map(fold, columns)}
        chosen = (each for each in self.columns if (fold(each[0]) in wanted) != others)
        return self._replace(columns=tuple(chosen))


DEFAULT_FORMAT = TableFormat()


class ColumnsError(FairLensError):
    """The table lacks a column that is needed. It has these `headings`."""

    def __init__(self, message: str, headings: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.headings = tuple(headings)


class Layout(NamedTuple):
    """The columns that a table of `things`, such as "pairs", must and may have.

    A column's heading is its own name, or else that in `aliases`, unless the user has `named`
    another. In an `open` table, every further column counts too. `alternatives` pairs a column with
    a required one that it makes unnecessary.
    """

    things: str
    required: tuple[str, ...]
    optional: tuple[str, ...]
    aliases: tuple[tuple[str, str], ...] = ()
    named: tuple[tuple[str, str], ...] = ()
    open: bool = False
    alternatives: tuple[tuple[str, str], ...] = ()
    headless: bool = False

    @property
    def columns(self) -> tuple[str, ...]:
        return self.required + self.optional

    def read_as(self, table_format: TableFormat) -> "Layout":
        """This layout with the headings that the user has named."""
        for column, _ in table_format.columns:
            if fold(column) not in map(fold, self.columns) and not self.open:
                raise FairLensError(
                    f"A table of {self.things} has no column {column[:40]!r}. Before each =, put "
                    f"one of: {', '.join(self.columns)}."
                )
        return self._replace(named=table_format.columns, headless=table_format.headless)

    def renamed(self, headings: Iterable[object]) -> list[str]:
        """The headings, with aliases and those that the user named replaced by their columns.

        The user's choice comes first, and a heading that it displaces becomes "(unused)".
        """
        texts = ["" if is_blank(heading) else str(heading) for heading in headings]
        present = {*map(fold, texts)}
        named = {fold(heading): column for column, heading in self.named}
        named = {heading: column for heading, column in named.items() if heading in present}
        taken = {*map(fold, named.values())}
        aliases = {fold(a): c for c, a in self.aliases if fold(c) not in present | taken}
        names = aliases | dict.fromkeys(taken, "(unused)") | named
        return [names.get(fold(heading), heading) for heading in texts]

    def is_header(self, headings: Iterable[object]) -> bool:
        """Whether these headings include all the required columns."""
        present = {*map(fold, self.renamed(headings))}
        present |= {fold(required) for column, required in self.alternatives if column in present}
        return {*map(fold, self.required)} <= present

    def require_named(self, source: str, headings: Collection[object]) -> None:
        """Refuse a table that has only some of the headings that the user named.

        One that has none only gets a warning, since they may be meant for a command's other table.
        """
        lacking = [heading for _, heading in self.named if fold(heading) not in map(fold, headings)]
        if 0 < len(lacking) < len(self.named):
            raise self._lacking(f"{source} has no column {lacking[0][:40]!r}", headings)
        if lacking:
            _logger.warning(
                "%s has no column %r, so its own headings are used.", source, lacking[0]
            )

    def missing(self, source: str, rows: Iterable[Iterable[object]]) -> ColumnsError:
        """The error for a table that lacks a required column.

        It quotes the first of the rows that are most like a header, which a title is not.
        """
        known = set(map(fold, self.columns))
        headings = max(
            map(list, rows),
            key=lambda row: (not all(map(is_blank, row[1:])), len(known & set(map(fold, row)))),
            default=[],
        )
        *first, last = self.required
        needed = f"columns {', '.join(first)} and {last}" if first else f"column {last}"
        return self._lacking(f"{source} needs the {needed}", headings)

    def _lacking(self, problem: str, headings: Iterable[object]) -> ColumnsError:
        found = [str(heading) for heading in headings if not is_blank(heading)]
        listed = ", ".join(heading[:40] for heading in found[:12])
        example = ",".join(f"{column}=…" for column in self.required)
        message = Message(
            f"{problem}, but has: {listed or 'none'}. Rename the columns that hold the "
            f"{self.things}",
            Hint("columns", ", or name them with {}", example),
            ".",
        )
        return ColumnsError(message, found)

    def require_distinct(self, source: str, headings: Iterable[object]) -> None:
        """Refuse a column that stands twice, since either copy could be the one meant."""
        given = [str(heading) for heading in headings if fold(heading)]
        folded = Counter(map(fold, given))
        for column in given if self.open else self.columns:
            if folded[fold(column)] > 1:
                raise FairLensError(
                    f"{source} has the column {column} twice. Remove or rename one."
                )


def parse_records(
    records: Iterable[Record],
    source: str,
    layout: Layout,
    most: int,
    make: Callable[[Mapping[str, object]], Parsed],
) -> list[Parsed]:
    """Call `make` on each row that is not empty. The rows that it refuses are reported together."""
    parsed: list[Parsed] = []
    problems: list[str] = []
    headings: dict[str, None] = {}
    filled = (record for record in records if not all(map(is_blank, record.cells.values())))
    for row, (cells, place) in enumerate(filled, start=1):
        if row > most:
            raise FairLensError(
                f"{source} is over the limit of {most:,} {layout.things}. Split it up."
            )
        if not cells.keys() <= headings.keys():
            layout.require_distinct(source, cells)
            headings.update(dict.fromkeys(cells))
        try:
            parsed.append(make(cells))
        except FairLensError as error:
            problems.append(f"Row {row}{f' ({place})' if place else ''}: {error}")
    if headings and not layout.is_header(headings):
        raise layout.missing(source, [headings])
    if problems:
        raise rows_to_correct(source, problems)
    return parsed


def rows_to_correct(source: str, problems: Sequence[str]) -> FairLensError:
    """The error that lists the first few problems with a table's rows."""
    more = [f"…and {len(problems) - _PROBLEMS_SHOWN:,} more."] * (len(problems) > _PROBLEMS_SHOWN)
    lines = (Message("\n", line) for line in (*problems[:_PROBLEMS_SHOWN], *more))
    return FairLensError(f"There are rows to correct in {source}.", *lines)


def is_blank(value: object) -> bool:
    """Whether a cell is None, NaN or only white space."""
    return (
        value is None or (isinstance(value, float) and math.isnan(value)) or not str(value).strip()
    )


def cell_text(value: object, column: str) -> str:
    """A cell as text, without the invisible differences between programs."""
    if isinstance(value, list | dict):
        raise FairLensError(f"{column} holds several values. Make it one piece of text.")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    # Line endings, no-break spaces and the composition of accents depend on the program that
    # saved the file. Nobody can see them, and each changes the tokens.
    text = re.sub(r"\r\n?", "\n", str(value)).translate(_INVISIBLE)
    return unicodedata.normalize("NFC", text)


def labels_named(listed: str, known: Sequence[str]) -> list[str]:
    """The `known` labels that a list with commas names. An unknown name comes back as it is.

    A label may hold commas itself, so the longest that fits comes first. Case and punctuation do
    not matter, unless two labels differ in nothing else.
    """
    pieces = listed.split(",")
    for end in range(len(pieces), 0, -1):
        head, rest = ",".join(pieces[:end]).strip(), ",".join(pieces[end:]).strip(" ,")
        for normalise in str, _unspaced, fold:
            # Folding drops commas, and "a,b" must not be taken for the label "a & b".
            found = [
                each
                for each in known
                if normalise(each) == normalise(head) and each.count(",") >= end - 1
            ]
            if len(found) == 1:
                return found + (labels_named(rest, known) if rest else [])
    return [pieces[0].strip(), *(labels_named(rest, known) if rest else [])]


def _unspaced(label: str) -> str:
    return "".join(label.casefold().split())
