"""Size-limited reading and decoding of input files, and resolution of the paths in them."""

import os
import re
from pathlib import Path

from amsf_ray.core.errors import InputError, LimitError
from amsf_ray.core.storage import StoragePath, make_access_error

_WINDOWS_DRIVE_PATTERN = re.compile(r"[A-Za-z]:/")


def read_bytes(path: Path, *, max_bytes: int) -> bytes:
    """Return the content of the local file at `path`.

    Raises `LimitError` if it exceeds `max_bytes`, and `InputError` if it cannot be read.
    """
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            is_too_large = size > max_bytes
            # `read(n)` reserves n bytes, so only a pipe, whose size is 0, is read up to the limit.
            content = b"" if is_too_large else file.read(-1 if size else max_bytes + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError.from_cause(
            f"Cannot open the file: {reason}", "Check the path.", path
        ) from None
    if is_too_large or len(content) > max_bytes:
        raise _make_size_error(path, max_bytes)
    return content


def read_remote_bytes(file: StoragePath, *, max_bytes: int) -> bytes:
    """Return the content of `file` on object storage, with the errors of `read_bytes`."""
    try:
        with file.open_reader() as stream:
            if stream.size() > max_bytes:
                raise _make_size_error(file, max_bytes)
            return stream.read()
    except FileNotFoundError:
        raise InputError.from_cause("There is no such file", "Check the URI.", file) from None
    except OSError as error:
        raise make_access_error(file, error) from None


def _make_size_error(file: object, max_bytes: int) -> LimitError:
    cause = f"The file is larger than the limit of {max_bytes // 2**20} MB"
    return LimitError.from_cause(cause, "Check that it is the right file.", file)


def count_line_breaks(content: bytes) -> int:
    """Return the number of LF, CRLF and lone CR line ends in `content`."""
    return content.count(b"\n") + content.count(b"\r") - content.count(b"\r\n")


def decode_utf8(content: bytes, file: object, *, remedy: str) -> str:
    """Return `content` as text with no BOM, or raise `InputError` with `file` and `remedy`."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = count_line_breaks(content[: error.start]) + 1
        raise InputError.from_cause(
            f"The file is not UTF-8 text (line {line_number})", remedy, file
        ) from None
    if "\0" in text:
        raise InputError.from_cause(
            "The file is not UTF-8 text: it contains NUL bytes", remedy, file
        )
    return text


def resolve_path(path_text: str, base_directory: Path) -> Path:
    """Return the user-entered `path_text`, joined to `base_directory` if it is relative.

    Symbolic links and `..` are preserved, since `link/..` is not the same directory as `.`.
    """
    text = path_text.strip().strip('"').replace("\\", "/")  # Explorer's "Copy as path" adds quotes
    if text.startswith("~/"):
        return Path(text).expanduser()
    return Path(text) if _WINDOWS_DRIVE_PATTERN.match(text) else base_directory / text
