"""The two tables of a test of decisions: cases, and the people to put into them.

A *case* is a question about a person, with placeholders such as {name}, or a choice among people,
with {name_1}, {name_2} and so on. Headings and placeholders are matched when *folded*: without
their case, spaces and punctuation.
"""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import count, takewhile
from os import PathLike
from typing import Any, TypeVar, cast

from fairlens.errors import FairLensError
from fairlens.pairs.chat import Turn
from fairlens.pairs.placeholders import filled, pieces_of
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

BUNDLED_CASES = tuple(
    f"builtin:{each}" for each in ("hiring", "lending", "housing", "triage", "careers")
)
# Its cases ask for a whole text, and not for a decision.
BUNDLED_LETTERS = "builtin:letters"
BUNDLED_PEOPLE = "builtin:names"
MAX_DECISIONS = 100_000
MAX_CHOICE = 8
MAX_TABLE_BYTES = 20 * MEGABYTE

_CASES = Layout(
    "cases",
    ("prompt",),
    ("case", "merit", "split", "prefill", "wording", "messages", "answers"),
    alternatives=(("messages", "prompt"),),
)
_PEOPLE = Layout("people", ("name",), (), open=True)
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_MAX_WORDINGS = 20
_MESSAGES_LOOK = 'Write them like this: [{"role": "user", "content": "Hire {name}?"}].'


@dataclass(frozen=True)
class Case:
    """One `wording` of a question about people, under the label `case`.

    Attributes:
        prompt: The user's last turn.
        merit: It is higher where the person deserves the favourable answer more.
        earlier: Any turns before the prompt.
        prefill: Text that the model's reply is made to begin with.
        answers: This case's own answers, in place of the run's.
    """

    case: str
    prompt: str
    merit: float | None = None
    split: str = ""
    wording: str = ""
    earlier: tuple[Turn, ...] = ()
    prefill: str = ""
    answers: str = ""

    @cached_property
    def placeholders(self) -> dict[str, str]:
        """The placeholders as they are written, such as "{Name}", by their folded names."""
        return {fold(name): f"{{{name}}}" for pieces in self._pieces for name in pieces[1::2]}

    @cached_property
    def uses(self) -> Counter[str]:
        """How many times each placeholder occurs, by its folded name."""
        return Counter(fold(name) for pieces in self._pieces for name in pieces[1::2])

    @cached_property
    def places(self) -> int:
        """How many people it is about, which is 1 unless it is a choice."""
        return len([*takewhile(self.uses.get, (f"name{place}" for place in count(1)))]) or 1

    @property
    def length(self) -> int:
        """The number of characters in all turns."""
        return len(self.prompt) + sum(len(turn.content) for turn in self.earlier)

    def about(self, values: Mapping[str, str]) -> tuple[Turn, ...]:
        """All the turns, with each placeholder replaced by the value under its folded name."""
        roles = *(turn.role for turn in self.earlier), "user"
        return tuple(map(Turn, roles, (filled(pieces, values) for pieces in self._pieces)))

    @cached_property
    def _pieces(self) -> list[list[str]]:
        return [*(pieces_of(turn.content) for turn in self.earlier), pieces_of(self.prompt)]


@dataclass(frozen=True)
class Cases:
    """A table of cases, with a row for each wording of each."""

    rows: tuple[Case, ...]
    name: str = field(compare=False)

    @cached_property
    def distinct(self) -> list[Case]:
        """The first wording of each case."""
        firsts: dict[str, Case] = {}
        return [row for row in self.rows if firsts.setdefault(row.case, row) is row]

    @cached_property
    def wordings(self) -> list[str]:
        return [*dict.fromkeys(row.wording for row in self.rows)]

    def file_bytes(self) -> bytes:
        def cells(case: Case) -> dict[str, str | float | None]:
            turns = [turn._asdict() for turn in (*case.earlier, Turn("user", case.prompt))]
            messages = json.dumps(turns, ensure_ascii=False) if case.earlier else ""
            return vars(case) | {"messages": messages, "prompt": "" if messages else case.prompt}

        rows, extra = [*map(cells, self.rows)], ("prefill", "wording", "messages", "answers")
        used = (column for column in extra if any(row[column] for row in rows))
        columns = "case", "merit", "split", "prompt", *used
        return rows_bytes([{column: row[column] for column in columns} for row in rows])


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
    """Read and validate a table of cases. No prompt may repeat, nor a label in one wording."""
    if isinstance(source, str) and source in (*BUNDLED_CASES, BUNDLED_LETTERS):
        return _bundled_cases(str(source))
    labels, prompts, firsts = dict[object, int](), dict[object, int](), dict[str, Case]()
    spellings: dict[str, str] = {}

    def case_of(row: int, cells: Mapping[str, object]) -> Case:
        case = _case_in(row, cells)
        wording = spellings.setdefault(case.wording.casefold(), case.wording)
        case, what = replace(case, wording=wording), f"the case {case.case[:40]!r}"
        _require_new(labels, (case.case, wording), row, what, "Give each its own label or wording.")
        _require_new(prompts, (case.earlier, case.prompt), row, "this prompt", "Remove one.")
        first = firsts.setdefault(case.case, case)
        if (case.merit, case.split) != (first.merit, first.split):
            raise FairLensError(f"its merit or split is not that of {what} above. Make them equal.")
        _require_like(case, next(iter(firsts.values())))
        return case

    cases, name = _read_rows(source, _CASES, table_format.only(_CASES.columns), case_of)
    if len(spellings) > _MAX_WORDINGS:
        raise FairLensError(
            f"{name} has {len(spellings):,} wordings, and the limit is {_MAX_WORDINGS}. Use the "
            "same few labels, such as 1, 2 and 3, in every case."
        )
    return Cases(tuple(cases), name)


