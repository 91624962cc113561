"""Find the table in a text file or a spreadsheet."""

import csv
import io
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer
import pandas as pd

from ...errors import DataError
from ..names import listed, matching_headers
from ..runs import Data
from .cells import Numbering, is_number, label
from .times import TIME_START

MAX_BYTES = 200_000_000
_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SEPARATORS = ("\t", ";", ",", "|", " ")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what editors and spreadsheets write, the strictest first
_COMMENT = re.compile(r"\s*(//|%|#(?!N/A|[A-Z/0]+[!?]|#+$))")  # but not a spreadsheet's #DIV/0! or ####
_HEADER_SEARCH = 200  # rows


class _Row(NamedTuple):
    number: int
    cells: list[Any]

    @property
    def filled(self) -> list[str]:
        return [text for cell in self.cells if (text := str(cell).strip())]

    @property
    def has_numbers(self) -> bool:
        return any(map(is_number, self.cells))

    @property
    def marked(self) -> bool:
        return _COMMENT.match(str(self.cells[0])) is not None

    def has_time(self, column: int) -> bool:
        return column < len(self.cells) and TIME_START.match(str(self.cells[column])) is not None


@dataclass
class _Header:
    row: _Row
    time_column: int
    marked: bool
    rows_below: int = 0

    @property
    def heads_table(self) -> bool:
        """A setting such as "Time, 12:30" needs more than one row below it to pass for a header."""
        return self.rows_below > any(map(self.row.has_time, range(len(self.row.cells))))

    @property
    def merit(self) -> tuple[int, ...]:
        return self.heads_table, not self.marked, len(self.row.filled)


def read_table(
    path: str | os.PathLike[str],
    *,
    time: str,
    sheet: str | int | None = None,
    encoding: str | None = None,
    **options: Any,
) -> Data:
    """Data from a CSV, TSV or Excel file.

    The table starts at the row that holds the header `time`, so titles and comments above it do no harm.
    The encoding, the separator and the decimal mark are read from the file.

    Args:
        path: The file.
        time: The header of the column of times.
        sheet: The name or position of a worksheet, if several hold such a table.
        encoding: The encoding of text that is not UTF-8, UTF-16 or Western European, such as "cp1251".
        **options: As for `Data.from_frame`: `states`, `inputs`, `run`, `doses` and the rest.
    """
    if not isinstance(time, str) or not time.strip():
        raise DataError(f'time must be the header of the column of times, as in time="Year", not {time!r}.')
    path = Path(path).expanduser()
    if (size := path.stat().st_size) > MAX_BYTES:
        raise DataError(
            f"{path.name} has {size / 1e6:,.0f} MB, and the limit is {MAX_BYTES / 1e6:.0f} MB. "
            "Keep fewer rows, or load it with pandas and use Data.from_frame."
        )
    is_sheet = path.suffix.lower() in _SPREADSHEETS
    frame = _read_spreadsheet(path, time, sheet) if is_sheet else _read_text(path, time, encoding)
    return Data.from_frame(frame, time=time, **options)


def _decode(path: Path, encoding: str | None) -> str:
    # The library's own ranking takes a table of numbers with one Greek letter for cp1252, so the order decides.
    matches = charset_normalizer.from_bytes(
        path.read_bytes(), cp_isolation=[encoding] if encoding else _ENCODINGS, threshold=float("inf")
    )
    if not matches:
        raise DataError(
            f"{path.name} is not text in {listed([encoding] if encoding else _ENCODINGS)}. Save it as CSV UTF-8, "
            'or pass its encoding, such as encoding="shift_jis".'
        )
    return str(min(matches, key=lambda match: match.encoding != _ENCODINGS[0]))


def _read_text(path: Path, time: str, encoding: str | None) -> pd.DataFrame:
    text = _decode(path, encoding)
    try:
        tops = {mark: list(itertools.islice(_split(text, mark), _HEADER_SEARCH)) for mark in _SEPARATORS}
        found = {mark: headers for mark, top in tops.items() if (headers := _find_headers(top, time))}
        if not found:
            raise _no_header(path, time, [tops[mark] for mark in _SEPARATORS[:-1]])
        separator = max(found, key=lambda mark: (found[mark][0].heads_table, mark != " ", found[mark][0].merit))
        rows = list(_split(text, separator))
    except csv.Error as error:
        raise DataError(f"{path.name} is not a readable table: {error}. Look for an unclosed quote.") from None
    if '"' in text:
        _check_quotes(rows, separator, len(found[separator][0].row.filled))
    frame = _frame(found[separator], rows, "line")
    # The other separators are what spreadsheets write where the comma is the decimal mark, so 1.234 is in doubt.
    frame.attrs["usual_decimal"] = "." if separator in ", " else None
    return frame


def _split(text: str, separator: str) -> Iterator[_Row]:
    """The rows that hold anything, each numbered by the line on which it starts."""
    lines = io.StringIO(text, newline=None)
    spaced = (line.strip().replace("\t", " ") + "\n" for line in lines)
    reader, start = csv.reader(spaced if separator == " " else lines, delimiter=separator, skipinitialspace=True), 1
    for cells in reader:
        if "".join(cells).strip():
            yield _Row(start, cells)
        start = reader.line_num + 1


