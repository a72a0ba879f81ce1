"""Size limits of tables, checked before a reader allocates memory for the cells."""

import re
import zipfile
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from amsf_ray.core.errors import LimitError

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

MAX_ROWS = 2_000_000
MAX_COLUMNS = 100_000
MAX_CELLS = 40_000_000
MAX_UNPACKED_BYTES = 2**30
MAX_SPARSE_CELLS = 8_000_000  # of a worksheet that is over 90% empty; calamine takes 32 B per cell
_BATCH_CELLS = 2**18

# A cell that is not self-closing: its attributes, column, row, and a leading integer value.
_XLSX_CELL = re.compile(
    rb'<(?:\w+:)?c(?=\s)((?>[^<>]*?\sr="([A-Z]{1,3})(\d{1,9})")[^<>]*+)(?<!/)>'
    rb"(?:<(?:\w+:)?v>(\d{1,9}))?"
)
_XLSX_STRING_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>")


def check_table_size(
    path: Path,
    *,
    row_count: int = 0,
    column_count: int = 0,
    cell_count: int = 0,
    unpacked_bytes: int = 0,
) -> None:
    """Raise LimitError, naming the limit, if a size of the table at `path` exceeds it."""
    for size, limit, unit in (
        (row_count, MAX_ROWS, "rows"),
        (column_count, MAX_COLUMNS, "columns"),
        (max(cell_count, row_count * column_count), MAX_CELLS, "cells, counting empty ones"),
        (unpacked_bytes, MAX_UNPACKED_BYTES, "bytes once unpacked"),
    ):
        if size > limit:
            remedy = "List fewer images, or delete unused columns and stray cells."
            raise LimitError.from_cause(f"The table has more than {limit:,} {unit}", remedy, path)


def _list_worksheets(archive: zipfile.ZipFile) -> list[str]:
    """Return the member names of the worksheets in an xlsx `archive`."""
    return [name for name in archive.namelist() if re.match(r"xl/worksheets/.*xml$", name)]


def check_workbook_size(archive: zipfile.ZipFile, path: Path) -> None:
    """Raise LimitError if the workbook `archive`, read from `path`, would expand past a limit.

    calamine allocates a worksheet's whole bounding box and copies each use of a shared string.
    """
    check_table_size(path, unpacked_bytes=sum(entry.file_size for entry in archive.infolist()))
    has_strings = "xl/sharedStrings.xml" in archive.namelist()
    strings_xml = archive.read("xl/sharedStrings.xml") if has_strings else b""
    string_sizes = list(map(len, _XLSX_STRING_END.split(strings_xml)))
    text_bytes = 0
    for name in _list_worksheets(archive):
        filled_count, row_count, columns = 0, 0, {b"A"}
        for match in _XLSX_CELL.finditer(archive.read(name)):
            attributes, column, row, value = match.groups()
            filled_count += 1
            row_count = max(row_count, int(row))
            columns.add(column)
            if value and b't="s"' in attributes and int(value) < len(string_sizes):
                text_bytes += string_sizes[int(value)]
        last_column = max(columns, key=lambda letters: (len(letters), letters))
        column_count = sum(
            (letter - ord("A") + 1) * 26**power for power, letter in enumerate(last_column[::-1])
        )
        if row_count * column_count > max(MAX_SPARSE_CELLS, 10 * filled_count):
            cause = (
                f"A worksheet extends to column {last_column.decode()} and row {row_count:,}, "
                f"past the limit of {MAX_SPARSE_CELLS:,} cells for one that is over 90% empty"
            )
            raise LimitError.from_cause(cause, "Delete the stray cells outside the table.", path)
        check_table_size(
            path, row_count=row_count, column_count=column_count, unpacked_bytes=text_bytes
        )


def get_batch_size(file: "ParquetFile") -> int:
    """Return how many rows of `file` to decode at once."""
    return max(64, _BATCH_CELLS // max(1, file.metadata.num_columns))


def check_parquet_size(content: bytes, path: Path) -> None:
    """Raise LimitError if the Parquet `content`, read from `path`, would expand past a limit."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(pa.BufferReader(content))
    check_table_size(path, row_count=metadata.num_rows, column_count=metadata.num_columns)
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(index) for group in row_groups for index in range(group.num_columns)]
    check_table_size(
        path,
        cell_count=sum(chunk.num_values for chunk in chunks),  # includes the items of lists
        unpacked_bytes=sum(chunk.total_uncompressed_size for chunk in chunks),
    )
    # The metadata counts a repeated string once, so its uses are summed without expanding them.
    text_columns = sorted(
        {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
    )
    file = pq.ParquetFile(pa.BufferReader(content), read_dictionary=text_columns)
    text_bytes = 0
    batches = chain.from_iterable(  # a batch of nested dictionaries cannot span row groups
        file.iter_batches(get_batch_size(file), row_groups=[index], columns=text_columns)
        for index in range(metadata.num_row_groups)
    )
    for batch in batches:
        arrays = batch.columns
        while arrays:
            array = arrays.pop()
            if isinstance(array, pa.DictionaryArray):
                sizes = pc.binary_length(array.dictionary).take(array.indices)
                text_bytes += pc.sum(sizes, min_count=0).as_py()
            elif isinstance(array, pa.StructArray):
                arrays += array.flatten()
            elif pa.types.is_nested(array.type):
                arrays.append(array.values)
        check_table_size(path, unpacked_bytes=text_bytes)
