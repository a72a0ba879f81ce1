"""Extraction of uploaded zip archives, confined to the upload's directory and limits."""

import re
import shutil
import zipfile
import zlib
from io import BufferedReader, FileIO
from pathlib import Path

from amsf_ray.core.errors import InputError, LimitError
from amsf_ray.serving.limits import MIB
from amsf_ray.serving.uploads import Upload, sanitize_file_name

ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
# zipfile bounds the output of each read for these. With bzip2 or LZMA, one read can exhaust memory.
ALLOWED_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
OS_METADATA_NAMES = {"__macosx", "thumbs.db", "desktop.ini"}
MAX_CENTRAL_DIRECTORY_BYTES = 16 * MIB
MAX_PATH_DEPTH = 16
ENCRYPTED_FLAG = 0x1
ZIP_REMEDY = "Create a standard zip with no password, or send the files themselves."


def unpack_zips(upload: Upload) -> None:
    """Replace each zip archive in `upload.files` with its members, sorted by path."""
    remaining_bytes = upload.limits.unpacked_mib * MIB
    for field_name, files in upload.files.items():
        expanded_files = []
        for index, file in enumerate(files):
            if _is_zip(file):
                directory = upload.directory / field_name / f"zip-{index}"
                members = _extract_zip(upload, file, directory, remaining_bytes)
                remaining_bytes -= sum(member.stat().st_size for member in members)
                expanded_files += members
                file.unlink()
            else:
                expanded_files.append(file)
        files[:] = expanded_files


def _is_zip(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(4) in ZIP_SIGNATURES


def _extract_zip(upload: Upload, file: Path, directory: Path, remaining_bytes: int) -> list[Path]:
    """Extract at most `remaining_bytes` from `file` into `directory`; return the sorted paths."""
    try:
        with _BoundedReader(FileIO(file)) as stream, zipfile.ZipFile(stream) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            upload.require_file_capacity(len(entries))
            # zipfile never returns more than the declared `file_size`.
            if sum(entry.file_size for entry in entries) > remaining_bytes:
                cause = f"It unpacks to more than the limit of {upload.limits.unpacked_mib:,} MiB"
                raise LimitError.from_cause(cause, "Zip only the series that is needed.", file)
            members = []
            for number, entry in enumerate(entries, start=1):
                if (member := _get_member_path(entry, directory, file)) is None:
                    continue
                member.parent.mkdir(parents=True, exist_ok=True)
                # Always a regular file: a symlink entry becomes a file containing its target path.
                with archive.open(entry) as source, member.open("xb") as destination:
                    shutil.copyfileobj(source, destination)
                upload.labels[member] = f"file {number} of the zip sent as {upload.labels[file]}"
                members.append(member)
    except (FileExistsError, NotADirectoryError):
        raise InputError.from_cause(
            "The zip contains two files with the same name", ZIP_REMEDY, file
        ) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError):
        raise InputError.from_cause("The zip is truncated or damaged", ZIP_REMEDY, file) from None
    if not members:
        raise InputError.from_cause("The zip contains no files", ZIP_REMEDY, file)
    return sorted(members)


def _get_member_path(entry: zipfile.ZipInfo, directory: Path, file: Path) -> Path | None:
    """Return the output path of `entry`, or None for operating-system metadata."""
    name = entry.filename.replace("\\", "/")
    parts = [sanitize_file_name(part) for part in name.split("/") if part not in ("", ".")]
    if ".." in parts or re.match(r"/|[A-Za-z]:/", name):
        raise InputError.from_cause("A path in the zip points outside it", ZIP_REMEDY, file)
    if len(parts) > MAX_PATH_DEPTH:
        cause = f"The zip has a path of depth {len(parts)}; the limit is {MAX_PATH_DEPTH}"
        raise InputError.from_cause(cause, ZIP_REMEDY, file)
    if entry.flag_bits & ENCRYPTED_FLAG or entry.compress_type not in ALLOWED_COMPRESSIONS:
        raise InputError.from_cause(
            "The zip is encrypted, or not compressed by Deflate", ZIP_REMEDY, file
        )
    if not parts or any(
        part.startswith(".") or part.lower() in OS_METADATA_NAMES for part in parts
    ):
        return None
    return directory.joinpath(*parts)


class _BoundedReader(BufferedReader):
    """A reader that refuses an oversized central directory.

    zipfile reads the central directory in one call, and builds every entry before the entries can
    be counted.
    """

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > MAX_CENTRAL_DIRECTORY_BYTES:
            raise LimitError.from_cause(
                "The zip contains too many files", "Zip only the series that is needed."
            )
        return super().read(size)
