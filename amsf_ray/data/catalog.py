"""An append-only key-value store. Each write adds a file, so concurrent commands need no lock."""

import uuid
from collections.abc import Collection, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from amsf_ray.core.storage import StoragePath


def write_entries(catalog: StoragePath, entries: Mapping[str, str]) -> None:
    """Add `entries` to the directory `catalog`, as one Parquet file."""
    if not entries:
        return
    table = pa.table({"key": list(entries), "value": list(entries.values())})
    with (catalog / f"{uuid.uuid4().hex}.parquet").open_writer() as stream:
        pq.write_table(table, stream, compression="zstd", write_page_checksum=True)


def read_entries(catalog: StoragePath, keys: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield each (key, value) of `catalog` whose key is in `keys`."""
    if not keys:
        return
    requested_keys, tables, row_count = pa.array(keys, pa.string()), [], 0
    files = catalog.list_children()
    for file_number, file in enumerate(files, 1):
        try:
            with file.open_reader() as stream:
                parquet = pq.ParquetFile(stream, page_checksum_verification=True)
                tables.append(parquet.read(use_threads=False))
                row_count += tables[-1].num_rows
        except (OSError, pa.ArrowInvalid):
            pass  # the entries of a damaged file are cache misses
        # Each filter hashes all `keys`. Filtering at least as many rows keeps the time linear.
        if tables and (row_count >= len(requested_keys) or file_number == len(files)):
            table = pa.concat_tables(tables)
            table = table.filter(pc.is_in(table["key"], requested_keys))
            yield from zip(table["key"].to_pylist(), table["value"].to_pylist(), strict=True)
            tables, row_count = [], 0
