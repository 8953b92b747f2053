"""Reading tables as people save them: delimited text, JSON and Excel workbooks."""

import csv
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from fairlens.errors import FairLensError, first_line
from fairlens.storage.files import MEGABYTE, NAME_THE_ENCODING, PathName, decode_text, read_bytes
from fairlens.storage.records import DEFAULT_FORMAT, Layout, Record, TableFormat, fold, is_blank
from fairlens.storage.spreadsheets import unguard

# A comma comes last, as it is the likeliest to stand inside a cell.
_DELIMITERS = "\t;|,"
# How many rows from the top a header is looked for.
_HEADER_WITHIN = 50
# A workbook is a zip archive, which may unpack to this many times the limit on a file's size.
_UNPACKED_PER_BYTE = 5
_WHITESPACE = re.compile(r"\s*")


def read_records(
    path: PathName, layout: Layout, *, limit: int, table_format: TableFormat = DEFAULT_FORMAT
) -> tuple[Iterator[Record], str]:
    """A table's rows and the file's name. `reading` has the user's headings and encoding."""
    name, layout = Path(path).name, layout.read_as(table_format)
    data = read_bytes(path, limit=limit)
    text = partial(
        decode_text, data, name=name, encoding=table_format.encoding, remedy=NAME_THE_ENCODING
    )
    match Path(path).suffix.lower():
        case ".xlsx":
            records = _workbook_records(data, name, layout, limit * _UNPACKED_PER_BYTE)
        case ".json" | ".jsonl" | ".ndjson":
            records = renamed_records(_json_records(text(), name, layout), name, layout)
        case ".csv" | ".tsv" | ".tab" | ".txt" | "":
            records = _delimited_records(text(), name, layout)
        case suffix:
            raise FairLensError(
                f"FairLens does not read {suffix} files. Save {name} as CSV, TSV, JSON, "
                "JSON Lines or xlsx."
            )
    return records, name


def renamed_records(records: Iterable[Record], name: str, layout: Layout) -> Iterator[Record]:
    """Rename the cells of rows that each bring their own headings, as JSON objects do."""
    for row, (cells, place) in enumerate(records):
        if not row and layout.is_header(cells):
            layout.require_named(name, cells)
        yield Record(dict(zip(layout.renamed(cells), cells.values(), strict=True)), place)


def _table_records(
    rows: Iterable[tuple[str, Sequence[object]]],
    header: Sequence[object],
    name: str,
    layout: Layout,
) -> Iterator[Record]:
    """The rows below a header, each given with its place in the file."""
    layout.require_named(name, header)
    layout.require_distinct(name, headings := layout.renamed(header))
    folded = [fold(heading) for heading in header if not is_blank(heading)]
    width = max(index for index, heading in enumerate(headings) if heading) + 1
    if layout.headless:
        width = len(header)
        yield Record(dict(zip(headings, header, strict=True)), "the first row")
    for place, cells in rows:
        if not all(map(is_blank, cells[width:])):
            raise FairLensError(
                f"{name} has more cells than headings on {place}. Give every column a heading, "
                "and put double quotes around a cell that holds the separator."
            )
        # Files that were joined end to end repeat their header.
        if layout.headless or [fold(cell) for cell in cells if not is_blank(cell)] != folded:
            yield Record(dict(zip(headings, cells, strict=False)), place)


def _delimited_records(text: str, name: str, layout: Layout) -> Iterator[Record]:
    lines = io.StringIO(text, newline="").readlines()
    candidates = [
        (number, delimiter, next(csv.reader([line[:5000]], delimiter=delimiter)))
        for number, line in enumerate(lines[:_HEADER_WITHIN], start=1)
        for delimiter in _DELIMITERS
        if line.strip()
    ]
    if not candidates:
        return iter(())
    for number, delimiter, header in candidates:
        if layout.is_header(header):
            rows = _delimited_rows(lines[number:], delimiter, number, name)
            return _table_records(rows, header, name, layout)
    splits = Counter(delimiter for _, delimiter, cells in candidates if len(cells) > 1)
    likeliest = max(_DELIMITERS, key=splits.__getitem__)
    raise layout.missing(name, (cells for _, each, cells in candidates if each == likeliest))


