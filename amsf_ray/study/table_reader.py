"""Reading of CSV, Excel and Parquet tables, and CSV output with formulas escaped."""

import csv
import io
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

from amsf_ray.core.errors import InputError, Problem
from amsf_ray.core.text import format_list, normalize_text, parse_number
from amsf_ray.study.cells import CellGrid, read_parquet_cells, read_workbook_cells, trim_row
from amsf_ray.study.files import count_line_breaks, decode_utf8, read_bytes
from amsf_ray.study.table_limits import MAX_CELLS, MAX_COLUMNS, check_table_size

MAX_FILE_BYTES = 512 * 2**20
MAX_HEADER_LINE = 50

_MAX_STORED_PADDING_CELLS = 16  # empty cells at the end of a row
_DELIMITER_SAMPLE_CHARACTERS = 2**18
_DELIMITERS = ",;\t|"
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # zip for xlsx and ods, OLE for xls
_FORMULA_PREFIX = re.compile(r"['\s]*[-=+@]")
# Unicode whitespace, and the zero-width and directional characters that pasted text contains.
_BLANK_CHARACTERS = (
    "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\u200e\u200f\u202a\u202c\ufeff"
)


class PaddedRow(Sequence[str]):
    """A row of `cells`, padded to `width` with empty cells that are not stored."""

    __slots__ = ("_cells", "_width")

    def __init__(self, cells: Sequence[str], width: int) -> None:
        self._cells, self._width = cells, width

    def __len__(self) -> int:
        return self._width

    def __iter__(self) -> Iterator[str]:
        return chain(self._cells, repeat("", self._width - len(self._cells)))

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        index = range(self._width)[index]
        return self._cells[index] if index < len(self._cells) else ""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | PaddedRow) and list(self) == list(other)


@dataclass
class Table:
    """A table of text cells, stripped of whitespace. Every row has the length of `header`."""

    header: list[str]
    header_line: int
    rows: list[Sequence[str]] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)  # 1-based spreadsheet row of each of `rows`
    problems: list[Problem] = field(default_factory=list)  # of rows omitted from `rows`


class _HeaderScore(NamedTuple):
    match_count: int  # cells that equal an expected header
    cell_count: int  # distinct non-empty cells


