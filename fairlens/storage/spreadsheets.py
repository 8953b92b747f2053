"""Writing tables that a spreadsheet opens without running any cell as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence

Cell = str | int | float | None
SpreadsheetRow = Mapping[str, Cell]

# Text that already starts with apostrophes gets one more, so that `unguard` is an exact inverse.
_FORMULA = re.compile(r"'*\s*[=+\-@]")


def unguard(text: str) -> str:
    """Undo the apostrophe that `delimited_bytes` puts before a cell that looks like a formula."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def delimited_bytes(rows: Iterable[Sequence[Cell]], delimiter: str = ",") -> bytes:
    """The rows as CSV, or with another delimiter."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_guard(cell) for cell in row] for row in rows)
    # Without the byte-order mark Excel reads UTF-8 as the local code page.
    return text.getvalue().encode("utf-8-sig")


def rows_bytes(rows: Sequence[SpreadsheetRow]) -> bytes:
    """The rows as CSV, with the first row's keys as its header."""
    return delimited_bytes([list(rows[0]), *(list(row.values()) for row in rows)])


def workbook_bytes(rows: Iterable[Sequence[Cell]]) -> bytes:
    """The rows as an Excel workbook, in which all text is marked as text."""
    import openpyxl

    workbook = openpyxl.Workbook()
    sheet = workbook.worksheets[0]
    for row in rows:
        sheet.append(list(row))
    for cells in sheet.iter_rows():
        for cell in cells:
            if isinstance(cell.value, str):
                cell.data_type = "s"
    data = io.BytesIO()
    workbook.save(data)
    return data.getvalue()


def _guard(cell: Cell) -> Cell:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
