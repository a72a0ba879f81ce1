"""DICOM file and tag access that keeps tag values out of exceptions, warnings and logs."""

import hashlib
import logging
import re
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.tag import BaseTag, Tag

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.files import has_dicom_prefix, make_unreadable_error
from amsf_ray.imaging.volumes.limits import check_bytes

# Values that anonymizers substitute. Equal placeholders do not imply the same patient or site.
_PLACEHOLDER_PATTERN = re.compile(
    r"(anon\D*|unknown|none|null|n/?a|removed|redacted|de-?identified|empty|blank|dummy"
    r"|patient( ?id)?|no ?id|id|x+|[0\W_]*)",
    re.IGNORECASE,
)
IDENTITY_TAGS = {"patient": "PatientID", "study": "StudyInstanceUID", "site": "InstitutionName"}
get_tag = cache(Tag)


@contextmanager
def translate_parse_errors(file: Path) -> Iterator[None]:
    """Convert any exception that a library raises while parsing `file` to an `InputError`.

    The libraries' exceptions, warnings and logs quote tag values, so none is propagated. They are
    suppressed for the whole process, since `warnings.catch_warnings` is not thread-safe.
    """
    for library in ("pydicom", "openjpeg", "nibabel"):
        logging.getLogger(library).propagate = False
    warnings.filterwarnings("ignore", module=r"(pydicom|openjpeg|nibabel)\b")
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise make_unreadable_error(file, error) from None
    except Exception:
        raise make_damaged_dicom_error(file) from None


def make_damaged_dicom_error(file: Path) -> InputError:
    """Return the `InputError` for a `file` that cannot be parsed."""
    return InputError.from_cause(
        "It is empty, truncated or damaged", "Export or copy it again.", file
    )


def is_dicom_stream(stream: BinaryIO, file: Path) -> bool:
    """Return whether `stream` starts as DICOM, with or without a preamble, and rewind it.

    Raises `LimitError` for `file` if it is deflated and its inflated size exceeds the limit.
    """
    head = stream.read(8192)
    is_deflated = uid.DeflatedExplicitVRLittleEndian.encode() in head
    if is_deflated and has_dicom_prefix(head):
        _check_inflated_size(stream, 144 + int.from_bytes(head[140:144], "little"), file)
    stream.seek(0)
    return has_dicom_prefix(head) or bool(re.match(rb"[\x02\x08]\0.\0|\0\x08\0", head, re.S))


def read_dataset(file: Path) -> Dataset | None:
    """Return the complete dataset of `file`, or None if it is not DICOM."""
    check_bytes(file.stat().st_size, file)
    with file.open("rb") as stream:
        return dcmread(stream, force=True) if is_dicom_stream(stream, file) else None


def _check_inflated_size(stream: BinaryIO, offset: int, file: Path) -> None:
    """Apply the size limit before pydicom inflates the whole stream, which it does unbounded."""
    stream.seek(offset)
    inflater, byte_count = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while (chunk := stream.read(2**15)) and not inflater.eof:
        byte_count += len(inflater.decompress(chunk))
        check_bytes(byte_count, file)


def get_code(dataset: Dataset, keyword: str) -> str:
    """Return the UID, code or decimal string `keyword` of `dataset`, or "" if it is absent.

    The raw value is used, because pydicom's value conversion is slow.
    """
    element = dataset.get_item(get_tag(keyword), keep_deferred=True)
    value = None if element is None else element.value
    if isinstance(value, bytes):
        return value.decode("latin-1").strip(" \0")
    return "" if value is None else "\\".join(map(str, _to_sequence(value)))


def parse_decimals(text: str) -> np.ndarray:
    """Return the backslash-separated decimals of `text` as a float array."""
    # Software in some locales writes decimal commas.
    return np.array(text.replace(",", ".").split("\\") if text else [], float)


def get_numbers(dataset: Dataset, keyword: str) -> np.ndarray:
    """Return the DS or IS element `keyword` of `dataset` as an array, empty if it is absent."""
    return parse_decimals(get_code(dataset, keyword))


def get_number(dataset: Dataset, keyword: str, default: float) -> float:
    """Return the first value of the DS or IS element `keyword` of `dataset`, or `default`."""
    values = get_numbers(dataset, keyword)
    return float(values[0]) if len(values) else default


def get_text(dataset: Dataset, keyword: str) -> str:
    """Return the text element `keyword` of `dataset`, decoded, as one printable line."""
    text = " ".join(map(str, _to_sequence(dataset.get(keyword) or "")))
    return " ".join(
        "".join(character if character.isprintable() else " " for character in text).split()
    )


def redact_identifiers(text: str, dataset: Dataset) -> str:
    """Return `text` without the patient name and ID of `dataset`.

    Staff sometimes type them into a description.
    """
    name_parts = re.split(r"[\s^=,]+", get_text(dataset, "PatientName"))
    for identifier in (*name_parts, get_text(dataset, "PatientID")):
        if identifier.isascii() and len(identifier) > 2:
            pattern = rf"(?<![a-z]){re.escape(identifier)}(?![a-z])"
            text = re.sub(pattern, "…", text, flags=re.IGNORECASE)
        elif not identifier.isascii():
            text = text.replace(identifier, "…")
    return text


def compute_tag_digest(value: str) -> str:
    """Return the SHA-256 digest of `value`, or "" if it is blank or a placeholder."""
    if _PLACEHOLDER_PATTERN.fullmatch(value):
        return ""
    return hashlib.sha256(value.encode(errors="replace")).hexdigest()


def get_sequence_items(dataset: Dataset, *path: str) -> list[Dataset]:
    """Return the items of `dataset` at the end of `path`, a chain of nested sequence keywords."""
    items = [dataset]
    for keyword in path:
        items = [item for parent in items for item in parent.get(keyword) or []]
    return items


def get_functional_group(dataset: Dataset, frame_groups: Dataset | None, keyword: str) -> Dataset:
    """Return the item of the functional group `keyword` that applies to a frame.

    It is looked up in `frame_groups` (None for a single-frame file), then in the shared groups of
    `dataset`. The default is `dataset` itself.
    """
    if frame_groups is None:
        return dataset
    items = get_sequence_items(frame_groups, keyword) or get_sequence_items(
        dataset, "SharedFunctionalGroupsSequence", keyword
    )
    return items[0] if items else dataset


def get_tags(keywords: str) -> list[BaseTag | int]:
    """Return the tags of the whitespace-separated `keywords`."""
    return [get_tag(keyword) for keyword in keywords.split()]


def _to_sequence(value: Any) -> Sequence[Any]:
    return value if isinstance(value, Sequence) and not isinstance(value, str | bytes) else [value]