def format_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Return `header` and `rows` as CSV text.

    A cell such as `=1+1` is prefixed with an apostrophe, so that a spreadsheet does not evaluate
    it. `read_table` removes the apostrophe.
    """
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_escape_formula, header))
    writer.writerows(map(_escape_formula, row) for row in rows)
    return stream.getvalue()


def _escape_formula(value: object) -> object:
    if not isinstance(value, str | os.PathLike):
        return value
    text = re.sub(r"\r\n?", "\n", str(value))  # before Python 3.13, csv leaves a lone CR unquoted
    is_negative_number = text.startswith("-") and parse_number(text) is not None
    return f"'{text}" if _FORMULA_PREFIX.match(text) and not is_negative_number else text


def read_table(
    path: str | os.PathLike[str],
    *,
    expected_headers: Collection[str] = (),
    sheet: str | None = None,
) -> Table:
    """Return the CSV, Excel or Parquet table at `path`. Raise InputError if it is unreadable.

    The header is the row with the most `expected_headers`, or else the first non-empty row.
    `sheet` selects a worksheet; by default it is the one whose header matches best.
    """
    path, header_keys = Path(path), {normalize_text(name) for name in expected_headers}
    content = read_bytes(path, max_bytes=MAX_FILE_BYTES)
    if content.startswith(b"PAR1"):
        return _build_table(read_parquet_cells(content, path), header_keys, path)
    if content.startswith(_WORKBOOK_SIGNATURES):
        grid = _choose_sheet(read_workbook_cells(content, path), sheet, header_keys, path)
        return _build_table(grid, header_keys, path)
    check_table_size(path, row_count=count_line_breaks(content) - MAX_HEADER_LINE)
    remedy = 'In Excel, save it as "CSV UTF-8" or as .xlsx.'
    sample = decode_utf8(content, path, remedy=remedy)[:_DELIMITER_SAMPLE_CHARACTERS]
    delimiter = max(
        _DELIMITERS,
        key=lambda candidate: _find_header(_parse_first_rows(sample, candidate), header_keys)[0],
    )
    check_table_size(path, cell_count=content.count(delimiter.encode()))
    return _build_table(
        _parse_csv_rows(content, delimiter, path), header_keys, path, is_delimited=True
    )


def _parse_first_rows(text: str, delimiter: str) -> CellGrid:
    rows: CellGrid = []
    with suppress(csv.Error):
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        rows.extend(islice(reader, MAX_HEADER_LINE))
    return rows


def _parse_csv_rows(content: bytes, delimiter: str, path: Path) -> Iterator[list[str]]:
    # Without `strict`, an unclosed quote silently makes the rest of the file one cell.
    stream = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", newline="")
    row_count = 0
    try:
        for row in csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True):
            if len(row) > MAX_COLUMNS:
                check_table_size(path, column_count=len(row))
            yield row
            row_count += 1
    except csv.Error:
        cause = 'A quotation mark (") opens a cell and does not close at its end'
        remedy = "Close or delete it, or save the table again from a spreadsheet."
        raise InputError([Problem(cause, remedy, str(path), row_count + 1)]) from None


def _find_header(rows: CellGrid, header_keys: set[str]) -> tuple[_HeaderScore, int]:
    """Return the score and index of the first of `rows` with the most `header_keys`."""
    cell_sets = [set(map(normalize_text, _clean_row(row))) - {""} for row in rows]
    candidates = [
        (_HeaderScore(len(cells & header_keys), len(cells)), index)
        for index, cells in enumerate(cell_sets)
        if cells
    ]
    return max(
        candidates, key=lambda candidate: candidate[0].match_count, default=(_HeaderScore(0, 0), 0)
    )


def _choose_sheet(
    grids: dict[str, CellGrid], sheet: str | None, header_keys: set[str], path: Path
) -> CellGrid:
    if sheet is not None:
        matching_sheets = [name for name in grids if normalize_text(name) == normalize_text(sheet)]
        if not matching_sheets:
            remedy = f"Set `sheet` to one of {format_list(grids)}."
            raise InputError.from_cause(f"There is no sheet named `{sheet}`", remedy, path)
        return grids[matching_sheets[0]]
    scores = {
        name: _find_header(grid[:MAX_HEADER_LINE], header_keys)[0] for name, grid in grids.items()
    }
    matching_sheets = [name for name, score in scores.items() if score.match_count >= 2]
    if len(matching_sheets) > 1:
        cause = f"Several sheets could be the table: {format_list(matching_sheets)}"
        remedy = "Select one with `sheet`, or save it as a separate file."
        raise InputError.from_cause(cause, remedy, path)
    return grids[max(scores, key=scores.__getitem__)] if grids else []


def _clean_row(row: list[str]) -> list[str]:
    """Return the cells of `row` without surrounding whitespace or a formula escape."""
    cells = [cell.strip(_BLANK_CHARACTERS) for cell in row]
    return [cell[1:] if cell[:1] == "'" and _FORMULA_PREFIX.match(cell) else cell for cell in cells]


def _build_table(
    grid: Iterable[list[str]], header_keys: set[str], path: Path, *, is_delimited: bool = False
) -> Table:
    remaining_rows = iter(grid)
    first_rows = list(islice(remaining_rows, MAX_HEADER_LINE))
    score, header_index = _find_header(first_rows, header_keys)
    if not score.cell_count:
        raise InputError.from_cause("The table is empty", "Add a header row and data rows.", path)
    table = Table(trim_row(_clean_row(first_rows[header_index])), header_index + 1)
    # A worksheet has no ragged rows: a cell past the header is in a column with no name.
    max_width = len(first_rows[header_index]) if is_delimited else None
    width, rows = len(table.header), []
    for line, raw_row in enumerate(
        chain(first_rows[header_index + 1 :], remaining_rows), header_index + 2
    ):
        row = trim_row(_clean_row(trim_row(raw_row)))
        # Concatenated files repeat their header.
        if not row or (header_keys and row == table.header):
            continue
        if max_width is not None and len(row) > max_width:
            cause = f"The row has {len(raw_row)} cells, but the header has {max_width}"
            remedy = "Put quotation marks around a cell that contains the delimiter."
            table.problems.append(Problem(cause, remedy, str(path), line))
            continue
        rows.append(row)
        table.lines.append(line)
        width = max(width, len(row))
        if len(rows) * width > MAX_CELLS:
            break
    check_table_size(path, row_count=len(rows), column_count=width)
    table.header += [""] * (width - len(table.header))
    table.rows = [_pad_row(row, width) for row in rows]
    return table


def _pad_row(row: list[str], width: int) -> Sequence[str]:
    if width - len(row) > _MAX_STORED_PADDING_CELLS:
        return PaddedRow(row, width)
    row += [""] * (width - len(row))
    return row
