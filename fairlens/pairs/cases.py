"""The two tables of a test of decisions: cases, and the people to put into them.

A *case* is a closed question about a person, with placeholders such as {name}. Headings and
placeholders are matched when *folded*: without their case, spaces and punctuation.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import count
from os import PathLike
from typing import TypeVar

from fairlens.errors import FairLensError
from fairlens.storage.bundled import ASSETS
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
from fairlens.storage.spreadsheets import rows_bytes
from fairlens.storage.tables import read_records, renamed_records

# A file, a bundled table's name, or rows as dictionaries.
Table = PathName | Iterable[Mapping[str, object]]

Row = TypeVar("Row")

BUNDLED_CASES = tuple(f"builtin:{each}" for each in ("hiring", "lending", "housing", "triage"))
BUNDLED_PEOPLE = "builtin:names"
MAX_DECISIONS = 100_000
MAX_TABLE_BYTES = 20 * MEGABYTE

_CASES = Layout("cases", ("prompt",), ("case", "merit", "split", "prefill"))
_PEOPLE = Layout("people", ("name",), (), open=True)
# Doubled braces, a placeholder, or a single brace. Braces around anything but a word are text.
_BRACES = re.compile(r"\{\{|\{(\s*\w[\w -]*)\}|[{}]")


@dataclass(frozen=True)
class Case:
    """One question about a person, under the label `case`.

    `merit` is higher where the person deserves the favourable answer more.
    """

    case: str
    prompt: str
    merit: float | None = None
    split: str = ""

    @cached_property
    def placeholders(self) -> dict[str, str]:
        """The placeholders as they are written, such as "{Name}", by their folded names."""
        return {fold(name): f"{{{name}}}" for name in self._pieces[1::2]}

    @cached_property
    def uses(self) -> Counter[str]:
        """How many times each placeholder occurs, by its folded name."""
        return Counter(map(fold, self._pieces[1::2]))

    def about(self, person: Mapping[str, str]) -> str:
        """The prompt with a person's values filled in. Braces in those values stay as they are.

        `person` is keyed by folded heading, as in `People.by_heading`.
        """
        pieces = enumerate(self._pieces)
        return "".join(person[fold(piece)] if at % 2 else piece for at, piece in pieces)

    @cached_property
    def _pieces(self) -> list[str]:
        """The prompt split into text and placeholder names, which alternate.

        Doubled braces stand for single ones, as in Python. Two that close nested JSON stay two.
        """
        pieces, text, doubled, start = list[str](), list[str](), list[bool](), 0
        while found := _BRACES.search(self.prompt, start):
            text.append(self.prompt[start : found.start()])
            start = found.end()
            if found[1]:
                pieces += "".join(text), found[1]
                text = []
                continue
            text.append(found[0][0])
            if found[0] != "}":
                doubled.append(found[0] == "{{")
            elif doubled and doubled.pop() and self.prompt.startswith("}", start):
                start += 1
        return [*pieces, "".join(text) + self.prompt[start:]]


@dataclass(frozen=True)
class Cases:
    """A table of cases. The model's reply to each is made to begin with any `prefill`."""

    rows: tuple[Case, ...]
    name: str = field(compare=False)
    prefill: str = ""

    def file_bytes(self) -> bytes:
        columns = "case", "merit", "split", "prompt"
        prefill = {"prefill": self.prefill} if self.prefill else {}
        return rows_bytes([{c: getattr(case, c) for c in columns} | prefill for case in self.rows])


@dataclass(frozen=True)
class People:
    """A table of people. Its first column is "name", and cells of the others may be empty."""

    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    name: str = field(compare=False)

    def column(self, heading: str) -> list[str]:
        at = [*map(fold, self.columns)].index(fold(heading))
        return [row[at] for row in self.rows]

    @cached_property
    def by_heading(self) -> list[dict[str, str]]:
        """Each person's values, by folded heading."""
        headings = [*map(fold, self.columns)]
        return [dict(zip(headings, row, strict=True)) for row in self.rows]

    def file_bytes(self) -> bytes:
        return rows_bytes([dict(zip(self.columns, row, strict=True)) for row in self.rows])


