"""The stored form of a domain: shards, an index and a description, without original paths."""

import json
import shutil
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from amsf_ray.config.study import DomainConfig
from amsf_ray.core.errors import InputError
from amsf_ray.core.storage import StoragePath, compute_fingerprint, make_access_error
from amsf_ray.data.index import DomainContents, InMemoryIndex, RecordGroup
from amsf_ray.data.sample_cache import get_file_sizes
from amsf_ray.data.shards import make_damaged_data_error

PREPARED_FORMAT = 1
DESCRIPTION_FILE = "domain.json"
GROUPS_FILE = "subjects.parquet"
IDENTITY_KEYS_FILE = "marks.parquet"
INDEX_ROW_GROUP_SIZE = 512
# The settings that determined the samples, and so cannot change after preparing.
FIXED_SETTINGS = {"positive", "negative", "series", "ct", "slides"}


@dataclass
class ManifestSummary:
    """The information in a manifest that its samples do not contain. The fields are stored."""

    rows: int
    exclusions: dict[str, int]  # row count by reason
    unusable: int = 0
    # Sources only: by source id, the target ids in the other cells or the paths of its rows.
    aliases: dict[str, list[str]] = field(default_factory=dict)
    rows_with_id: int | None = None  # None if prepared by version 0.1.0
    searched_for_ids: bool = False  # whether its other columns and its paths were searched
    # Target only, by patient id.
    excluded: list[str] = field(default_factory=list)  # patients whose rows are all excluded
    cohorts: dict[str, str] = field(default_factory=dict)
    clinical: dict[str, dict[str, str]] = field(default_factory=dict)


def get_fixed_settings(domain: DomainConfig) -> dict[str, Any]:
    """Return the values of `FIXED_SETTINGS` in `domain`, as JSON."""
    return domain.model_dump(mode="json", include=FIXED_SETTINGS)


def copy_file(source: StoragePath, destination: StoragePath) -> None:
    """Copy `source` to `destination`, which may be on another filesystem."""
    with source.open_reader() as original, destination.open_writer() as copy:
        shutil.copyfileobj(original, copy, 8 << 20)


def write_index(directory: StoragePath, index: InMemoryIndex) -> None:
    """Write the record groups and the sorted identity keys of `index` into `directory`."""
    pairs = [
        (key, number)
        for key in sorted(index.numbers_by_key)
        for number in index.numbers_by_key[key]
    ]
    tables = {
        GROUPS_FILE: pa.table({"subject": [group.to_json() for group in index]}),
        IDENTITY_KEYS_FILE: pa.table(
            {"mark": [key for key, _ in pairs], "subject": [number for _, number in pairs]}
        ),
    }
    for name, table in tables.items():
        with (directory / name).open_writer() as stream:
            pq.write_table(
                table,
                stream,
                row_group_size=INDEX_ROW_GROUP_SIZE,
                compression="zstd",
                write_statistics=["mark"],
                write_page_checksum=True,
            )


def write_description(
    directory: StoragePath, domain: DomainConfig, contents: DomainContents, summary: ManifestSummary
) -> None:
    """Write the settings of `domain`, `contents`, `summary` and the file sizes into `directory`.

    Call it last: the description marks the directory as complete.
    """
    sizes = {
        name: size for name, size in get_file_sizes(directory).items() if name.endswith(".parquet")
    }
    body = {
        "settings": get_fixed_settings(domain),
        "contents": asdict(contents),
        "listing": asdict(summary),
        "files": dict(sorted(sizes.items())),
    }
    (directory / DESCRIPTION_FILE).write_json(
        {"format": PREPARED_FORMAT, "digest": compute_fingerprint(body), **body}
    )


