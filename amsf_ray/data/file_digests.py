"""Content digests of files, cached by `stat` so that an unchanged file is not read again."""

import hashlib
import os
import socket
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

from amsf_ray.core.errors import InputError
from amsf_ray.core.parallel import MapFunction, run_tasks, split_into_batches
from amsf_ray.core.progress import Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.catalog import read_entries, write_entries

# A second write within the file system's timestamp resolution leaves the timestamps unchanged.
MAX_TIMESTAMP_RESOLUTION_NS = 2_000_000_000
# Hashing fewer bytes locally takes less time than starting a cluster.
MIN_DISTRIBUTED_BYTES = 4 << 30


class FileStat(NamedTuple):
    """The state of a file. Tools can restore `mtime_ns`, but not `ctime_ns`."""

    path: str
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def from_path(cls, file: Path | str) -> Self:
        """Return the current state of `file`."""
        status = os.stat(file)  # noqa: PTH116 - called once for each image; `Path` is slower
        return cls(str(file), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    @property
    def key(self) -> str:
        """The catalog key of this state."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:32]

    def is_current(self) -> bool:
        """Return whether the file is unchanged. Inodes are ignored: they can differ by node."""
        try:
            return FileStat.from_path(self.path)._replace(inode=self.inode) == self
        except OSError:
            return False


def require_files_exist(file_stats: Iterable[FileStat]) -> None:
    """Raise `InputError` if this node lacks a file of `file_stats`.

    The driver has just listed these files, so the error names the node and not the manifest row.
    """
    for file_stat in file_stats:
        if not os.path.lexists(file_stat.path):
            raise InputError.from_cause(
                f"The node {socket.gethostname()} cannot see this file, or it was just removed",
                "Mount the images at the same path on every node, or run `amsf prepare` on the "
                "machine that has them.",
                file_stat.path,
            )


def compute_file_digests(
    file_stats: Iterable[FileStat],
    cache: StoragePath,
    map_function: MapFunction,
    progress: Progress,
) -> dict[FileStat, str | OSError]:
    """Return the digest or the read error of each of `file_stats`, hashing those not in `cache`."""
    stats_by_key = {file_stat.key: file_stat for file_stat in file_stats}
    digests: dict[FileStat, str | OSError] = {
        stats_by_key[key]: digest
        for key, digest in read_entries(cache / "files", stats_by_key.keys())
    }
    uncached_stats = [file_stat for file_stat in stats_by_key.values() if file_stat not in digests]
    batches = split_into_batches(
        uncached_stats, lambda file_stat: file_stat.size, max_items=8192, max_bytes=2 << 30
    )
    if sum(file_stat.size for file_stat in uncached_stats) <= MIN_DISTRIBUTED_BYTES:
        map_function = map
    for batch_digests in run_tasks(
        "Fingerprinting", partial(_hash_files, cache), batches, map_function, progress
    ):
        digests.update(batch_digests)
    return digests


def _hash_files(cache: StoragePath, file_stats: list[FileStat]) -> dict[FileStat, str | OSError]:
    digests: dict[FileStat, str | OSError] = {}
    cacheable_digests = {}
    start_ns = time.time_ns()
    for file_stat in file_stats:
        try:
            with Path(file_stat.path).open("rb") as file:
                digests[file_stat] = digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        except OSError as error:
            require_files_exist([file_stat])
            digests[file_stat] = error
            continue
        if start_ns - file_stat.ctime_ns > MAX_TIMESTAMP_RESOLUTION_NS:
            cacheable_digests[file_stat.key] = digest
    write_entries(cache / "files", cacheable_digests)
    return digests
