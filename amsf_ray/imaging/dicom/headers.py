"""Headers of DICOM files: each slice's tags and geometry, read without decoding pixels."""

import os
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from pydicom import Dataset, FileDataset, uid
from pydicom.filereader import read_partial

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.dicom.tags import (
    get_code,
    get_functional_group,
    get_numbers,
    get_sequence_items,
    get_tags,
    is_dicom_stream,
    make_damaged_dicom_error,
    parse_decimals,
    translate_parse_errors,
)
from amsf_ray.imaging.volumes.geometry import is_plausible_geometry
from amsf_ray.imaging.volumes.limits import check_size

_HEADER_TAGS = get_tags("""
    ImageType SOPClassUID SOPInstanceUID Modality Manufacturer ManufacturerModelName
    InstitutionName SeriesDescription PatientName PatientID
    StudyInstanceUID SeriesInstanceUID SeriesNumber
    AcquisitionNumber AcquisitionTime TemporalPositionIdentifier InstanceNumber FrameOfReferenceUID
    ImagePositionPatient ImageOrientationPatient PixelSpacing SliceThickness
    SamplesPerPixel PhotometricInterpretation NumberOfFrames Rows Columns BitsAllocated BitsStored
    HighBit PixelRepresentation PixelPaddingValue PixelPaddingRangeLimit
    RescaleIntercept RescaleSlope RescaleType ModalityLUTSequence
    SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
""")
_PIXEL_DATA_TAG = 0x7FE00010
_UNDEFINED_LENGTH = 0xFFFFFFFF
_MASK_MODALITIES = ("RTSTRUCT", "SEG")


@dataclass(frozen=True, eq=False)
class SliceHeader:
    """The header of one frame. `slice_header[keyword]` is a top-level tag's raw string."""

    file: Path
    header: FileDataset
    pixel_offset: int  # byte offset of the pixel data in the file
    frame_index: int
    frame_groups: Dataset | None  # per-frame functional groups, in a multi-frame file
    size: tuple[int, int]
    origin: np.ndarray
    steps: np.ndarray | None  # as in `VolumeGeometry`; None if the geometry is missing

    def get_functional_group(self, keyword: str) -> Dataset:
        """Return this frame's item of the functional group `keyword`, or the whole header."""
        return get_functional_group(self.header, self.frame_groups, keyword)

    def __getitem__(self, keyword: str) -> str:
        return get_code(self.header, keyword)


@dataclass
class Headers:
    """The result of `read_headers`: image slices, mask files and files that were not read."""

    slices: list[SliceHeader] = field(default_factory=list)
    masks: list[Path] = field(default_factory=list)
    # Unreadable file -> (its SeriesInstanceUID, or "" if that was not parsed; the error).
    read_errors: dict[Path, tuple[str, InputError]] = field(default_factory=dict)
    non_dicom_files: list[Path] = field(default_factory=list)


def read_headers(files: Iterable[Path]) -> Headers:
    """Return the headers of `files`. Unreadable files are recorded in the result, not raised."""
    headers = Headers()
    for file in files:
        header = None
        try:
            with translate_parse_errors(file), file.open("rb") as stream:
                if not is_dicom_stream(stream, file):
                    headers.non_dicom_files.append(file)
                    continue
                header, length = _read_until_pixel_data(stream)
                if get_code(header, "Modality") in _MASK_MODALITIES:
                    headers.masks.append(file)
                elif length is not None:
                    headers.slices += _build_slice_headers(file, header, stream, length)
                elif _should_have_pixels(header):
                    raise make_damaged_dicom_error(file)
        except InputError as error:
            # The UID is valid only if a later tag shows that truncation did not shorten it.
            series_uid = (
                get_code(header, "SeriesInstanceUID") if header and "Rows" in header else ""
            )
            headers.read_errors[file] = (series_uid, error)
    return headers


def get_frame_count(dataset: Dataset) -> int:
    """Return the NumberOfFrames of `dataset`, or 1 if that is absent or 0."""
    return int(get_code(dataset, "NumberOfFrames") or 1) or 1