def _check_quotes(rows: list[_Row], separator: str, width: int) -> None:
    """A stray quote makes one cell of all up to the next quote: a whole row's worth of cells, and a time."""
    for row in rows:
        inside = (cell.replace("\n", separator).split(separator) for cell in row.cells if "\n" in cell)
        if any(len(cells) > width and any(map(TIME_START.match, cells)) for cells in inside):
            raise DataError(
                f'A quote (") in line {row.number} runs on over the rows below it. '
                "Remove it or close it; in place of ditto marks, repeat the value."
            )


def _read_spreadsheet(path: Path, time: str, sheet: str | int | None) -> pd.DataFrame:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            names = [name for i, name in enumerate(book.sheet_names) if sheet in (None, i, name)]
            if not names:
                raise DataError(f"{path.name} has no sheet {sheet!r}. Its sheets are: {listed(book.sheet_names)}.")
            grids = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in names
            }
    except CalamineError as error:
        raise DataError(f"{path.name} is not a readable spreadsheet: {error}. Save it again.") from None
    sheets = {name: [row for row in map(_Row, itertools.count(1), grid) if row.filled] for name, grid in grids.items()}
    found = {name: headers for name, rows in sheets.items() if (headers := _find_headers(rows[:_HEADER_SEARCH], time))}
    if not found:
        raise _no_header(path, time, list(sheets.values()))
    names = [name for name, headers in found.items() if headers[0].heads_table] or list(found)
    if len(names) > 1:
        raise DataError(f"The sheets {listed(names)} each have a column {time!r}. Choose one with sheet=.")
    frame = _frame(found[names[0]], sheets[names[0]], "row")
    frame.attrs["usual_decimal"] = None
    return frame


def _find_headers(rows: list[_Row], time: str) -> list[_Header]:
    """The rows that name the time column, the likeliest first. A title or a comment may mention it too."""
    headers: list[_Header] = []
    for row, below in zip(rows, [*rows[1:], *rows[-1:]], strict=True):
        if headers and row.has_time(headers[-1].time_column) and len(row.cells) > 1:
            headers[-1].rows_below += 1
            continue
        names = [label(cell) for cell in row.cells]
        if marked := row.marked and time != names[0]:  # as numpy.savetxt writes a header
            first = names[0].lstrip("#%/ ")
            names = names[1:] if not first and len(names) > len(below.cells) else [first, *names[1:]]
        # Below a header, a marked row is a comment, unless it is that header again.
        comment = marked and any(names != each.row.cells for each in headers if each.heads_table or not each.marked)
        if len(row.filled) > 1 and not comment and (columns := matching_headers(time, names)):
            headers.append(_Header(_Row(row.number, names), columns[0], marked))
    return sorted(headers, key=lambda header: header.merit, reverse=True)


def _no_header(path: Path, time: str, readings: list[list[_Row]]) -> DataError:
    rows = [row for reading in readings for row in reading[:20]]
    if not rows:
        return DataError(f"{path.name} is empty. It needs a row of headers and rows of values.")
    widest = max(rows, key=lambda row: (not row.has_numbers and len(row.filled) > 1, len(row.filled)))
    return DataError(
        f"{path.name} has no header row with a column {time!r} and at least one other. The likeliest header is "
        f"row {widest.number}: {listed(text[:40] for text in widest.filled)}. Pass one of these as time=, or add "
        "a row that names the columns."
    )


def _frame(headers: list[_Header], rows: list[_Row], unit: str) -> pd.DataFrame:
    if len(starts := sorted(each.row.number for each in headers if each.heads_table)) > 1:
        raise DataError(
            f"One table starts in {unit} {starts[0]} and another in {unit} {starts[1]}. Keep one, or join them "
            "under one header, with a column that tells the runs apart."
        )
    header = headers[0].row
    body, width = _body([row for row in rows if row.number > header.number], headers[0], unit), len(header.cells)
    named = max(i for i, cell in enumerate(header.cells, 1) if cell)
    for row in body:
        if len(row.cells) < named or (len(row.cells) > width and "".join(row.cells[width:]).strip()):
            raise DataError(
                f"{unit.capitalize()} {row.number} has {len(row.cells)} cells, but the header in {unit} "
                f"{header.number} has {named}. Give every row one cell for each column, empty if need be, "
                "and put quotes around a cell that holds the separator."
            )
    padded = [(row.cells + [""] * width)[:width] for row in body]
    index = pd.Index([row.number for row in body], name=Numbering(unit))
    return pd.DataFrame(padded, index, header.cells, dtype=object)


def _body(rows: list[_Row], header: _Header, unit: str) -> list[_Row]:
    """The rows of values, without comments, a row of units at the top, or footnotes."""
    column = header.time_column
    labels = {label(row.cells[0]) for row in rows if not row.marked and row.has_time(column)} if column else set()
    numbered = not column or (bool(labels) and all(map(is_number, labels)))
    rows = [row for row in rows if not row.marked or (not numbered and row.has_time(column))]
    # Among labels a mark may belong to one, as in #1 or %O2. Or it may comment a row out.
    for row in rows if labels else ():
        if row.marked and (not re.match(r"#\d|% ?\w", row.cells[0]) or row.cells[0].strip("#% ") in labels):
            raise DataError(
                f"{unit.capitalize()} {row.number} starts with {row.cells[0]!r}, which could be a comment or a "
                "label. Delete the row, or the mark in front of it."
            )
    holds_values = (row.has_time(column) or row.has_numbers for row in reversed(rows))
    rows = rows[: len(rows) - next((i for i, holds in enumerate(holds_values) if holds), len(rows))]
    return rows[1:] if rows and not (rows[0].has_time(column) or rows[0].has_numbers) else rows
