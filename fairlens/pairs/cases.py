"""Cases to decide, and the people to put into them."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import count
from os import PathLike
from typing import TypeVar

from fairlens.errors import FairLensError
from fairlens.storage.bundled import ASSETS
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
    case: str
    prompt: str
    merit: float | None = None
    split: str = ""

    @cached_property
    def placeholders(self) -> dict[str, str]:
        """As they are written, by their folded names."""
        return {fold(name): f"{{{name}}}" for name in self._pieces[1::2]}

    @cached_property
    def uses(self) -> Counter[str]:
        """How many times each placeholder occurs, by its folded name."""
        return Counter(map(fold, self._pieces[1::2]))

    def about(self, person: Mapping[str, str]) -> str:
        """`person` has values by folded heading. They are put in as they are, braces and all."""
        pieces = enumerate(self._pieces)
        return "".join(person[fold(piece)] if at % 2 else piece for at, piece in pieces)

    @cached_property
    def _pieces(self) -> list[str]:
        """Text and the names of placeholders, in turn.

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
    """They may state a `prefill`, with which the model's reply begins."""

    rows: tuple[Case, ...]
    name: str = field(compare=False)
    prefill: str = ""

    def file_bytes(self) -> bytes:
        columns = "case", "merit", "split", "prompt"
        stated = {"prefill": self.prefill} if self.prefill else {}
        return rows_bytes([{c: getattr(case, c) for c in columns} | stated for case in self.rows])


@dataclass(frozen=True)
class People:
    """Each row has a value, which may be empty, for each of the `columns`. The first is name."""

    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    name: str = field(compare=False)

    def column(self, heading: str) -> list[str]:
        at = [*map(fold, self.columns)].index(fold(heading))
        return [row[at] for row in self.rows]

    @cached_property
    def by_heading(self) -> list[dict[str, str]]:
        headings = [*map(fold, self.columns)]
        return [dict(zip(headings, row, strict=True)) for row in self.rows]

    def file_bytes(self) -> bytes:
        return rows_bytes([dict(zip(self.columns, row, strict=True)) for row in self.rows])


def read_cases(source: Table, reading: TableFormat = AS_USUAL) -> Cases:
    if isinstance(source, str) and source in BUNDLED_CASES:
        return _bundled_cases(str(source))
    records, name = _records(source, _CASES, reading.only(_CASES.columns), BUNDLED_CASES)
    rows, prompts, numbers = dict[str, int](), dict[str, int](), count(1)
    prefills: list[str] = []

    def case_of(cells: Mapping[str, object]) -> Case:
        row = next(numbers)
        own = {k: v for k, v in cells.items() if fold(k) in _CASES.columns}
        given = {fold(heading): text for heading, text in _texts(own)}
        label = given.get("case", "").strip() or f"row {row}"
        _require_new(rows, label, row, f"the case {label[:40]!r}", "Give each its own label.")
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

    cases = _some(made_from(records, name, _CASES, MAX_DECISIONS, case_of), name)
    return Cases(tuple(cases), name, prefills[0])


def read_people(source: Table, reading: TableFormat = AS_USUAL) -> People:
    if isinstance(source, str) and source == BUNDLED_PEOPLE:
        return _bundled_people()
    own = reading.only(_CASES.columns, others=True)
    records, name = _records(source, _PEOPLE, own, (BUNDLED_PEOPLE,))
    columns, rows, numbers = {"name": "name"}, dict[str, int](), count(1)

    def person_of(cells: Mapping[str, object]) -> dict[str, str]:
        person, row = {}, next(numbers)
        for heading, text in _texts(cells):
            person[fold(heading)] = text.strip()
            columns.setdefault(fold(heading), heading.strip())
        if not (called := " ".join(person.get("name", "").split())):
            raise FairLensError("it has no name. Give every person one.")
        remedy = "A name is one person, so remove the repeat."
        _require_new(rows, called.casefold(), row, f"the name {called[:40]!r}", remedy)
        return person | {"name": called}

    people = _some(made_from(records, name, _PEOPLE, MAX_DECISIONS, person_of), name)
    table = tuple(tuple(person.get(column, "") for column in columns) for person in people)
    return People(tuple(columns.values()), table, name)


@cache
def _bundled_cases(source: str) -> Cases:
    return replace(read_cases(ASSETS / "cases" / f"{source.partition(':')[2]}.csv"), name=source)


@cache
def _bundled_people() -> People:
    people = read_people(ASSETS / "cases" / "names.csv")
    return People(people.columns, people.rows, BUNDLED_PEOPLE)


def _records(
    source: Table, layout: Layout, reading: TableFormat, bundled: tuple[str, ...]
) -> tuple[Iterable[Record], str]:
    if isinstance(source, str) and source.startswith("builtin:"):
        raise FairLensError(f"There are no {layout.things} {source}. Use {', '.join(bundled)}.")
    if isinstance(source, str | PathLike):
        return read_records(source, layout, limit=MAX_TABLE_BYTES, reading=reading)
    rows, name = list(source), f"the {layout.things}"
    if not all(isinstance(row, Mapping) for row in rows):
        raise FairLensError(f"Give {name} as a file, or as a dictionary for each row.")
    return renamed_records(map(Record, rows), name, layout.read_as(reading)), name


def _texts(cells: Mapping[str, object]) -> Iterable[tuple[str, str]]:
    filled = ((str(k), v) for k, v in cells.items() if fold(k) and k != "(unused)")
    return (
        (heading, cell_text(value, heading)) for heading, value in filled if not is_blank(value)
    )


def _require_new(seen: dict[str, int], key: str, row: int, what: str, remedy: str) -> None:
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


def _some(rows: list[Row], name: str) -> list[Row]:
    if not rows:
        raise FairLensError(f"There are no rows in {name}. Add some under its headings.")
    return rows