def get_frame_geometry(
    dataset: Dataset, frame_groups: Dataset | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the origin [3] and steps [2, 3] of the frame of `dataset` with `frame_groups`.

    The steps are None if the position, orientation or spacing is missing or implausible.
    """
    origin = get_numbers(
        get_functional_group(dataset, frame_groups, "PlanePositionSequence"), "ImagePositionPatient"
    )
    steps = _parse_steps(
        get_code(
            get_functional_group(dataset, frame_groups, "PlaneOrientationSequence"),
            "ImageOrientationPatient",
        ),
        get_code(
            get_functional_group(dataset, frame_groups, "PixelMeasuresSequence"), "PixelSpacing"
        ),
    )
    return origin, steps if len(origin) == 3 and np.abs(origin).max() < 1e6 else None


@lru_cache(maxsize=256)
def _parse_steps(orientation: str, spacing: str) -> np.ndarray | None:
    if orientation.count("\\") != 5 or spacing.count("\\") != 1:
        return None
    # The orientation gives the direction along a row first; the spacing is between rows first.
    directions = parse_decimals(orientation).reshape(2, 3)[::-1]
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    if not np.allclose(lengths, 1, atol=0.02):
        return None
    steps = directions / lengths * parse_decimals(spacing)[:, None]
    return steps if is_plausible_geometry(np.zeros(3), steps) else None


def _read_until_pixel_data(stream: BinaryIO) -> tuple[FileDataset, int | None]:
    """Return the header and the declared pixel data length; `stream` stops at that element."""
    lengths = []

    def is_pixel_data(tag: int, _: str | None, length: int) -> bool:
        if is_match := int(tag) == _PIXEL_DATA_TAG:
            lengths.append(length)
        return is_match

    # `dcmread(stop_before_pixels=True)` wraps this call, but does not return the length, which
    # detects a truncated slice that is never decoded.
    header = read_partial(stream, is_pixel_data, force=True, specific_tags=_HEADER_TAGS)
    return header, lengths[-1] if lengths else None


def _should_have_pixels(header: FileDataset) -> bool:
    sop_class = get_code(header, "SOPClassUID") or get_code(
        header.file_meta, "MediaStorageSOPClassUID"
    )
    # The file may end before this UID, or within it.
    is_truncated = uid.CTImageStorage.startswith(sop_class)
    return is_truncated or "Image Storage" in uid.UID(sop_class).name


def _build_slice_headers(
    file: Path, header: FileDataset, stream: BinaryIO, length: int
) -> list[SliceHeader]:
    frame_count = get_frame_count(header)
    size = (header.Rows, header.Columns)
    check_size((frame_count, *size), file)
    # pydicom parses a deflated file from an inflated buffer, which is released to save memory.
    source: BinaryIO = header.buffer or stream  # type: ignore[assignment]
    header.buffer = None
    offset = source.tell() + (8 if header.original_encoding[0] else 12)
    file_size = source.seek(0, os.SEEK_END)
    if length == _UNDEFINED_LENGTH:
        _skip_fragments(source, offset)
    elif (
        not frame_count * size[0] * size[1] * header.BitsAllocated // 8
        <= length
        <= file_size - offset
    ):
        raise make_damaged_dicom_error(file)
    frames: list[Dataset | None] = [*get_sequence_items(header, "PerFrameFunctionalGroupsSequence")]
    if len(frames) != frame_count:
        if frame_count > 1:  # several frames with one position: a cine loop or screen captures
            return [SliceHeader(file, header, offset, 0, None, size, np.empty(0), None)]
        frames = [Dataset() if "SharedFunctionalGroupsSequence" in header else None]
    return [
        SliceHeader(
            file,
            header,
            offset,
            index,
            frame_groups,
            size,
            *get_frame_geometry(header, frame_groups),
        )
        for index, frame_groups in enumerate(frames)
    ]


def _skip_fragments(stream: BinaryIO, offset: int) -> None:
    """Raise unless the encapsulated pixel data at `offset` reaches its delimiter (PS3.5 A.4)."""
    stream.seek(offset)
    while (item := struct.unpack("<HHI", stream.read(8)))[:2] == (0xFFFE, 0xE000):
        stream.seek(item[2], os.SEEK_CUR)
    if item[:2] != (0xFFFE, 0xE0DD):
        raise EOFError
