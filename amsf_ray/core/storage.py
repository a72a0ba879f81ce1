"""File access on a local disk, a network filesystem or object storage, through `pyarrow.fs`."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from pyarrow import fs

from amsf_ray.core.errors import InputError

PARTIAL_SUFFIX = ".partial"
# These locate the S3 endpoint. Credentials are excluded: they are forwarded only on request.
S3_ENVIRONMENT_VARIABLES = (
    "AWS_ENDPOINT_URL_S3",
    "AWS_ENDPOINT_URL",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_EC2_METADATA_DISABLED",
)
S3_REMEDY = (
    "Check the bucket's name, AWS_ENDPOINT_URL, AWS_REGION, AWS_ACCESS_KEY_ID and "
    "AWS_SECRET_ACCESS_KEY."
)


def compute_fingerprint(value: Any) -> str:
    """Return a 32-digit hex digest of the JSON-serialisable `value`, independent of key order."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def get_s3_settings() -> dict[str, str]:
    """Return the values of the `S3_ENVIRONMENT_VARIABLES` that are set, by name."""
    return {name: value for name in S3_ENVIRONMENT_VARIABLES if (value := os.getenv(name))}


def normalize_path(path: Path) -> Path:
    """Return the absolute `path` without `..`. Symbolic links are resolved only if `..` needs it.

    `absent/../file` does not exist until a write creates `absent`, and would then replace `file`.
    """
    normalized = Path(os.path.normpath(path))
    if normalized == path or os.path.realpath(normalized) == os.path.realpath(path):
        return normalized
    return Path(os.path.realpath(path))


@cache
def _create_filesystem(root: str, endpoint: str | None, region: str | None) -> fs.FileSystem:
    if not root:
        return fs.LocalFileSystem()
    if root.startswith("s3://") and (endpoint or region):
        if endpoint:  # the client would request credentials from the cloud's metadata service
            os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        # Not `from_uri`, which asks AWS for the bucket's region.
        return fs.S3FileSystem(
            endpoint_override=endpoint, region=region or "us-east-1", allow_delayed_open=True
        )
    try:
        return fs.FileSystem.from_uri(root)[0]
    except pa.ArrowException:
        remedy = "Use a local path, or s3://BUCKET/PREFIX."
        raise InputError.from_cause("The storage URI is not supported", remedy, root) from None


@dataclass(frozen=True, eq=False)
class StoragePath:
    """A file or directory at `uri`, which is an absolute path or a URI. Writes are atomic."""

    uri: str

    @classmethod
    def parse(cls, path: "str | os.PathLike[str] | StoragePath") -> Self:
        """Return the `StoragePath` for `path`. A local path is expanded and made absolute."""
        text = str(path)
        if "://" in text:
            return cls(text.rstrip("/"))
        return cls(normalize_path(Path(text).expanduser().absolute()).as_posix())

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> Self:
        return replace(self, uri=f"{self.uri}/{name}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StoragePath) and self.uri == other.uri  # subclasses included

    def __hash__(self) -> int:
        return hash(self.uri)

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> "StoragePath":
        return StoragePath(self.uri.rpartition("/")[0] or "/")

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    @property
    def path(self) -> str:
        """The path within `filesystem`: `uri` without its scheme."""
        return self.uri.rpartition("://")[2]

    @property
    def filesystem(self) -> fs.FileSystem:
        if self.is_local:
            return _create_filesystem("", None, None)
        endpoint = os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL") or None
        region = os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION")
        return _create_filesystem("/".join(self.uri.split("/")[:3]), endpoint, region)

    def exists(self) -> bool:
        """Return whether a file or directory exists at this path."""
        return self.filesystem.get_file_info(self.path).type != fs.FileType.NotFound

    def list_children(self) -> list[Self]:
        """Return this directory's entries, sorted by name, excluding partially written files."""
        selector = fs.FileSelector(self.path, allow_not_found=True)
        names = sorted(info.base_name for info in self.filesystem.get_file_info(selector))
        return [self / name for name in names if not name.endswith(PARTIAL_SUFFIX)]

    def open_reader(self) -> pa.NativeFile:
        """Return a random-access stream on this file."""
        return self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        """Return the content of this file."""
        with self.open_reader() as file:
            return file.read()

    def read_json(self) -> Any:
        """Return the parsed JSON content of this file."""
        return json.loads(self.read_bytes())

    @contextmanager
    def open_writer(self) -> Iterator[pa.NativeFile]:
        """Yield a stream whose content replaces this file if the block exits without an error."""
        self._create_parent()
        partial_path = f"{self.path}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
        try:
            with self.filesystem.open_output_stream(partial_path, compression=None) as stream:
                yield stream
            self.filesystem.move(partial_path, self.path)
        except BaseException:
            with suppress(OSError):
                self.filesystem.delete_file(partial_path)
            raise

    def write_bytes(self, content: bytes) -> None:
        """Atomically replace this file with `content`, creating its parent directories."""
        with self.open_writer() as stream:
            stream.write(content)

    def write_text(self, text: str) -> None:
        """Atomically replace this file with `text`, encoded as UTF-8."""
        self.write_bytes(text.encode())

    def write_json(self, value: Any) -> None:
        """Atomically replace this file with `value` as JSON. NaN raises `ValueError`."""
        self.write_text(json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")

    def move_to(self, destination: "StoragePath") -> None:
        """Rename this file to `destination`, which is on the same filesystem."""
        destination._create_parent()
        self.filesystem.move(self.path, destination.path)

    def _create_parent(self) -> None:
        if self.filesystem.type_name != "s3":  # S3 has key prefixes, not directories
            self.filesystem.create_dir(self.parent.path)

    def remove(self) -> None:
        """Delete this file, or this directory recursively. Do nothing if it does not exist."""
        file_type = self.filesystem.get_file_info(self.path).type
        if file_type == fs.FileType.Directory:
            self.filesystem.delete_dir(self.path)
        elif file_type == fs.FileType.File:
            self.filesystem.delete_file(self.path)


def make_access_error(path: StoragePath, error: OSError) -> InputError:
    """Return the `InputError` for `error`, raised by the first read or write of `path`."""
    remedy = "Check the path and its permissions." if path.is_local else S3_REMEDY
    return InputError.from_cause(
        f"The path cannot be accessed ({error.strerror or error})", remedy, path
    )
