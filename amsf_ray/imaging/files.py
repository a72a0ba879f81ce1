"""File formats, and the files that make up a volume or a mask. Imports no imaging library."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from amsf_ray.core.errors import InputError, LimitError
from amsf_ray.imaging.volumes.limits import MAX_FILES

MAX_NRRD_HEADER_BYTES = 2**22


def detect_format(path: Path) -> Literal["nifti", "nrrd", "dicom"]:
    """Return the format of `path` from its suffix.

    DICOM is the default, since DICOM files may have any name.
    """
    name = "" if path.is_dir() else path.name.lower()
    if name.endswith((".nii", ".nii.gz")):
        return "nifti"
    return "nrrd" if name.endswith((".nrrd", ".nhdr")) else "dicom"


def list_input_files(path: Path, *, mask: bool = False) -> list[Path]:
    """Return every file that affects how `path` is read as an image or, with `mask`, as a mask."""
    if detect_format(path) != "dicom" or (mask and not path.is_dir()):
        return [path, *list_referenced_files(path)]
    return list_dicom_files(path)


def list_referenced_files(file: Path) -> list[Path]:
    """Return the detached data files that the header of `file` references.

    The paths are not validated: they may be missing, or outside the directory of `file`.
    """
    if detect_format(file) != "nrrd":
        return []
    names = [value for field, value in read_nrrd_fields(file) if field == "datafile"]
    if any(name.startswith(("LIST", "SKIPLIST")) or "%" in name or name == "-" for name in names):
        raise InputError.from_cause(
            "Its `data file` field names a list of data files", "Save it as one .nrrd file.", file
        )
    return [file.parent / name for name in names]


def read_nrrd_fields(file: Path) -> list[tuple[str, str]]:
    """Return the (field, value) pairs in the header of `file`; fields are lower case, no spaces."""
    try:
        with file.open("rb") as stream:
            head = stream.read(MAX_NRRD_HEADER_BYTES)
    except OSError as error:
        raise make_unreadable_error(file, error) from None
    if not head.startswith(b"NRRD"):
        raise InputError.from_cause("It is empty, or not an NRRD file", "Export it again.", file)
    # Teem, which reads the voxels, ends a line at LF, CRLF or a lone CR.
    header, *voxels = re.split(rb"(?>\r\n|\r|\n){2}", head, maxsplit=1)
    if not voxels and len(head) == MAX_NRRD_HEADER_BYTES:
        raise LimitError.from_cause("Its header is longer than 4 MiB", "Export it again.", file)
    if b"\0" in header:
        raise InputError.from_cause("Its header is damaged", "Export it again.", file)
    lines = (os.fsdecode(line).partition(": ") for line in header.splitlines())
    return [(field.lower().replace(" ", ""), value.lstrip(" \t")) for field, _, value in lines]


def list_dicom_files(image: Path) -> list[Path]:
    """Return the candidate files of a series: all under the directory `image`, or its siblings."""
    directory = image if image.is_dir() else image.parent
    files = [] if image.is_dir() else [image]
    for file in walk_files(directory, nested=is_directory_input(image)):
        if file != image:
            files.append(file)
        if len(files) > MAX_FILES:
            raise LimitError.from_cause(
                f"The directory holds more than {MAX_FILES:,} files",
                "Name the directory of one patient or one series.",
                directory,
            )
    return files


def is_directory_input(image: Path) -> bool:
    """Return whether `image` selects a whole directory tree: a directory, or a DICOMDIR file."""
    return image.is_dir() or image.name.upper() == "DICOMDIR"


def walk_files(directory: Path, *, nested: bool = True) -> Iterator[Path]:
    """Yield the regular, non-hidden files of `directory` in a deterministic order.

    With `nested`, subdirectories are included. Symbolic links are followed, and each directory is
    visited once.
    """

    def raise_unreadable_error(error: OSError) -> None:
        raise make_unreadable_error(Path(error.filename), error)

    visited = {directory.resolve()}
    for parent, subdirectories, names in os.walk(
        directory, onerror=raise_unreadable_error, followlinks=True
    ):
        paths = (Path(parent, name) for name in sorted(names) if name[0] != ".")
        yield from filter(Path.is_file, paths)
        unvisited = []
        for name in sorted(subdirectories) if nested else []:
            if name[0] != "." and (resolved := Path(parent, name).resolve()) not in visited:
                visited.add(resolved)
                unvisited.append(name)
        subdirectories[:] = unvisited


def make_unreadable_error(file: Path, error: OSError) -> InputError:
    """Return the `InputError` that reports the operating system's `error` for `file`."""
    return InputError.from_cause(
        f"It cannot be opened ({error.strerror})", "Check the path and its permissions.", file
    )


def has_dicom_prefix(head: bytes) -> bool:
    """Return whether `head`, a file's first 132 or more bytes, has `DICM` after the preamble."""
    return head[128:132] == b"DICM"