def _delimited_rows(
    lines: Sequence[str], delimiter: str, lines_before: int, name: str
) -> Iterator[tuple[str, Sequence[object]]]:
    # A file's size is limited already, and a long cell is for its own reader to refuse, by row.
    csv.field_size_limit(max(csv.field_size_limit(), sum(map(len, lines))))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    place = f"line {lines_before + 1}"
    try:
        for cells in reader:
            yield place, [unguard(cell) for cell in cells]
            place = f"line {lines_before + reader.line_num + 1}"
    except csv.Error as error:
        raise FairLensError(
            f"{name} cannot be read from {place} on ({error}). Close every double quote, and "
            'write a quote inside a quoted cell twice: "She said ""no""".'
        ) from error


def _workbook_records(
    data: bytes, name: str, layout: Layout, unpacked_limit: int
) -> Iterator[Record]:
    import openpyxl

    try:
        parts = zipfile.ZipFile(io.BytesIO(data)).infolist()
        if sum(part.file_size for part in parts) > unpacked_limit:
            raise FairLensError(
                f"{name} unpacks to more than the limit of {unpacked_limit // MEGABYTE} MB. "
                f"Save the {layout.things} alone, as CSV."
            )
        sheets: dict[str, list[Sequence[object]]] = {}
        cells_left = unpacked_limit // 2
        workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        for sheet in workbook.worksheets:
            # Some programs record a wrong size, which would cut rows off.
            sheet.reset_dimensions()
            sheets[sheet.title] = []
            for cells in sheet.iter_rows(values_only=True):
                # One cell far from the corner brings every empty one before it.
                if (cells_left := cells_left - len(cells) - 1) < 0:
                    raise FairLensError(
                        f"{name} spans more than the limit of {unpacked_limit // 2:,} cells. Save "
                        f"the {layout.things} alone, as CSV."
                    )
                sheets[sheet.title].append(cells)
    except FairLensError:
        raise
    except Exception as error:  # The archive, its compression and its XML all fail differently.
        raise FairLensError(
            f"{name} is not a readable Excel workbook ({first_line(error)}). Save it again as "
            "xlsx without a password, or as CSV."
        ) from error

    header_rows = {
        title: number
        for title, rows in sheets.items()
        for number, cells in reversed(list(enumerate(rows[:_HEADER_WITHIN], start=1)))
        if layout.is_header(cells)
    }
    if not header_rows:
        filled = (row for rows in sheets.values() for row in rows if any(row))
        raise layout.missing(name, islice(filled, _HEADER_WITHIN))
    if len(header_rows) > 1:
        raise FairLensError(
            f"{name} has {layout.things} on several sheets: {', '.join(header_rows)}. Put the "
            "ones to use on a single sheet."
        )
    [(title, number)] = header_rows.items()
    header, *below = sheets[title][number - 1 :]
    rows = ((f"sheet row {row}", cells) for row, cells in enumerate(below, start=number + 1))
    return _table_records(rows, header, name, layout)


def _json_records(text: str, name: str, layout: Layout) -> Iterator[Record]:
    """The rows in a list of objects, an object that holds such a list, or one object a line."""
    for value in _json_values(text, name):
        if isinstance(value, dict) and not layout.is_header(value):
            lists = [
                inner
                for inner in value.values()
                if isinstance(inner, list) and inner and isinstance(inner[0], dict)
            ]
            value = lists[0] if len(lists) == 1 else value
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, dict):
                raise FairLensError(
                    f"{name} holds {json.dumps(item)[:60]} where a row should be. Write each "
                    f"as {json.dumps(dict.fromkeys(layout.required, '…'), ensure_ascii=False)}."
                )
            yield Record(item)


def _json_values(text: str, name: str) -> Iterator[object]:
    decoder = json.JSONDecoder()
    position = 0
    while (gap := _WHITESPACE.match(text, position)) and gap.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            raise FairLensError(f"{name} is not valid JSON ({error}). Correct it.") from error
        yield value
