"""Streaming of a request's multipart body into a private temporary directory."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import psutil
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import Request

from amsf_ray.core.errors import InputError, LimitError
from amsf_ray.serving.limits import Limits
from amsf_ray.serving.schemas import HttpError

FILE_FIELDS = ("image", "mask")
TEXT_FIELDS = ("roi", "series", "mpp", "overlays")
MAX_TEXT_BYTES = 1024
MAX_FILE_NAME_BYTES = 200  # file systems allow 255
DIRECTORY_PREFIX = "amsf-upload-"
FORM_REMEDY = (
    "Send multipart/form-data, as `curl -F image=@series.zip -F mask=@lesion.nii.gz` does."
)


@dataclass
class Upload:
    """The files and text fields of one request, stored in `directory` within `limits`.

    Files keep their names: the extension identifies the format, and an NRRD header refers to its
    data file by name.
    """

    directory: Path
    limits: Limits
    files: dict[str, list[Path]] = field(
        default_factory=lambda: {field_name: [] for field_name in FILE_FIELDS}
    )
    text_fields: dict[str, str] = field(default_factory=dict)
    # Each file's name in a response. The original file name often contains the patient's name.
    labels: dict[Path, str] = field(default_factory=dict)

    def require_file_capacity(self, file_count: int) -> None:
        """Raise `LimitError` if `file_count` more files would exceed `limits.files`."""
        if len(self.labels) + file_count > self.limits.files:
            raise LimitError.from_cause(
                f"The request contains more than {self.limits.files:,} files",
                "Send only the series that is needed.",
            )

    def add_file(self, field_name: str, name: str) -> Path:
        """Register a file called `name` under `field_name`, and return the path to write it to."""
        self.require_file_capacity(1)
        number = len(self.files[field_name]) + 1
        name = sanitize_file_name(re.split(r"[/\\]", name)[-1]).lstrip(".") or "file"
        file = self.directory / field_name / "sent" / name
        if file.exists():
            file = self.directory / field_name / f"sent-{number}" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        self.files[field_name].append(file)
        self.labels[file] = f"{field_name} {number}"
        return file


def sanitize_file_name(name: str) -> str:
    """Return `name` as a portable path component, truncated from the left to keep its suffix."""
    encoded_name = re.sub(r"[\x00-\x1f:]", "_", name).encode()
    return encoded_name[-MAX_FILE_NAME_BYTES:].decode(errors="ignore")


@contextmanager
def create_upload_directory(root: Path) -> Iterator[Path]:
    """Yield a new private directory under `root`, and delete it on exit."""
    with tempfile.TemporaryDirectory(prefix=f"{DIRECTORY_PREFIX}{os.getpid()}-", dir=root) as name:
        yield Path(name)


def remove_orphaned_uploads(root: Path) -> None:
    """Delete the upload directories under `root` whose process no longer exists."""
    for directory in root.glob(f"{DIRECTORY_PREFIX}*"):
        process_id = int(directory.name.removeprefix(DIRECTORY_PREFIX).partition("-")[0])
        if not psutil.pid_exists(process_id):
            shutil.rmtree(directory, ignore_errors=True)


async def receive_upload(request: Request, upload: Upload) -> None:
    """Stream the multipart body of `request` into `upload`.

    Raises `HttpError` for a malformed form, and `InputError` for an invalid field. Starlette's
    `request.form` is unsuitable: it holds files under 1 MiB in memory (203 MiB for 400 CT slices),
    keeps a descriptor open for each larger file, and accepts a truncated body.
    """
    media_type, options = parse_options_header(request.headers.get("content-type"))
    if media_type.lower() != b"multipart/form-data" or not options.get(b"boundary"):
        raise HttpError.from_cause(422, "The request is not a form with files", FORM_REMEDY)
    handler = _PartHandler(upload)
    try:
        parser = MultipartParser(
            options[b"boundary"],
            {
                "on_header_field": handler.append_header_name,
                "on_header_value": handler.append_header_value,
                "on_header_end": handler.end_header,
                "on_headers_finished": handler.begin_part,
                "on_part_data": lambda data, start, end: handler.write_data(data[start:end]),
                "on_part_end": handler.end_part,
                "on_end": handler.end_form,
            },
        )
        async for chunk in request.stream():
            parser.write(chunk)
    except FormParserError:
        handler.is_complete = False
    finally:
        handler.sink.close()
    if not handler.is_complete:  # otherwise a truncated series could be scored as complete
        raise HttpError.from_cause(400, "The form is malformed or truncated", FORM_REMEDY)


class _PartHandler:
    """`MultipartParser` callbacks that store each part of a form in `upload`."""

    def __init__(self, upload: Upload) -> None:
        self.upload = upload
        self.header_name, self.header_value = bytearray(), bytearray()
        self.options: dict[bytes, bytes] = {}
        self.field_name, self.part_count, self.is_complete = "", 0, False
        self.sink: BinaryIO = BytesIO()

    def append_header_name(self, data: bytes, start: int, end: int) -> None:
        self.header_name.extend(data[start:end])

    def append_header_value(self, data: bytes, start: int, end: int) -> None:
        self.header_value.extend(data[start:end])

    def end_header(self) -> None:
        if self.header_name.lower() == b"content-disposition":
            self.options = parse_options_header(bytes(self.header_value))[1]
        self.header_name, self.header_value = bytearray(), bytearray()

    def begin_part(self) -> None:
        options, self.options = self.options, {}
        self.field_name, self.sink = options.get(b"name", b"").decode(errors="replace"), BytesIO()
        self.part_count += 1
        self.upload.require_file_capacity(
            self.part_count - len(self.upload.labels) - len(TEXT_FIELDS)
        )
        if self.field_name not in FILE_FIELDS + TEXT_FIELDS:
            field_names = ", ".join(FILE_FIELDS + TEXT_FIELDS)
            raise InputError.from_cause(
                "The form has an unknown field", f"Its fields are {field_names}."
            )
        if self.field_name in self.upload.text_fields:
            raise InputError.from_cause(f"`{self.field_name}` is given twice", "Give it once.")
        # A browser sends a part with no file name or content for an empty file input.
        if self.field_name in FILE_FIELDS and (name := options.get(b"filename")):
            file = self.upload.add_file(self.field_name, name.decode(errors="replace"))
            self.sink = file.open("wb")

    def write_data(self, data: bytes) -> None:
        self.sink.write(data)
        if not isinstance(self.sink, BytesIO):
            return
        if self.field_name in FILE_FIELDS and data:
            raise InputError.from_cause(
                f"`{self.field_name}` is text, and not a named file", FORM_REMEDY
            )
        if self.sink.tell() > MAX_TEXT_BYTES:
            raise InputError.from_cause(
                f"`{self.field_name}` is longer than {MAX_TEXT_BYTES} bytes", "Shorten it."
            )

    def end_part(self) -> None:
        if self.field_name in TEXT_FIELDS and isinstance(self.sink, BytesIO):
            text = self.sink.getvalue().decode(errors="replace")
            self.upload.text_fields[self.field_name] = text.strip()
        self.sink.close()

    def end_form(self) -> None:
        self.is_complete = True
