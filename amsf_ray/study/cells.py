"""Conversion of Excel and Parquet cells to the text that a spreadsheet displays."""

import datetime
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from amsf_ray.core.errors import InputError
from amsf_ray.study.table_limits import (
    MAX_CELLS,
    check_parquet_size,
    check_table_size,
    check_workbook_size,
    get_batch_size,
)

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

CellGrid = list[list[str]]

_PADDED_FORMAT = re.compile(r'((?:"[^"]*"|\\.)*)(0+)')  # such as 000 and "GC-"0000


def trim_row(row: list[str]) -> list[str]:
    """Return `row` without its trailing empty cells; `row` is not modified."""
    if row and row[-1]:
        return row
    width = len(row) if any(row) else 0
    while width and not row[width - 1]:
        width -= 1
    return row[:width]


def format_cell(value: object) -> str:
    """Return the cell `value` as text. A missing value is "", and 7.0 is "7"."""
    if isinstance(value, str):
        return value
    if value is None or value != value:  # NaN is pandas' empty cell
        return ""
    if isinstance(value, float | Decimal) and abs(float(value)) >= 1e15:
        return f"{value:.14E}"  # scientific notation shows that the last digits are lost
    if isinstance(value, float | Decimal) and value == int(value):
        return str(int(value))
    if isinstance(value, float):
        return f"{value:.15g}"  # Excel's precision
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value)


def read_parquet_cells(content: bytes, path: Path) -> Iterator[list[str]]:
    """Yield the column names of the Parquet file `content`, read from `path`, then each row."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        check_parquet_size(content, path)
        file = pq.ParquetFile(pa.BufferReader(content))
        yield file.schema_arrow.names
        for batch in file.iter_batches(get_batch_size(file)):
            columns = [map(format_cell, column.to_pylist()) for column in batch.columns]
            yield from map(list, zip(*columns, strict=True))
    except (pa.ArrowException, OSError, ValueError, OverflowError):
        cause = "The Parquet file is damaged"
        raise InputError.from_cause(cause, "Export it again.", path) from None


def read_workbook_cells(content: bytes, path: Path) -> dict[str, CellGrid]:
    """Return the cells of the workbook `content`, read from `path`, by worksheet name.

    Each grid starts at cell A1. A cell merged over several rows is repeated on each of them.
    """
    # calamine reads xlsx too: 100,000 rows of five columns take 1.7 s, against 8.4 s with openpyxl,
    # whose streaming mode also omits merged ranges.
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum

    grids = {}
    cell_count = 0
    is_zip = content.startswith(b"PK")
    is_ods = b"opendocument" in content[:100]  # its first member is its media type, uncompressed
    try:
        has_padded_formats = False
        if is_zip:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                check_workbook_size(archive, path)
                has_padded_formats = _has_padded_formats(archive)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        for metadata in workbook.sheets_metadata:
            if metadata.typ != SheetTypeEnum.WorkSheet:
                continue
            sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=not is_ods)
            last_row, last_column = sheet.end or (-1, -1)
            cell_count += (last_row + 1) * (last_column + 1)
            check_table_size(path, row_count=last_row + 1, cell_count=cell_count)
            grid = _read_sheet_cells(sheet)
            if has_padded_formats:
                _apply_padded_formats(grid, content, metadata.name)
            merged_ranges = [] if is_ods else sheet.merged_cell_ranges or []
            check_table_size(path, cell_count=sum(end[0] - top for (top, _), end in merged_ranges))
            for (top, left), (bottom, _) in merged_ranges:
                for row in grid[top + 1 : bottom + 1]:
                    row[left : left + 1] = grid[top][left : left + 1]
            grids[metadata.name] = list(map(trim_row, grid))
    except PasswordError:
        cause = "The workbook is protected by a password"
        raise InputError.from_cause(cause, "Save a copy with no password.", path) from None
    except (CalamineError, zipfile.BadZipFile, KeyError, OSError, ValueError, zlib.error):
        # calamine has its own cell limit, and no separate exception type for it.
        cause = f"The workbook is damaged, or has more than {MAX_CELLS:,} cells"
        remedy = "Delete any stray cells outside the table, and save a copy as .xlsx."
        raise InputError.from_cause(cause, remedy, path) from None
    return grids


def _read_sheet_cells(sheet: "CalamineSheet") -> CellGrid:
    """Return the cells of `sheet`, with error values such as #N/A as text."""
    from python_calamine import CellError

    return [
        [cell.value if isinstance(cell, CellError) else format_cell(cell) for cell in row]
        for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
    ]


def _has_padded_formats(archive: zipfile.ZipFile) -> bool:
    """Return whether the xlsx `archive` may define a number format such as 000."""
    styles = archive.read("xl/styles.xml") if "xl/styles.xml" in archive.namelist() else b""
    return re.search(rb'formatCode="[^"#.]+0"', styles) is not None


def _apply_padded_formats(grid: CellGrid, content: bytes, sheet_name: str) -> None:
    """Apply zero-padding number formats to `grid` in place: 7 formatted as 000 is the id 007.

    calamine does not expose number formats, so openpyxl reads them from the workbook `content`.
    """
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # about features that are lost only on saving
        workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheet = workbook[sheet_name]
        sheet.reset_dimensions()  # some programs record incorrect dimensions
        for cell in chain.from_iterable(sheet.iter_rows()):
            if cell.data_type != "n" or cell.value is None:
                continue
            digits = format_cell(cell.value)
            if digits.isdigit() and (match := _PADDED_FORMAT.fullmatch(cell.number_format)):
                prefix = re.sub(r'["\\]', "", match[1])
                grid[cell.row - 1][cell.column - 1] = prefix + digits.zfill(len(match[2]))