class ParquetIndex:
    """The `DomainIndex` of a prepared `directory`. Raises `InputError` if that is damaged."""

    def __init__(self, directory: StoragePath) -> None:
        self.directory = directory
        description = _read_description(directory / DESCRIPTION_FILE)
        self.settings: dict[str, Any] = description["settings"]
        self.contents = DomainContents(**description["contents"])
        self.summary = ManifestSummary(**description["listing"])
        self.files: dict[str, int] = description["files"]
        sizes = get_file_sizes(directory)
        for name, size in self.files.items():
            if sizes.get(name) != size:
                cause = f"{sizes[name]:,} bytes of {size:,}" if name in sizes else "it is missing"
                raise make_damaged_data_error(directory / name, cause)

    def __iter__(self) -> Iterator[RecordGroup]:
        with self._open_table(GROUPS_FILE) as parquet:
            for batch in parquet.iter_batches(INDEX_ROW_GROUP_SIZE):
                yield from map(RecordGroup.from_json, batch["subject"].to_pylist())

    def find_groups(self, identity_keys: Collection[str]) -> dict[int, RecordGroup]:
        """Return the groups that have any of `identity_keys`, reading only candidate row groups."""
        sorted_keys, numbers_by_row_group = sorted(identity_keys), defaultdict(set)
        with self._open_table(IDENTITY_KEYS_FILE) as parquet:
            for row_group in range(parquet.num_row_groups):
                statistics = parquet.metadata.row_group(row_group).column(0).statistics
                if statistics is None:  # the domain has no identity keys
                    continue
                key_index = bisect_left(sorted_keys, statistics.min)
                if key_index < len(sorted_keys) and sorted_keys[key_index] <= statistics.max:
                    table = parquet.read_row_group(row_group, use_threads=False).to_pydict()
                    for key, number in zip(table["mark"], table["subject"], strict=True):
                        if key in identity_keys:
                            numbers_by_row_group[number // INDEX_ROW_GROUP_SIZE].add(number)
        groups = {}
        with self._open_table(GROUPS_FILE) as parquet:
            for row_group, numbers in numbers_by_row_group.items():
                serialized_groups = parquet.read_row_group(row_group, use_threads=False)["subject"]
                for number in numbers:
                    groups[number] = RecordGroup.from_json(
                        serialized_groups[number % INDEX_ROW_GROUP_SIZE].as_py()
                    )
        return groups

    def read_patient_ids(self) -> list[str]:
        """Return every patient id, from the sorted identity keys, without reading the groups."""
        ids: list[str] = []
        with self._open_table(IDENTITY_KEYS_FILE) as parquet:
            for batch in parquet.iter_batches(INDEX_ROW_GROUP_SIZE, columns=["mark"]):
                identity_keys = batch["mark"].to_pylist()
                ids += [key.removeprefix("id:") for key in identity_keys if key.startswith("id:")]
                if not identity_keys[-1].startswith("id:"):  # `id:` sorts before the other prefixes
                    break
        return ids

    @contextmanager
    def _open_table(self, name: str) -> Iterator[pq.ParquetFile]:
        try:
            with (self.directory / name).open_reader() as stream:
                yield pq.ParquetFile(stream, page_checksum_verification=True)
        except (OSError, pa.ArrowInvalid) as error:
            raise make_damaged_data_error(self.directory / name, error) from error


def _read_description(file: StoragePath) -> dict[str, Any]:
    try:
        exists = file.exists()
    except OSError as error:
        raise make_access_error(file.parent, error) from None
    if not exists:
        raise InputError.from_cause(
            f"This directory is not a prepared domain: it has no {DESCRIPTION_FILE}",
            "Copy the whole directory that `amsf prepare` wrote, and use the study.yaml in it.",
            file.parent,
        )
    try:
        body = dict(json.loads(file.read_bytes()))
        version = body.pop("format")
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise make_damaged_data_error(file, "it is not a valid domain description") from error
    if version != PREPARED_FORMAT:
        raise InputError.from_cause(
            f"This domain has format {version}, but this amsf reads format {PREPARED_FORMAT}",
            "Upgrade amsf, or prepare the study again from the originals.",
            file,
        )
    if body.pop("digest", None) != compute_fingerprint(body):
        raise make_damaged_data_error(file, "it was changed after it was written")
    return body