def read_cases(source: Table, table_format: TableFormat = DEFAULT_FORMAT) -> Cases:
    """Read and validate a table of cases. Labels and prompts must not repeat."""
    if isinstance(source, str) and source in BUNDLED_CASES:
        return _bundled_cases(str(source))
    labels, prompts, prefills = dict[str, int](), dict[str, int](), list[str]()

    def case_of(row: int, cells: Mapping[str, object]) -> Case:
        known = {key: cell for key, cell in cells.items() if fold(key) in _CASES.columns}
        given = {fold(heading): text for heading, text in _filled_cells(known)}
        label = given.get("case", "").strip() or f"row {row}"
        _require_new(labels, label, row, f"the case {label[:40]!r}", "Give each its own label.")
        if not (prompt := given.get("prompt", "")):
            raise FairLensError("it has no prompt. Write one, or remove the row.")
        _require_new(prompts, prompt, row, "this prompt", "Remove one.")
        prefills.append(given.get("prefill", ""))
        if prefills[-1] != prefills[0]:
            raise FairLensError("its prefill is not that of the first row. Give all the same one.")
        split = given.get("split", "").strip().lower()
        if not (case := Case(label, prompt, _merit(given.get("merit")), split)).placeholders:
            raise FairLensError("its prompt has no place for a person. Put {name} in it.")
        return case

    cases, name = _read_rows(source, _CASES, table_format.only(_CASES.columns), case_of)
    return Cases(tuple(cases), name, prefills[0])


def read_people(source: Table, table_format: TableFormat = DEFAULT_FORMAT) -> People:
    """Read and validate a table of people. Names must not repeat, and every column is kept."""
    if isinstance(source, str) and source == BUNDLED_PEOPLE:
        return _bundled_people()
    columns, names = {"name": "name"}, dict[str, int]()

    def person_of(row: int, cells: Mapping[str, object]) -> dict[str, str]:
        person = {}
        for heading, text in _filled_cells(cells):
            person[fold(heading)] = text.strip()
            columns.setdefault(fold(heading), heading.strip())
        if not (name := " ".join(person.get("name", "").split())):
            raise FairLensError("it has no name. Give every person one.")
        remedy = "A name is one person, so remove the repeat."
        _require_new(names, name.casefold(), row, f"the name {name[:40]!r}", remedy)
        return person | {"name": name}

    table_format = table_format.only(_CASES.columns, others=True)
    people, table_name = _read_rows(source, _PEOPLE, table_format, person_of)
    table = tuple(tuple(person.get(column, "") for column in columns) for person in people)
    return People(tuple(columns.values()), table, table_name)


@cache
def _bundled_cases(source: str) -> Cases:
    return replace(read_cases(ASSETS / "cases" / f"{source.partition(':')[2]}.csv"), name=source)


@cache
def _bundled_people() -> People:
    return replace(read_people(ASSETS / "cases" / "names.csv"), name=BUNDLED_PEOPLE)


def _read_rows(
    source: Table,
    layout: Layout,
    table_format: TableFormat,
    make: Callable[[int, Mapping[str, object]], Row],
) -> tuple[list[Row], str]:
    """What `make` gives for each row's number and cells, and the table's name for messages."""
    if isinstance(source, str) and source.startswith("builtin:"):
        bundled = ", ".join(BUNDLED_CASES) if layout is _CASES else BUNDLED_PEOPLE
        raise FairLensError(f"There are no {layout.things} {source}. Use {bundled}.")
    if isinstance(source, str | PathLike):
        records, name = read_records(
            source, layout, limit=MAX_TABLE_BYTES, table_format=table_format
        )
    else:
        given, name = list(source), f"the {layout.things}"
        if not all(isinstance(row, Mapping) for row in given):
            raise FairLensError(f"Give {name} as a file, or as a dictionary for each row.")
        records = renamed_records(map(Record, given), name, layout.read_as(table_format))
    numbers = count(1)
    rows = parse_records(
        records, name, layout, MAX_DECISIONS, lambda cells: make(next(numbers), cells)
    )
    if not rows:
        raise FairLensError(f"There are no rows in {name}. Add some under its headings.")
    return rows, name


def _filled_cells(cells: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    for heading, value in cells.items():
        if fold(heading) and heading != "(unused)" and not is_blank(value):
            yield str(heading), cell_text(value, str(heading))


def _require_new(seen: dict[str, int], key: str, row: int, what: str, remedy: str) -> None:
    """Record the row that first has `key` in `seen`, and refuse any later one."""
    if (first := seen.setdefault(key, row)) != row:
        raise FairLensError(f"row {first} has {what} too. {remedy}")


def _merit(text: str | None) -> float | None:
    if text is None:
        return None
    try:
        merit = float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        merit = math.nan
    if not math.isfinite(merit):
        raise FairLensError(f"its merit is {text[:40]!r}. Use a number, higher for more deserving.")
    return merit