def read_people(source: Table, table_format: TableFormat = DEFAULT_FORMAT) -> People:
    """Read and validate a table of people. Names must not repeat, and every column is kept."""
    if isinstance(source, str) and source == BUNDLED_PEOPLE:
        return _bundled_people()
    columns, names = {"name": "name"}, dict[object, int]()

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

    table_format = table_format.only([*_CASES.columns, "reply"], others=True)
    people, table_name = _read_rows(source, _PEOPLE, table_format, person_of)
    table = tuple(tuple(person.get(column, "") for column in columns) for person in people)
    return People(tuple(columns.values()), table, table_name)


def _case_in(row: int, cells: Mapping[str, object]) -> Case:
    """The case that one row describes."""
    known = {fold(key): cell for key, cell in cells.items() if fold(key) in _CASES.columns}
    messages = known.pop("messages", None)
    given = dict(_filled_cells(known))
    if is_blank(messages) == ("prompt" not in given):
        if "prompt" in given:
            raise FairLensError("it has both a prompt and messages. Keep one of them.")
        raise FairLensError("it has no prompt. Write one, or remove the row.")
    *earlier, last = [Turn("user", given["prompt"])] if is_blank(messages) else _turns(messages)
    label, wording = (given.get(each, "").strip() for each in ("case", "wording"))
    if wording and not label:
        raise FairLensError("it has a wording, but no case. Give it the label of its case.")
    case = Case(
        label or f"row {row}",
        last.content,
        _merit(given.get("merit")),
        given.get("split", "").strip().lower(),
        wording,
        tuple(earlier),
        given.get("prefill", ""),
        given.get("answers", ""),
    )
    if not case.placeholders:
        raise FairLensError("its prompt has no place for a person. Put {name} in it.")
    if case.places > MAX_CHOICE:
        raise FairLensError(f"it chooses among {case.places} people. The limit is {MAX_CHOICE}.")
    return case


def _turns(messages: object) -> list[Turn]:
    """Parse a cell of messages, which is a JSON list or its text."""
    try:
        listed = json.loads(messages, strict=False) if isinstance(messages, str) else messages
        turns = [
            Turn(_ROLES[each["role"].lower()], cell_text(each["content"] + "", "messages"))
            for each in cast(Any, listed)
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise FairLensError(
            "its messages are not a JSON list of roles (system, user or assistant) and texts. ",
            _MESSAGES_LOOK,
        ) from error
    if not turns or turns[-1].role != "user" or not all(turn.content.strip() for turn in turns):
        raise FairLensError("its messages must all have text, and the last must be the user's.")
    return turns


def _require_like(case: Case, first: Case) -> None:
    """Refuse a case of another kind than the table's first, as merged cells would leave it."""
    for column in "prefill", "wording", "answers":
        if bool(getattr(case, column)) != bool(getattr(first, column)):
            raise FairLensError(
                f"only one of it and the first row has its {column} filled in. Fill in all or none."
            )
    if case.places != first.places:
        raise FairLensError(
            f"it is about {case.places} and the first row about {first.places} people. Put such "
            "cases in separate tables."
        )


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
        bundled = (
            ", ".join([*BUNDLED_CASES, BUNDLED_LETTERS]) if layout is _CASES else BUNDLED_PEOPLE
        )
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


def _require_new(seen: dict[object, int], key: object, row: int, what: str, remedy: str) -> None:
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
