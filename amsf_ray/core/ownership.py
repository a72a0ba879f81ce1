"""Replace or delete a file only if amsf recorded writing it and it is unchanged since."""

import hashlib
import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import fs

from amsf_ray.core.errors import InputError, raise_on_errors
from amsf_ray.core.storage import StoragePath

FILE_RECORD_NAME = "amsf-files.json"
BACKUP_DIRECTORY = "amsf-backup"
READ_CHUNK_BYTES = 8 * 2**20
FILE_CONFLICT_REMEDY = "Move or delete the file, or use another output path."

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileRecord:
    """The SHA-256 digests of the files that amsf wrote under `root`, by relative path.

    A digest is recorded before its file is written, next to that of the content it replaces, so
    the record covers the file wherever the process is killed.

    Format 1 recorded no digests. With `is_legacy`, a file without one may therefore be amsf's or
    the user's, and is moved to `BACKUP_DIRECTORY` instead of being refused.
    """

    root: StoragePath
    file_name: str = FILE_RECORD_NAME
    is_legacy: bool = False

    @property
    def directory(self) -> "TrackedPath":
        """`root`, as a path that writes and deletes through this record."""
        return TrackedPath(self.root.uri, self)

    def require_replaceable(self, names: Collection[str]) -> None:
        """Raise `InputError` listing every file in `names` that `write_file` would refuse.

        `names` are relative paths. The recorded files in their subdirectories are checked too.
        """
        recorded, problems = self._read_digests(), []
        siblings = [
            sibling
            for directory in {name.partition("/")[0] for name in names}
            for sibling in _select_names(recorded, directory)
        ]
        for name in sorted({*names, *siblings}):
            try:
                self._check_file(name, self._compute_digest(name), recorded)
            except InputError as error:
                problems += error.problems
        raise_on_errors(dict.fromkeys(problems))

    def write_file(self, name: str, content: bytes) -> None:
        """Write `content` at the relative path `name`, or raise `InputError` on a conflict."""
        file, recorded = self.root / name, self._read_digests()
        old_digest = self._compute_digest(name)
        new_digest = hashlib.sha256(content).hexdigest()
        if old_digest != new_digest:
            self._check_file(name, old_digest, recorded)
            if old_digest and name not in recorded:
                self._move_to_backup(name)
        self._write_digests(recorded | {name: sorted({old_digest or new_digest, new_digest})})
        file.write_bytes(content)

    def delete_files(self, name: str) -> None:
        """Delete the recorded, unchanged files at or under the relative path `name`."""
        recorded = self._read_digests()
        names = _select_names(recorded, name)
        for file_name in names:
            if self._compute_digest(file_name) in recorded[file_name]:
                (self.root / file_name).remove()
                del recorded[file_name]
        if names:
            self._write_digests(recorded)

    def _check_file(self, name: str, digest: str | None, recorded: dict[str, list[str]]) -> None:
        if digest is None or digest in recorded.get(name, ()):
            return
        if name in recorded:
            cause = "This file was modified after amsf wrote it, so amsf does not replace it"
        elif self.is_legacy and not (self.root / BACKUP_DIRECTORY / name).exists():
            return
        else:
            cause = "This command has no record of writing this file, so it does not replace it"
        raise InputError.from_cause(cause, FILE_CONFLICT_REMEDY, self.root / name)

    def _compute_digest(self, name: str) -> str | None:
        """Return None if the file is absent or empty, in which case there is nothing to lose."""
        file = self.root / name
        file_type = _get_file_type(file)
        if file_type == fs.FileType.Directory:
            raise InputError.from_cause(
                "Expected a file, found a directory", FILE_CONFLICT_REMEDY, file
            )
        if file_type == fs.FileType.NotFound:
            if file.is_local and _get_file_type(file.parent) == fs.FileType.File:
                cause = "Expected a directory, found a file"
                raise InputError.from_cause(cause, FILE_CONFLICT_REMEDY, file.parent)
            return None
        digest, size = hashlib.sha256(), 0
        with file.open_reader() as stream:
            while chunk := stream.read(READ_CHUNK_BYTES):
                digest.update(chunk)
                size += len(chunk)
        return digest.hexdigest() if size else None

    def _move_to_backup(self, name: str) -> None:
        backup_directory = self.root / BACKUP_DIRECTORY
        if not backup_directory.exists():
            logger.warning("Replaced files of amsf 0.1.0 are moved to %s", backup_directory)
        (self.root / name).move_to(backup_directory / name)

    def _read_digests(self) -> dict[str, list[str]]:
        file = self.root / self.file_name
        if not file.exists():
            return {}
        try:
            return dict(file.read_json()["sha256"])
        except (ValueError, KeyError, TypeError):
            cause = "This record of written files is corrupt, or was not written by amsf"
            raise InputError.from_cause(cause, FILE_CONFLICT_REMEDY, file) from None

    def _write_digests(self, recorded: dict[str, list[str]]) -> None:
        (self.root / self.file_name).write_json({"sha256": recorded})


@dataclass(frozen=True, eq=False)
class TrackedPath(StoragePath):
    """A path under `record.root`. Only one process at a time may write through it."""

    record: FileRecord

    @property
    def relative_path(self) -> str:
        return self.uri.removeprefix(self.record.root.uri).removeprefix("/")

    @contextmanager
    def open_writer(self) -> Iterator[pa.NativeFile]:
        """Buffer the content, and pass it to `FileRecord.write_file` when the block ends."""
        buffer = pa.BufferOutputStream()
        yield buffer
        self.record.write_file(self.relative_path, buffer.getvalue().to_pybytes())

    def remove(self) -> None:
        """Delete the recorded, unchanged files at or under this path, and keep all others."""
        self.record.delete_files(self.relative_path)


def is_same_content(file: StoragePath, content: bytes) -> bool:
    """Return whether `file` is a regular file that contains exactly `content`."""
    info = file.filesystem.get_file_info(file.path)
    return info.is_file and info.size == len(content) and file.read_bytes() == content


def _select_names(names: Iterable[str], path: str) -> list[str]:
    return [name for name in names if name == path or name.startswith(f"{path}/")]


def _get_file_type(file: StoragePath) -> fs.FileType:
    return file.filesystem.get_file_info(file.path).type
